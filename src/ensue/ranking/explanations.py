"""Why an item is on a list. A reason needs both an effect on the model's score and a fact in the data."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from ensue.data.arrays import spans
from ensue.data.contacts import Contacts
from ensue.data.filters import set_eligible
from ensue.data.past import Past
from ensue.features.facts import OFTEN, Fact, Facts
from ensue.models.base import Attribution, Model
from ensue.ranking.scorer import Scorer

_EVENTS_TRIED = 20
_BLOCK_REQUESTS = 8
_BLOCK_CELLS = 1 << 20  # scores of whole rows, for all their trials
_MOST_NAMED = 2  # events, and as many features
_LEAST_SHARE = 0.25  # of the strongest reason of its sort
_LEAST_EFFECT = 0.02  # in logs; of the score itself where scores are plain amounts
# Among one-way actions, the only kinds of reason: about profiles, and counts over many people.
_PUBLIC = ("like", "same", "popular", "trending", "trending_group", "follows")

Cause = tuple[float, Callable[[int], Fact | None]]  # an effect, and what finds its fact for an item


def reasons_for(scorer: Scorer, request: Past, items: np.ndarray) -> list[list[Fact]]:
    """For each of one request's `items`: its strongest events, then its strongest features."""
    return next(reasons_for_each(scorer, request, [items]))


def reasons_for_each(scorer: Scorer, past: Past, lists: Sequence[np.ndarray]) -> Iterator[list[list[Fact]]]:
    """`reasons_for` each request and its list. The trials of several requests share a block."""
    shared: dict[Hashable, Any] = {}
    size = max(1, min(_BLOCK_REQUESTS, _BLOCK_CELLS // (past.n_items * _EVENTS_TRIED)))
    for start in range(0, len(past), size):
        rows = np.arange(start, min(start + size, len(past)))
        block = past if len(rows) == len(past) else past.take(rows)
        own_lists = [lists[row] for row in rows.tolist()]
        if not any(map(len, own_lists)):
            yield from ([] for _ in own_lists)
            continue
        attributions, levels = _effects(scorer, block, own_lists)
        for row, items in enumerate(own_lists):
            request = block if len(block) == 1 else block.take(np.array([row]))
            facts = Facts(request, scorer.model.task, shared)
            effects = [(each.effects[row].tolist(), each.reason) for each in attributions]
            yield _reasons(scorer.model, facts, items, levels[row], effects)


@torch.no_grad()
def _effects(scorer: Scorer, past: Past, lists: list[np.ndarray]) -> tuple[list[Attribution], list[np.ndarray]]:
    """The attributions, and each request's levels [trials, items]: as it is, and without each of its latest events."""
    model = scorer.model
    items = np.zeros((len(past), max(map(len, lists))), dtype=np.int64)
    for cells, own in zip(items, lists, strict=True):
        cells[: len(own)] = own
    attributions = model.attributions(past, items)
    counts = 1 + np.minimum(past.lengths, _EVENTS_TRIED)
    trials = _trials(past, counts)
    eligible = scorer.eligible(past).repeated(counts)
    for each in (model, *model.submodels()):
        set_eligible(trials, each.task, eligible)
    levels = _levels(model, trials, items.repeat(counts, 0))
    return attributions, np.split(levels, counts.cumsum()[:-1])


@torch.no_grad()
def _reasons(
    model: Model, facts: Facts, items: np.ndarray, levels: np.ndarray, effects: list[tuple[list[float], Any]]
) -> list[list[Fact]]:
    falls = (levels[0] - levels[1:]).T.tolist()
    reasons = []
    for column, item in enumerate(items.tolist()):
        least = _LEAST_EFFECT * (1 if model.log_scores else abs(levels[0, column]))
        events = [(fall, partial(facts.of_event, back)) for back, fall in enumerate(falls[column]) if fall > least]
        features = [(own[column], partial(reason, facts)) for own, reason in effects if own[column] > least]
        reasons.append(_each_once([*_strongest(facts, events[::-1], item), *_strongest(facts, features, item)]))
    return reasons


def _trials(past: Past, counts: np.ndarray) -> Past:
    """So many for each request: as it is, and then without its newest event, the one before, and so on."""
    hidden = spans(np.full(len(counts), -1), counts)
    trials = past.take(np.arange(len(counts)).repeat(counts))
    if trials.basket is None:
        return trials.without(hidden)
    # A basket's items are the newest events, and leave the basket too.
    basket = trials.basket.where(trials.basket.steps_back != hidden[trials.basket.rows])
    return replace(trials, basket=basket).without(np.where(hidden < trials.basket.lengths, -1, hidden))


def _levels(model: Model, trials: Past, items: np.ndarray) -> np.ndarray:
    """[trials, items]: scores that compare between trials. Most models' logs may shift as a whole row."""
    if model.calibrated or not model.log_scores:
        return model.score(trials, items)
    return model.above_mean(trials, items)


def _public(facts: Facts, fact: Fact | None, item: int) -> Fact | None:
    """A reason may name only someone whom the query user has chosen, and nothing that one other person did."""
    if fact is None or not facts.task.feedback.reciprocal:
        return fact
    past = facts.past
    chosen = past.derived("chosen", lambda: Contacts(past.timeline, facts.task).partners_of(past, "chose")[1])
    if fact.kind not in _PUBLIC or (fact.item is not None and fact.item not in chosen):
        return None
    feedback = facts.task.feedback
    if fact.kind in ("popular", "trending") and (feedback.has_actors or feedback.min_value is not None):
        return None  # the count holds the candidate's own actions, or refusals of them
    if fact.item is None or fact.kind == "like":
        return fact
    if fact.kind == "same":  # its count is of events by either party
        return replace(fact, figure=None)
    is_common = len(facts.followers(fact.item, item, at_once=True)) >= OFTEN  # the event may be the other party's
    return Fact("follows", "follows {item}", fact.item) if is_common else None


def _each_once(facts: list[Fact]) -> list[Fact]:
    """An earlier event of the item adds nothing to "chosen before", unless it has a type or a value."""
    if any(fact.kind == "repeat" for fact in facts):
        facts = [fact for fact in facts if (fact.kind, fact.type, fact.value) != ("earlier_event", None, None)]
    return list(dict.fromkeys(facts))


def _strongest(facts: Facts, causes: Sequence[Cause], item: int) -> list[Fact]:
    """The facts of the few strongest causes that have one, each about something else. No others are looked for."""
    best: dict[tuple[str, int | None], Fact] = {}
    least = 0.0
    for effect, find in sorted(causes, key=lambda cause: -cause[0]):
        if len(best) == _MOST_NAMED or effect <= least:
            break
        if fact := _public(facts, find(item), item):
            best.setdefault((fact.kind, fact.item), fact)
            least = least or _LEAST_SHARE * effect
    return list(best.values())
