"""Text, categories and tags as short vectors whose cosines are close to those of their TF-IDF rows.

The leading singular vectors (latent semantic analysis) hold the broad topics. They lose rare words, such as the name of
a product line, which tell the closest rows apart. So a random projection of what they leave out is joined on.
"""

from typing import Any

import numpy as np
from scipy import sparse

from ensue.content.tokens import row_tokens
from ensue.data.attributes import TERM_UNIT, TERMS
from ensue.data.catalogue import Column

WIDTH = 128  # singular vectors
REMAINDER_WIDTH = 64
REMAINDER_WEIGHT = 0.7  # below 1, since a random projection also adds noise
MAX_TOKENS = 50_000  # below TERM_UNIT
_HASHES = 2**31 - 1  # tokens are kept only as hashes, so an erased profile leaves no word behind


def hashed_tokens(columns: dict[str, Column]) -> sparse.csr_matrix:
    """[rows, hashes]: 1 where a row has a token."""
    from sklearn.feature_extraction import FeatureHasher

    hasher = FeatureHasher(_HASHES, input_type="string", dtype=np.float32, alternate_sign=False)
    return hasher.transform(row_tokens(columns))


def _within(hashed: sparse.csr_matrix, vocabulary: np.ndarray) -> sparse.csr_matrix:
    """[rows, vocabulary], without the other tokens."""
    places = np.searchsorted(vocabulary, hashed.indices).clip(max=len(vocabulary) - 1)
    known = (vocabulary[places] == hashed.indices).astype(np.float32)
    matrix = sparse.csr_matrix((known, places, hashed.indptr.copy()), shape=(hashed.shape[0], len(vocabulary)))
    matrix.eliminate_zeros()  # in place, hence the copy
    return matrix


def leading_directions(matrix: Any) -> np.ndarray:
    """[columns, up to WIDTH]: the right singular vectors that carry any of the matrix."""
    from sklearn.utils.extmath import randomized_svd

    _, values, directions = randomized_svd(matrix, min(WIDTH, *matrix.shape), n_iter=5, random_state=0)
    return directions[values >= 1e-4 * values[0]].T


def _with_remainder(directions: np.ndarray) -> np.ndarray:
    """The directions, and random ones at right angles to them unless they already span the matrix."""
    tokens, width = directions.shape
    if width < WIDTH or width == tokens:
        return directions
    random = np.random.default_rng(0).choice(np.array([-1, 1], dtype=np.float32), (tokens, REMAINDER_WIDTH))
    remainder = random - directions @ (directions.T @ random)
    return np.hstack([directions, remainder * (REMAINDER_WEIGHT / REMAINDER_WIDTH**0.5)])


def fit_tokens(columns: dict[str, Column]) -> dict[str, np.ndarray]:
    """The sorted hashes of the tokens that are kept, and the vector and the IDF of each. Empty without any token."""
    from sklearn.feature_extraction.text import TfidfTransformer

    hashed = hashed_tokens(columns)
    hashes, counts = np.unique(hashed.indices, return_counts=True)
    if not len(hashes):
        return {}
    # A token of one row relates it to nothing, and would let a model learn that row by heart.
    shared = np.count_nonzero(counts > 1) or len(counts)
    vocabulary = np.sort(hashes[np.argsort(-counts, kind="stable")[: min(shared, MAX_TOKENS)]])
    tfidf = TfidfTransformer()
    directions = _with_remainder(leading_directions(tfidf.fit_transform(_within(hashed, vocabulary))))
    vectors = np.ascontiguousarray(directions * tfidf.idf_[:, None], dtype=np.float16)
    return {"vocabulary": vocabulary, "tokens": vectors, "idf": tfidf.idf_}


def token_vectors(hashed: sparse.csr_matrix, vocabulary: np.ndarray, table: np.ndarray) -> np.ndarray:
    """[rows, width]: the sum of the vectors of each row's tokens."""
    matrix = _within(hashed, vocabulary)
    used = np.unique(matrix.indices)  # one live row should not convert the whole table
    return matrix[:, used] @ table[used].astype(np.float32)


def token_terms(hashed: sparse.csr_matrix, vocabulary: np.ndarray, idf: np.ndarray) -> np.ndarray:
    """[rows, TERMS]: each row's rarest tokens, with their weights in its TF-IDF row of length 1."""
    matrix = _within(hashed, vocabulary)
    counts = np.diff(matrix.indptr)
    rows = np.arange(len(counts)).repeat(counts)
    weights = idf[matrix.indices]
    unknown = np.diff(hashed.indptr) - counts  # these are at least as rare as any known token
    lengths = np.sqrt(np.bincount(rows, weights**2, len(counts)) + unknown * idf.max() ** 2)
    terms = matrix.indices.astype(np.uint32) * TERM_UNIT + (weights / lengths[rows] * (TERM_UNIT - 1)).astype(np.uint32)
    places = np.arange(len(rows)) - matrix.indptr[rows]
    kept = places < TERMS
    table = np.zeros((len(counts), TERMS), dtype=np.uint32)
    table[rows[kept], places[kept]] = terms[np.lexsort((-weights, rows))][kept]
    return table
