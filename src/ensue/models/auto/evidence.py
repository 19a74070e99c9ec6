"""All that the blend reads about a batch of requests and their candidates, in named groups of signals."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ensue.data.attributes import rows_of
from ensue.data.past import Past
from ensue.data.task import TYPE, Task
from ensue.models.auto import carts, content, crowd, own
from ensue.models.auto.settings import AutoSettings
from ensue.models.auto.shortlist import Shortlist

if TYPE_CHECKING:
    from ensue.models.auto.model import Auto

Signals = dict[str, list[np.ndarray]]  # by the name of their group; each is [requests, candidates]

_COUNTED = ("trending", "recency", "popular", "repeat", "cooccurrence")  # parts whose scores other signals hold
_MOST_TYPES = 6


@dataclass(frozen=True)
class Evidence:
    signals: Tensor  # [requests, width, candidates]
    context: Tensor  # [requests, CONTEXT]


def groups_of(settings: AutoSettings, task: Task) -> list[str]:
    """The group of each signal, in order. Stored weights go by this order, so a new group goes at the end."""
    sizes = {"tempo": 3, "transitions": 3}
    sizes |= {name: 1 for name in settings.part_names(task.two_sided) if name not in (*sizes, *_COUNTED)}
    sizes |= {"trend": len(crowd.HALF_LIVES), "popularity": 2, "recency": 1}
    if task.repeats:
        sizes["repeat"] = own.PAIR_SIGNALS + (own.HABIT_SIGNALS if settings.habits else 0)
    if task.two_sided:
        sizes |= {"reply": own.PAIR_SIGNALS, "other side": 1}
    for name in _types(task):
        sizes |= {f"own {name}": own.PAIR_SIGNALS, f"trend {name}": 2}
    if task.feedback.min_value is not None:
        sizes["value"] = 3
    sizes |= content_groups(task)
    return [group for group, size in sizes.items() for _ in range(size)]


def content_groups(task: Task) -> dict[str, int]:
    """The groups that come from the catalogue, and their sizes. A number stands for one of its category columns."""
    sizes = {"likeness": content.LIKENESS_SIGNALS} if task.item_features else {}
    for column in range(task.item_groups):
        sizes |= {f"taste #{column}": content.TASTE_SIGNALS, f"trend in #{column}": 1}
    return sizes


def _types(task: Task) -> list[str]:
    """The types with signals of their own. `tempo` reads them all."""
    feedback = task.feedback
    return list(dict.fromkeys([*feedback.target, *feedback.types]))[:_MOST_TYPES] if len(feedback.types) > 1 else []


def evidence_of(model: "Auto", shortlist: Shortlist, padded: np.ndarray) -> Evidence:
    """`padded` holds each request's candidates as `Shortlist.items` does."""
    past = shortlist.past
    items = np.minimum(padded, past.n_items - 1)
    told = model.uses_request_time and not past.ahead
    last_times = _last_times(past)
    found = _part_signals(model, shortlist, items) | crowd.item_signals(past, items)
    found |= _own_signals(model, past, padded, past.time if told else last_times)
    found |= _feedback_signals(model, past, items, found["popularity"][0])
    found |= _content_signals(model, past, items)
    if model.mirror is not None:
        found["other side"] = [crowd.other_side_signal(model.mirror, past, items)]
    columns = [column for group in dict.fromkeys(model.groups) for column in found[group]]
    if model.reads_basket(past):
        columns += _cart_signals(model, shortlist, items)
        columns += carts.neighbour_signals(past, padded, model.task.ties_together)
    signals = np.empty((len(past), len(columns), items.shape[1]), dtype=np.float32)
    for place, column in enumerate(columns):
        signals[:, place] = column
    return Evidence(
        torch.from_numpy(signals), torch.from_numpy(_context(past, last_times, told, model.reads_basket(past)))
    )


def _part_signals(model: "Auto", shortlist: Shortlist, items: np.ndarray) -> Signals:
    found = {}
    for name in [name for name in shortlist.scores if name not in _COUNTED]:
        # The part's best item goes first, since its scores count from there.
        scores = _scores_at(model, shortlist, name, np.concatenate([shortlist.best[name][:, :1], items], axis=1))
        found[name] = [scores[:, 1:] - scores[:, :1]]
        if name == "tempo":
            found[name] += [scores[:, 1:] - shortlist.log_sum[:, None], ~model.tempo.has_own_row(items)]
    found["transitions"] += [np.log(each.at(items) + 0.01) for each in shortlist.means]
    return found


def _scores_at(model: "Auto", shortlist: Shortlist, name: str, items: np.ndarray) -> np.ndarray:
    past, scores = shortlist.past, shortlist.scores[name]
    if name == "transitions":
        return model.transitions.scores_at(past, scores, items)
    index = model.tempo.index(past.item_attributes)
    if name == "tempo" and index.scans_bytes(shortlist.queries):
        return index.scores(shortlist.queries, torch.from_numpy(items)).numpy()
    return scores.at(items)


def _own_signals(model: "Auto", past: Past, padded: np.ndarray, now: np.ndarray) -> Signals:
    task, found = model.task, {}
    if task.two_sided:
        found["reply"] = own.Matches(crowd.approaches(past), padded, now).pair_signals()
    if not task.repeats and not _types(task):
        return found
    matches = own.Matches(past.history(own.OWN_EVENTS), padded, now)
    if task.repeats:
        found["repeat"] = matches.pair_signals()
    if task.repeats and model.settings.habits:
        found["repeat"] += matches.habit_signals(rows_of(model.comeback_rates.numpy(), padded))
    for name in _types(task):
        found[f"own {name}"] = matches.pair_signals(matches.history.fields[TYPE] == task.feedback.type_code(name))
    return found


def _feedback_signals(model: "Auto", past: Past, items: np.ndarray, log_counts: np.ndarray) -> Signals:
    feedback = model.task.feedback
    found = {f"trend {name}": crowd.type_signals(past, items, feedback.type_code(name)) for name in _types(model.task)}
    if feedback.min_value is not None:
        history = past.history(50)
        liked = feedback.is_target(history.fields, len(history.items))
        means = [model.transitions.mean_over(history.where(kept), items, past.n_items) for kept in (liked, ~liked)]
        found["value"] = [crowd.target_share(past, items, feedback, log_counts), *np.log(np.add(means, 0.01))]
    return found


def _content_signals(model: "Auto", past: Past, items: np.ndarray) -> Signals:
    attributes, found = past.item_attributes, {}
    if model.task.item_features:
        assert attributes.vectors is not None
        found["likeness"] = content.likeness_signals(past, items, attributes.vectors)
    for column in range(model.task.item_groups):
        assert attributes.groups is not None
        groups = attributes.groups[:, column]
        found[f"taste #{column}"] = content.taste_signals(past, items, groups)
        found[f"trend in #{column}"] = [content.group_trend(past, items, groups, column)]
    return found


def _cart_signals(model: "Auto", shortlist: Shortlist, items: np.ndarray) -> list[np.ndarray]:
    assert model.cooccurrence is not None
    sums = shortlist.scores["cooccurrence"]
    best = sums.at(shortlist.best["cooccurrence"][:, :1])
    return carts.cosine_signals(model.cooccurrence, shortlist.past, items, sums.at(items), best)


def _last_times(past: Past) -> np.ndarray:
    """The time of each user's latest event; without one, of the request."""
    latest = past.history(1)
    times = past.time.copy()
    times[latest.rows] = latest.times
    return times


def _context(past: Past, last_times: np.ndarray, told: bool, cart: bool) -> np.ndarray:
    """What the blend's weights may depend on. `told` says whether the request time may be read."""
    if cart and past.basket is not None:
        earlier = past.lengths - past.basket.lengths
        columns = [np.log1p(earlier), earlier == 0, np.log1p(past.basket.lengths), np.full(len(past), told)]
    else:
        wait = own.log_seconds(past.time - last_times) * told
        columns = [np.log1p(past.lengths), past.lengths == 0, wait, np.full(len(past), told)]
    return np.array(columns, dtype=np.float32).T
