"""The features that read a fitted model."""

from typing import Self

import numpy as np

from ensue.data.events import Events
from ensue.data.statistics import of_targets
from ensue.data.task import VALUE
from ensue.features.base import CandidateBatch, Feature
from ensue.features.baskets import NEWEST_IN_BASKET
from ensue.features.facts import OFTEN, Fact, Facts
from ensue.models.auto.retrievers import BasketItems, ModelRetriever, PartItems, TempoItems, TransitionItems
from ensue.models.baselines.transitions import Transitions
from ensue.retrieval.base import CART, NEXT, Setup

_COUNTED = ("recency", "popular", "repeat", "cooccurrence")  # parts whose scores other features hold
_PARTNER_EVENTS = 3
_RATED_EVENTS = 50
_MOST = 2 / 3


def _with_best(source: ModelRetriever, batch: CandidateBatch) -> tuple[np.ndarray, np.ndarray]:
    """A model's scores of the candidates, and of its own best item [requests, 1]."""
    best = source.best(batch.requests)[:, :1]
    scores = source.scores_at(batch.requests, np.concatenate([best, batch.items], axis=1))
    return scores[:, 1:], scores[:, :1]


class TempoScore(Feature):
    name = "tempo"
    columns = ("below best", "log probability", "new item")
    first_weights = {NEXT: 1.0, CART: 0.3}

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.source = TempoItems(setup)

    def compute(self, batch: CandidateBatch, out: np.ndarray) -> None:
        scores, best = _with_best(self.source, batch)
        _, log_sum = self.source.best_and_log_sum(batch.requests)
        out[:, 0] = scores - best
        out[:, 1] = scores - log_sum[:, None]
        out[:, 2] = ~self.setup.parts["tempo"].has_own_row(batch.items)


class TransitionScore(Feature):
    name = "transitions"
    columns = ("below best", "from newest step", "from history")
    first_weights = {NEXT: 0.3}

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.source = TransitionItems(setup)

    def compute(self, batch: CandidateBatch, out: np.ndarray) -> None:
        scores, best = _with_best(self.source, batch)
        _, newest, history = self.source.scores_and_means(batch.requests)
        out[:, 0] = scores - best
        out[:, 1] = np.log(newest.at(batch.items) + 0.01)
        out[:, 2] = np.log(history.at(batch.items) + 0.01)

    def reason(self, facts: Facts, item: int) -> Fact | None:
        return self.setup.parts["transitions"].reason(facts, item)


class PartScore(Feature):
    """There is one for each further part."""

    columns = ("below best",)

    def __init__(self, setup: Setup, source: PartItems) -> None:
        super().__init__(setup)
        self.name = f"part {source.name}"
        self.source = source

    @classmethod
    def instances(cls, setup: Setup) -> list[Self]:
        return [cls(setup, source) for source in PartItems.instances(setup) if source.name not in _COUNTED]

    def compute(self, batch: CandidateBatch, out: np.ndarray) -> None:
        scores, best = _with_best(self.source, batch)
        out[:, 0] = scores - best

    def reason(self, facts: Facts, item: int) -> Fact | None:
        return self.setup.parts[self.source.name].reason(facts, item)


class OtherSide(Feature):
    """How strongly the candidate's own latest partners lead to the query user, by the other side's transitions."""

    name = "other side"
    columns = ("transitions",)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.mirror = Transitions(setup.parts["transitions"].settings, setup.task)

    @classmethod
    def applies(cls, setup: Setup) -> bool:
        return setup.task.two_sided

    def refresh(self, events: Events) -> None:
        self.mirror.refresh(events.swapped())

    def compute(self, batch: CandidateBatch, out: np.ndarray) -> None:
        past = batch.past
        items = batch.items
        rows = np.repeat(np.arange(len(past)), items.shape[1])
        partners, weights = self.mirror.weighted(past.mirror(rows, items.ravel()).history(_PARTNER_EVENTS))
        into = self.mirror.memo("into", lambda: self.mirror.evidence.T.tocsr())
        counted = (past.user >= 0) & (past.user < into.shape[0])
        strengths = into[past.user * counted].toarray() * counted[:, None]
        sums = np.bincount(partners.rows, strengths[rows[partners.rows], partners.items] * weights, items.size)
        out[:, 0] = np.log(sums + 0.01).reshape(items.shape)

    def reason(self, facts: Facts, item: int) -> Fact | None:
        """Counts the item's own partners who have a partner in common with the query user."""
        partners = np.setdiff1d(facts.events_of(item).items, facts.past.user)
        peers = [facts.events_of(own).items for own in facts.own_items if own != item]
        count = len(np.intersect1d(partners, np.concatenate(peers))) if peers else 0
        return Fact("other_side", "likely to choose them too", figure=count) if count else None


class Ratings(Feature):
    """Where only events with a high value are targets."""

    name = "ratings"
    columns = ("share of targets", "from liked", "from others")

    @classmethod
    def applies(cls, setup: Setup) -> bool:
        return setup.task.feedback.min_value is not None

    def compute(self, batch: CandidateBatch, out: np.ndarray) -> None:
        past = batch.past
        targets = past.activity(batch.items, of_targets(self.setup.task.feedback)).people()
        out[:, 0] = np.log((targets + 1.5) / (batch.activity.people() + 3))
        history = past.history(_RATED_EVENTS)
        liked = self.setup.task.feedback.is_target(history.fields, len(history.items))
        for place, kept in ((1, liked), (2, ~liked)):
            means = self.setup.parts["transitions"].mean_over(history.where(kept), batch.items, past.n_items)
            out[:, place] = np.log(means + 0.01)

    def reason(self, facts: Facts, item: int) -> Fact | None:
        """Of the item's events that have a value, the share that reaches the minimum."""
        least = facts.task.feedback.min_value
        values = facts.events_of(item).fields[VALUE]
        values = values[~np.isnan(values)]
        share = float(np.mean(values >= np.float32(least))) if len(values) >= OFTEN else 0
        if share < _MOST:
            return None
        return Fact("well_rated", "most give it {value:g} or more", figure=round(share, 2), value=least)


class BasketCosines(Feature):
    """The candidate's cosines with the basket's items."""

    name = "basket cosines"
    columns = ("mean", "share of best", "largest", "least")
    rankers = (CART,)
    first_weights = {CART: 2.0}

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.source = BasketItems(setup)

    def compute(self, batch: CandidateBatch, out: np.ndarray) -> None:
        past = batch.past
        pairs = self.setup.basket_pairs
        assert past.basket is not None
        basket = past.basket.where(pairs.is_counted(past.basket))
        sums, best = _with_best(self.source, batch)
        largest = np.zeros_like(sums)
        least = np.full_like(sums, np.inf)
        for step in range(min(NEWEST_IN_BASKET, int(basket.lengths.max(initial=0)))):
            cosines = pairs.mean_over(basket.where(basket.steps_back == step), batch.items, past.n_items)
            np.maximum(largest, cosines, out=largest)
            np.minimum(least, cosines, out=least, where=basket.lengths[:, None] > step)
        out[:, 0] = np.log(sums / np.maximum(basket.lengths, 1)[:, None] + 0.01)
        out[:, 1] = sums / (best + 1e-6)
        out[:, 2] = np.log(largest + 0.01)
        out[:, 3] = np.log(np.minimum(least, largest) + 0.01)

    def reason(self, facts: Facts, item: int) -> Fact | None:
        return facts.often_together(item)
