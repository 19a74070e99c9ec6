"""Why an item is on a list. A reason needs both an effect on the model's score and a fact in the data."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from ensue.data.contacts import Contacts
from ensue.data.filters import set_eligible
from ensue.data.past import Past
from ensue.features.facts import OFTEN, Fact, Facts
from ensue.models.base import Model
from ensue.ranking.scorer import Scorer

_EVENTS_TRIED = 20
_MOST_NAMED = 2  # events, and as many features
_LEAST_SHARE = 0.25  # of the strongest reason of its sort
_LEAST_EFFECT = 0.02  # in logs; of the score itself where scores are plain amounts
# Among one-way actions, the only kinds of reason: about profiles, and counts over many people.
_PUBLIC = ("like", "same", "popular", "trending", "trending_group", "follows")

Causes = Iterable[tuple[float, Fact | None]]  # each with its effect


@torch.no_grad()
def reasons_for(scorer: Scorer, request: Past, items: np.ndarray) -> list[list[Fact]]:
    """For each of one request's `items`: its strongest events, then its strongest features."""
    if not len(items):
        return []
    model = scorer.model
    history = request.history(_EVENTS_TRIED)
    facts = Facts(request, model.task)
    trials = _trials(request, history.steps_back)
    eligible = scorer.eligible(request).repeated(len(trials))
    for each in (model, *model.submodels()):
        set_eligible(trials, each.task, eligible)
    levels = _levels(model, trials, np.tile(items, (len(trials), 1)))
    falls = levels[0] - levels[1:]
    attributions = model.attributions(request, items[None])
    told = partial(_without_private, facts)
    reasons = []
    for column, item in enumerate(items.tolist()):
        least = _LEAST_EFFECT * (1 if model.log_scores else abs(levels[0, column]))
        places = np.flatnonzero(falls[:, column] > least)
        events = ((falls[place, column], facts.of_event(int(history.steps_back[place]), item)) for place in places)
        effects = [(each.effects[0, column], each.reason) for each in attributions]
        features = ((effect, reason(facts, item)) for effect, reason in effects if effect > least)
        reasons.append(_each_once([*_strongest(told(events, item)), *_strongest(told(features, item))]))
    return reasons


def _trials(request: Past, steps_back: np.ndarray) -> Past:
    """The request as it is, and then without each of these events in turn."""
    hidden = np.append(-1, steps_back)
    trials = request.take(np.zeros(len(hidden), dtype=np.int64))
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


def _without_private(facts: Facts, causes: Causes, item: int) -> Causes:
    """A reason may name only someone whom the query user has chosen, and nothing that one other person did."""
    if not facts.task.feedback.reciprocal:
        return causes
    chosen = Contacts(facts.past.timeline, facts.task).partners_of(facts.past, "chose")[1]
    public = []
    for effect, fact in causes:
        if fact is None or fact.kind not in _PUBLIC or (fact.item is not None and fact.item not in chosen):
            continue
        if fact.item is None or fact.kind == "like":
            public.append((effect, fact))
        elif fact.kind == "same":  # its count is of events by either party
            public.append((effect, replace(fact, figure=None)))
        elif len(facts.followers(fact.item, item, at_once=True)) >= OFTEN:  # the event may be the other party's
            public.append((effect, Fact("follows", "follows {item}", fact.item)))
    return public


def _each_once(facts: list[Fact]) -> list[Fact]:
    """An earlier event of the item adds nothing to "chosen before", unless it has a type or a value."""
    if any(fact.kind == "repeat" for fact in facts):
        facts = [fact for fact in facts if (fact.kind, fact.type, fact.value) != ("earlier_event", None, None)]
    return list(dict.fromkeys(facts))


def _strongest(candidates: Causes) -> list[Fact]:
    """Of (effect, fact) pairs, the few strongest that have a fact, each about something else."""
    best: dict[tuple[str, int | None], tuple[float, Fact]] = {}
    for effect, fact in sorted(candidates, key=lambda pair: -pair[0]):
        if fact is not None:
            best.setdefault((fact.kind, fact.item), (effect, fact))
    top = list(best.values())[:_MOST_NAMED]
    return [fact for effect, fact in top if effect > _LEAST_SHARE * top[0][0]]
