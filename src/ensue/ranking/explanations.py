"""Why an item is on a list, worked out from the model's own scores."""

from dataclasses import dataclass

import numpy as np
import torch

from ensue.core.past import Past
from ensue.ranking.ranker import Ranker

_EVENTS_TRIED = 20
_EVENTS_NAMED = _SIGNALS_NAMED = 2
_LEAST_SHARE = 0.25  # of the strongest cause of its kind
_NOISE = 1e-3


@dataclass(frozen=True)
class Cause:
    """A past event (`item` and `time`) or a named signal, and how far the score falls without it."""

    effect: float
    signal: str | None = None
    item: int = -1
    time: int = 0


@torch.no_grad()
def causes(ranker: Ranker, request: Past, items: np.ndarray) -> list[list[Cause]]:
    """For each of one request's `items`: its strongest events, then its strongest signals."""
    allowed, history = torch.from_numpy(ranker.candidates(request)), request.history(_EVENTS_TRIED)
    # Row 0 hides nothing, and each further row hides one event.
    hidden = np.append(-1, history.steps_back)
    trials = request.take(np.zeros(len(hidden), dtype=np.int64)).without(hidden)
    scores = ranker.model.score_all(trials, allowed.expand(len(hidden), -1)).cpu()
    levels = (scores[:, items] - ranker.model.baseline(scores, allowed)).numpy()
    falls = levels[0] - levels[1:]
    shares = {name: share[0, items].tolist() for name, share in ranker.model.shares(request, allowed).items()}
    result = []
    for column in range(len(items)):
        events = [
            Cause(float(fall), item=int(item), time=int(time))
            for fall, item, time in zip(falls[:, column], history.items, history.times, strict=True)
        ]
        signals = [Cause(share[column], name) for name, share in shares.items()]
        result.append(_strongest(events, _EVENTS_NAMED) + _strongest(signals, _SIGNALS_NAMED))
    return result


def _strongest(candidates: list[Cause], count: int) -> list[Cause]:
    best: dict[tuple[str | None, int], Cause] = {}
    for cause in sorted(candidates, key=lambda cause: -cause.effect):
        best.setdefault((cause.signal, cause.item), cause)
    top = list(best.values())[:count]
    return [cause for cause in top if cause.effect > max(_NOISE, _LEAST_SHARE * top[0].effect)]
