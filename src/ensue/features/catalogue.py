"""Features from the catalogue: similarity to the history, and affinity for a brand or category."""

from typing import Self

import numpy as np
import torch

from ensue.data.attributes import TERM_UNIT, rows_of
from ensue.data.clock import DAY
from ensue.features.base import CandidateBatch, Feature
from ensue.features.facts import Fact, Facts
from ensue.retrieval.base import NEXT, Setup
from ensue.retrieval.catalogue import RECENT_EVENTS, groups_of, profiles, recent_items

_GROUP_HALF_LIFE = 14 * DAY
_FADINGS = np.array([[0.7], [1]], dtype=np.float32) ** np.arange(RECENT_EVENTS, dtype=np.float32)[::-1]
_REQUESTS_AT_ONCE = 16  # whose candidates' vectors stay in the cache


class Similarity(Feature):
    name = "similarity"
    columns = ("last item", "decayed history", "even history")
    trial = "catalogue"

    @classmethod
    def applies(cls, setup: Setup) -> bool:
        return bool(setup.task.item_features)

    def compute(self, batch: CandidateBatch, out: np.ndarray) -> None:
        vectors = batch.past.item_attributes.vectors
        assert vectors is not None
        own = profiles(batch.requests)
        for start in range(0, len(out), _REQUESTS_AT_ONCE):
            rows = slice(start, start + _REQUESTS_AT_ONCE)
            candidates = torch.from_numpy(rows_of(vectors, batch.items[rows])).float()
            out[rows] = (own[rows] @ candidates.mT).numpy()

    def reason(self, facts: Facts, item: int) -> Fact | None:
        return facts.similar(item, facts.own_items)


class SharedWords(Feature):
    """The exact TF-IDF cosine with the history, which the catalogue's short vectors blur.

    Each column comes again over the candidate's number of users: the fewer it has, the more its words must say.
    """

    name = "shared words"
    columns = ("decayed history", "even history", "decayed history, if new", "even history, if new")
    rankers = (NEXT,)
    trial = "catalogue"

    @classmethod
    def applies(cls, setup: Setup) -> bool:
        return bool(setup.task.item_features)

    def compute(self, batch: CandidateBatch, out: np.ndarray) -> None:
        terms = batch.past.item_attributes.terms
        if terms is None:
            out[:] = 0
            return
        own = rows_of(terms, recent_items(batch.requests))
        for row, items in enumerate(batch.items):
            tokens, weights = _unpacked(own[row])
            candidate_tokens, candidate_weights = _unpacked(rows_of(terms, items))
            for place, fading in enumerate(_FADINGS):
                faded = (weights * fading[:, None]).ravel()
                profile = np.zeros(TERM_UNIT, dtype=np.float32)
                np.add.at(profile, tokens.ravel(), faded)
                length = np.sqrt(profile[tokens.ravel()] @ faded) + 1e-9
                out[row, place] = np.einsum("ij,ij->i", profile.take(candidate_tokens), candidate_weights) / length
        np.sqrt(out[:, :2], out=out[:, :2])
        np.divide(out[:, :2], 1 + batch.activity.people()[:, None], out=out[:, 2:])

    def reason(self, facts: Facts, item: int) -> Fact | None:
        return facts.similar(item, facts.own_items)


def _unpacked(terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their tokens and their weights."""
    return (terms // TERM_UNIT).astype(np.int64), terms.astype(np.uint16) / np.float32(TERM_UNIT)


class GroupFeature(Feature):
    """There is one for each of the catalogue's category columns."""

    prefix: str
    trial = "catalogue"

    def __init__(self, setup: Setup, column: int) -> None:
        super().__init__(setup)
        self.name = f"{self.prefix} {column}"
        self.column = column

    @classmethod
    def instances(cls, setup: Setup) -> list[Self]:
        return [cls(setup, column) for column in range(setup.task.item_groups)]

    def column_name(self, facts: Facts) -> str:
        return facts.past.item_attributes.group_names[self.column]

    def groups(self, facts: Facts) -> np.ndarray:
        """Of every item that the request can name."""
        groups = groups_of(facts.past, self.column)[: facts.past.n_items]
        return np.pad(groups, (0, facts.past.n_items - len(groups)), constant_values=-1)


class Affinity(GroupFeature):
    prefix = "affinity in column"
    columns = ("share of history", "last item")

    def compute(self, batch: CandidateBatch, out: np.ndarray) -> None:
        groups = groups_of(batch.past, self.column)
        candidates = rows_of(groups, batch.items, -1)
        own = rows_of(groups, recent_items(batch.requests), -1)
        own[own < 0] = -2  # two blanks are not one group
        weights = np.float32(0.9) ** np.arange(RECENT_EVENTS - 1, -1, -1, dtype=np.float32)
        share = np.zeros(candidates.shape, dtype=np.float32)
        for step in np.flatnonzero((own >= 0).any(0)):
            share += (candidates == own[:, step, None]) * weights[step]
        total = (own >= 0) @ weights
        out[:, 0] = np.sqrt(share / (total[:, None] + 1))
        out[:, 1] = candidates == own[:, -1:]

    def reason(self, facts: Facts, item: int) -> Fact | None:
        groups = self.groups(facts)
        own = facts.history.items
        same = own[(groups[own] == groups[item]) & (own != item)]
        if groups[item] < 0 or not len(same):
            return None
        return Fact("same", "same {column} as {item}", int(same[-1]), len(same), column=self.column_name(facts))


class GroupTrend(GroupFeature):
    """Recent events of the candidate's whole group. With the candidate's own trend, it gives that within the group."""

    prefix = "trend in column"
    columns = ("14d",)

    def compute(self, batch: CandidateBatch, out: np.ndarray) -> None:
        groups = rows_of(groups_of(batch.past, self.column), batch.items, -1)
        out[:, 0] = np.log(batch.past.group_trend(self.column, groups, _GROUP_HALF_LIFE) + 0.05)

    def reason(self, facts: Facts, item: int) -> Fact | None:
        groups = self.groups(facts)
        counts = facts.once(self.name, lambda: np.bincount(groups[groups >= 0], facts.recent_counts()[groups >= 0]))
        if groups[item] < 0 or not facts.stands_out(self.name, counts, groups[item]):
            return None
        count = int(counts[groups[item]])
        return Fact("trending_group", "its {column} is trending", figure=count, column=self.column_name(facts))
