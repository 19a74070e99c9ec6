"""Retrieval: the parts, the user's own history and the catalogue each nominate a few items."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ensue.data.candidates import Candidates, union
from ensue.data.past import Past
from ensue.models.auto import content, crowd, own
from ensue.nn.select import best_columns, best_columns_and_log_sums

if TYPE_CHECKING:
    from ensue.models.auto.model import Auto

_ALL_SCORED = 500  # a filter that leaves no more items than this has them all scored
_LEAST_GAIN_DEPTH = 10


@dataclass(frozen=True)
class Shortlist:
    """What a batch of requests decides by itself, before any filter."""

    past: Past
    eligible: np.ndarray
    queries: Tensor  # `tempo`'s
    scores: dict[str, Candidates]  # each part's
    means: list[Candidates]  # of the transitions from the newest step, and from the whole history
    best: dict[str, np.ndarray]  # each part's best eligible items, best first
    log_sum: np.ndarray  # of `tempo`'s eligible scores
    items: np.ndarray  # [requests, n], sorted; `past.n_items` fills each row's end

    @classmethod
    def of(cls, model: "Auto", past: Past, eligible: np.ndarray) -> "Shortlist":
        size, queries = model.settings.shortlist, model.tempo.queries(past)
        tempo = model.tempo.index(past.item_attributes).all_scores(queries, eligible, size).cpu()
        scores = {"tempo": Candidates(tempo.numpy())}
        scores["transitions"], *means = model.transitions.scores_and_means(past, model.settings.whole_rows)
        scores |= _part_scores(model, past, eligible)

        counts = {name: size if name in ("tempo", "cooccurrence") else -(-size // 2) for name in scores}
        first, log_sum = best_columns_and_log_sums(tempo, max(size, _LEAST_GAIN_DEPTH), eligible)
        best = {"tempo": first}
        for name in list(scores)[1:]:
            best[name] = _best(scores[name], max(counts[name], _LEAST_GAIN_DEPTH), eligible)

        others = [*_from_history(model, past), *_from_catalogue(model, past, eligible)]
        others = [np.where(np.take_along_axis(eligible, each, 1), each, -1) for each in others]
        items = union([*(best[name][:, : counts[name]] for name in scores), *others], past.n_items)
        return cls(past, eligible, queries, scores, means, best, log_sum, items)

    def further(self, n: int, allowed: np.ndarray) -> np.ndarray | None:
        """More items for the requests that have a filter or want a longer list, filled up with -1."""
        wanting = (self.items < self.past.n_items).sum(1) < n
        if allowed is not self.eligible:
            wanting |= (allowed != self.eligible).any(1)
        if not wanting.any():
            return None
        left = np.array([np.count_nonzero(row) for row in allowed])
        depths = np.minimum(np.where(left <= _ALL_SCORED, left, n + 50), left) * wanting
        first = _best(self.scores["tempo"], max(1, int(depths.max())), allowed)
        first[np.arange(first.shape[1]) >= depths[:, None]] = -1
        others = [_best(each, 20, allowed) for name, each in self.scores.items() if name != "tempo"]
        return np.where(wanting[:, None], np.concatenate([first, *others], axis=1), -1)


def _part_scores(model: "Auto", past: Past, eligible: np.ndarray) -> dict[str, Candidates]:
    """Of the models besides `tempo` and `transitions` that nominate for these requests."""
    scores, whole_rows = {}, model.settings.whole_rows
    for name, part in model.parts.items():
        if name == "trending" and not whole_rows:
            scores[name] = crowd.trending_among_few(past, model.trend_leaders.numpy(), model.trend_half_life)
        elif name not in ("tempo", "transitions"):
            scores[name] = Candidates(part.score_all(past, torch.from_numpy(eligible)).cpu().numpy())
    if model.cooccurrence is not None and model.reads_basket(past):
        scores["cooccurrence"] = model.cooccurrence.scores(past, whole_rows)
    return scores


def _best(pool: Candidates, k: int, allowed: np.ndarray) -> np.ndarray:
    """[requests, k]: the codes of the best allowed items, and then -1."""
    if pool.items is not None:
        allowed = np.take_along_axis(allowed, pool.items, 1)
    return pool.codes_at(best_columns(torch.from_numpy(pool.scores), k, allowed))


def _from_history(model: "Auto", past: Past) -> list[np.ndarray]:
    size, task, histories, lists = model.settings.shortlist, model.task, [], []
    if task.repeats or len(task.feedback.target) < len(task.feedback.types):
        histories.append(past.history(size))
    if task.two_sided:
        histories.append(crowd.approaches(past).latest(size))
    if task.repeats and model.settings.habits:
        lists.append(own.favourites(past.history(own.OWN_EVENTS), size))
    return lists + [history.padded(history.items, size, "left") for history in histories]


def _from_catalogue(model: "Auto", past: Past, eligible: np.ndarray) -> list[np.ndarray]:
    attributes, lists = past.item_attributes, []
    vectors = attributes.vectors
    if model.task.item_features and vectors is not None and model.settings.whole_rows:
        table = model.memo("features", lambda: torch.from_numpy(vectors).float(), source=vectors)
        decayed = content.tastes(past, vectors)[:, 1]
        alike = best_columns(decayed @ table.T, -(-model.settings.shortlist // 2), eligible[:, : len(table)])
        lists.append(np.where(decayed.any(1, keepdim=True).numpy(), alike, -1))
    for column in range(model.task.item_groups):
        assert attributes.groups is not None
        leaders = model.get_buffer(f"leaders_{column}").numpy()
        lists.append(content.leaders_for(past, attributes.groups[:, column], leaders).astype(np.int64))
    return lists
