"""Guessing a column's kind from its name and a sample of its cells."""

import re
from collections.abc import Callable
from statistics import fmean

import numpy as np

from ensue.data.catalogue import Kind
from ensue.io.catalogues.cells import NO_VALUE, TAG_NAMES, Cell, entries_of, number_of, tags_of, vector_of
from ensue.io.reading.names import plain
from ensue.io.reading.spellings import readings

SAMPLE_SIZE = 5000
LABEL_LENGTH = 60  # characters; longer values are prose
TAG_WORDS = 3.5  # on average
MOST = 0.9  # a column is taken for numbers or vectors although a few cells are not, so that those get a message

_CODE_NAME = re.compile(r"(^|[\W_])(?i:id|code|no|key)$|[a-z](Id|ID|Code)$")
_CATEGORY_NAME = re.compile(
    r"(brand|category|genre|type|colou?r|gender|sex|occupation|country|city|region|zip|postcode|department|segment|"
    r"author|artist|publisher|manufacturer|vendor|seller|shop|store|language|industry|sector)(id|code|name)?$"
)
_TEXT_NAME = re.compile(r"(title|description|desc|summary|text|bio|about|overview|abstract)$")
_VECTOR_NAME = re.compile(r"vec|emb")


def _share(cells: list[Cell], read: Callable[[Cell], object]) -> float:
    """The share of cells that `read` accepts."""
    accepted = 0
    for cell in cells:
        try:
            read(cell)
        except ValueError:
            continue
        accepted += 1
    return accepted / len(cells)


def _are_vectors(name: str, cells: list[Cell]) -> bool:
    """Lists of whole numbers are the ids of tags, unless they are long and of one length."""
    cells = cells[:: len(cells) // 200 + 1]
    if _share(cells, vector_of) < MOST or _share(cells, number_of) >= MOST:
        return False
    vectors = [vector_of(cell) for cell in cells if _share([cell], vector_of)]
    lengths = {len(vector) for vector in vectors} - {0}
    if max(lengths, default=0) < 2:
        return False
    if _VECTOR_NAME.search(plain(name)) or (len(lengths) == 1 and min(lengths) >= 8):
        return True
    return plain(name) not in TAG_NAMES and any((vector % 1).any() for vector in vectors)


def is_code_name(name: str) -> bool:
    return bool(_CODE_NAME.search(name))


def _are_codes(name: str, texts: list[str]) -> bool:
    """Whether numbers stand for categories, as 007 and a `brand_id` do."""
    if any(re.fullmatch(r"0\d+", text) for text in texts):
        return True
    return is_code_name(name) or bool(_CATEGORY_NAME.fullmatch(plain(name)))


def _are_tags(name: str, texts: list[str]) -> bool:
    if plain(name) in TAG_NAMES:
        return True
    if _TEXT_NAME.search(plain(name)) or fmean("|" in text for text in texts) < 0.02:
        return False
    return fmean(len(part.split()) for text in texts for part in text.split("|")) <= TAG_WORDS


def _are_categories(name: str, texts: list[str]) -> bool:
    if _TEXT_NAME.search(plain(name)) or fmean(map(len, texts)) > 2 * LABEL_LENGTH:
        return False
    if _CATEGORY_NAME.search(plain(name)):
        return True
    if len(texts) < 20:  # too few to show repeats
        return all(len(text.split()) <= 2 for text in texts)
    return len(set(texts)) <= len(texts) / 2


def guess_kind(name: str, cells: np.ndarray) -> Kind:
    filled = [cell for cell in cells.tolist() if cell is not None]
    sample = filled[:: len(filled) // SAMPLE_SIZE + 1]
    sample = [cell for cell in sample if not (isinstance(cell, str) and cell in NO_VALUE)]
    if not sample:
        return "text"
    if _are_vectors(name, sample):
        return "vector"
    lists = [cell for cell in sample if entries_of(cell) is not None]
    texts = [cell for cell in sample if isinstance(cell, str)]
    if len(texts) < len(sample) or len(lists) >= len(sample) / 2:
        lengths = [len(tag) for cell in lists for tag in tags_of(cell, name)]
        is_prose = _TEXT_NAME.search(plain(name)) or fmean(lengths or [0]) > LABEL_LENGTH
        return "text" if is_prose else "tags"
    if _share(texts, number_of) >= MOST:
        return "category" if _are_codes(name, texts) else "number"
    if fmean(any(time is not None for time in readings(text)) for text in texts) >= MOST:
        return "time"
    if _are_tags(name, texts):
        return "tags"
    return "category" if _are_categories(name, texts) else "text"


def label_kind(name: str, cells: np.ndarray) -> Kind:
    """The kind for a column whose cells can only be kept as they are written."""
    texts = [str(cell) for cell in cells[:: len(cells) // SAMPLE_SIZE + 1].tolist() if cell is not None]
    return "category" if texts and _are_categories(name, texts) else "text"


def looks_like_titles(name: str, cells: np.ndarray) -> bool:
    """Whether a catalogue's only column holds titles, rather than a brand, a price or the like."""
    if _CATEGORY_NAME.search(plain(name)):
        return False
    kind = guess_kind(name, cells)
    return kind == "text" or (kind == "category" and len(set(cells.tolist())) > len(cells) / 2)
