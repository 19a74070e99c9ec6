"""Items without events: all events of a tenth of Beauty's items are removed, and their rows stay in the catalogue.

    python -m benchmarks.new_items

Every user's last event is the test. The model is fitted once, on the rest.
"""

import sys
from dataclasses import replace

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks.accuracy import Curve, parse_label
from benchmarks.ideas import with_interval
from benchmarks.logs import read, rows_of_log
from ensue.cli.allocator import keep_freed_memory
from ensue.content.tokens import row_tokens
from ensue.data.log import Log
from ensue.data.past import Past
from ensue.data.targets import Targets
from ensue.evaluation.evaluator import rank_targets
from ensue.evaluation.protocol import Protocol
from ensue.evaluation.splits import VALIDATION, Split, split_log
from ensue.models import find_model
from ensue.ranking.scorer import Scorer
from ensue.training.run import Run
from ensue.workflows.fitting import fine_tune, fit_model


def split_of(log: Log) -> Split:
    """Each user's last remaining event validates, and the others train."""
    split = split_log(log, Protocol(split="none", ties="order", repeats="exclude"))
    index, phase = split.events.by_user, split.phase.copy()
    phase[index.positions[index.offsets[1:][index.degrees > 1] - 1]] = VALIDATION
    return replace(split, phase=phase, protocol=replace(split.protocol, split="last"))


def ndcg_among(scores: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    ranks = (scores >= scores[np.arange(len(scores)), wanted, None]).sum(1)
    return (ranks <= 10) / np.log2(ranks + 1)


def tfidf_rows(split: Split) -> sparse.csr_matrix:
    """By item code, over the words, categories and tags that the model reads too."""
    catalogue = split.catalogues["item"]
    tokens = row_tokens({name: catalogue.columns[name] for name in catalogue.features})
    return TfidfVectorizer(analyzer=list).fit_transform(tokens)[catalogue.ids.encode(split.items.texts)]


def among_new_items(scorer: Scorer, past: Past, new: np.ndarray, wanted: np.ndarray, tfidf: sparse.csr_matrix) -> None:
    """Against a TF-IDF cosine with the last 20 items, of which each counts 0.7 of the one after it."""
    gains = []
    for rows in np.array_split(np.arange(len(past)), len(past) // 64):
        block = past.take(rows)
        places = np.searchsorted(new, wanted[rows])
        history = block.history(20)
        weights = sparse.csr_array((0.7**history.steps_back, history.items, history.offsets), (len(rows), past.n_items))
        cosines = (weights @ tfidf @ tfidf[new].T).toarray()
        scores = scorer.score(block, np.tile(new, (len(rows), 1)))
        gains.append([ndcg_among(scores, places), ndcg_among(cosines, places)])
    ours, cosine = np.concatenate(gains, axis=1)
    print(f"  among the new items, on {len(past):,} users: NDCG@10 {ours.mean():.4f}; TF-IDF {cosine.mean():.4f}")
    print(f"  the lead is {with_interval(ours - cosine, past.user)}", flush=True)


def main() -> None:
    keep_freed_memory()
    name, settings = parse_label(sys.argv[1] if sys.argv[1:] else "auto")
    kind, log = find_model(name), read("beauty", catalogue=True)
    is_new = np.random.default_rng(0).random(len(log.items)) < 0.1
    order = np.lexsort((log.time, log.user))
    last = order[np.append(np.diff(log.user[order]) > 0, True)]
    last = last[np.argsort(log.time[last], kind="stable")]
    kept = ~is_new[log.item]
    kept[last] = False

    for label, source in (("with features", log), ("without", replace(log, catalogues={}))):
        split, run = split_of(rows_of_log(source, kept)), Run(callback=Curve())
        model, _ = fit_model(kind, kind.settings_type.parse(settings, name), split, "user", run)
        fine_tune(model, split.events, run, new_share=0)
        users, items = split.users.encode(log.users.decode(log.user[last])), split.items.encode(log.items.texts)
        past, wanted = split.timeline(VALIDATION + 1).live(users, log.time[last]), items[log.item[last]]
        known = np.flatnonzero(wanted >= 0)
        targets = Targets(past.take(known), np.ones(len(known), dtype=np.int64), wanted[known], False, None)
        evaluation = rank_targets(Scorer(model), targets, 10)
        gains, new = evaluation.values([10])["ndcg@10"], np.sort(items[is_new])
        print(f"{label}: NDCG@10 {gains.sum() / len(last):.4f} over the whole catalogue", flush=True)
        if source.catalogues:
            asked = np.flatnonzero(np.isin(wanted, new))
            listed = np.isin(evaluation.lists, new)
            print(f"  new items hold {listed.mean():.1%} of the places, in {listed.any(1).mean():.1%} of the lists")
            among_new_items(Scorer(model), past.take(asked), new, wanted[asked], tfidf_rows(split))


if __name__ == "__main__":
    main()
