"""The scores of one block of requests, from which rules take the best of whichever items they want."""

from collections.abc import Mapping

import numpy as np

from ensue.data.candidates import Candidates
from ensue.data.past import Past
from ensue.ranking.scorer import Lists, Scorer, best_of


class Pool:
    """The model is asked once, and again only where it has scored too few of the wanted items."""

    def __init__(self, scorer: Scorer, past: Past, n: int, allowed: np.ndarray) -> None:
        self.scorer, self.past, self._allowed = scorer, past, allowed
        self._scored = scorer.retrieve(past, n, allowed)

    def best(self, n: int, wanted: np.ndarray) -> Lists:
        """`wanted` [requests, items] marks some or all of the allowed items."""
        scored, is_whole = self._scored, self._scored.items is None
        if wanted is not self._allowed:
            kept = wanted if scored.items is None else np.take_along_axis(wanted, scored.items, 1)
            scored = Candidates(np.where(kept, scored.scores, -np.inf), scored.items)
        lists = best_of(scored, n)
        if is_whole or lists.items[:, -1].min() >= 0:
            return lists
        if ((lists.items >= 0).sum(1) == np.minimum(n, np.count_nonzero(wanted, axis=1))).all():
            return lists
        return best_of(self.scorer.retrieve(self.past, n, wanted), n)

    def best_boosted(self, n: int, wanted: np.ndarray, factors: Mapping[float, np.ndarray]) -> Lists:
        """`factors` has the codes that get each factor. The best of each hold the best of all."""
        if not factors:
            return self.best(n, wanted)
        items, scores = [], []
        for factor, mask in factors.items():
            best = self.best(n, wanted & mask[: self.past.n_items])
            items.append(best.items)
            if self.scorer.model.log_scores:
                scores.append(best.scores + np.float32(np.log(factor)))
            else:  # a cosine may be negative, and a boost must raise that too
                scores.append(np.where(best.scores < 0, best.scores / factor, best.scores * factor))
        merged = Lists(np.concatenate(items, axis=1), np.concatenate(scores, axis=1))
        order = np.lexsort((merged.items, -merged.scores))[:, :n]
        return Lists(np.take_along_axis(merged.items, order, 1), np.take_along_axis(merged.scores, order, 1))


def members(lists: Lists, n_items: int) -> np.ndarray:
    """[requests, items]: what is on each list."""
    listed = np.zeros((len(lists.items), n_items), dtype=bool)
    rows, places = np.nonzero(lists.items >= 0)
    listed[rows, lists.items[rows, places]] = True
    return listed


def joined(blocks: list[Lists], k: int) -> Lists:
    if len(blocks) == 1:
        return blocks[0]
    blocks = [empty_lists(0, k), *blocks]
    return Lists(np.concatenate([each.items for each in blocks]), np.concatenate([each.scores for each in blocks]))


def empty_lists(count: int, k: int) -> Lists:
    return Lists(np.full((count, k), -1, dtype=np.int64), np.full((count, k), -np.inf, dtype=np.float32))
