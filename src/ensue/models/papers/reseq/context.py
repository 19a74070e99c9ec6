"""An extension: a term of the score for who is active now, and for whom the query user has matched before."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ensue.data.activity import Activity
from ensue.data.arrays import pack, unpack
from ensue.data.clock import DAY, HOUR, MINUTE
from ensue.data.past import Past
from ensue.models.papers.reseq.packing import pick

_HALF_LIVES = (HOUR, 2 * DAY, 60 * DAY)
_OLDEST = 4000.0 * DAY  # a greater age, and having no event at all, count as this
_CLOCK_SIGNALS = 3 + len(_HALF_LIVES)
_PARTNER_SIGNALS = 4
_REMEMBERED = 100  # matches of the query user among which past partners are looked up
_GAP_EDGES = MINUTE * 4 ** np.arange(10)
_GAIN = 4.0  # multiplies the shared weights, which must grow faster than a network's at the same learning rate
GAP_UNKNOWN = 0


def clock_signals(activity: Activity) -> list[Tensor]:
    """Signals [requests, candidates] of about unit scale: log ages of the latest and first match, and log counts."""
    signals = []
    for age in (activity.since_latest(), activity.since_first()):
        days = torch.from_numpy(age).clamp_(0, _OLDEST).add_(MINUTE).div_(DAY)
        signals.append(days.log_().div_(3))
    for count in (activity.count(), *map(activity.decayed, _HALF_LIVES)):
        signals.append(torch.from_numpy(count).add_(0.1).log_().div_(2))
    return signals


def gap_buckets(past: Past) -> np.ndarray:
    """How long each query user has been away, in steps of a factor of four."""
    buckets = np.full(len(past), GAP_UNKNOWN)
    if not past.ahead:
        latest = past.history(1)
        buckets[latest.rows] = 1 + np.searchsorted(_GAP_EDGES, past.time[latest.rows] - latest.times)
    return buckets


def partner_signals(past: Past, candidates: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(rows, columns, signals [cells, 4]) where a candidate is a recent partner. None stands for every candidate."""
    history = past.history(_REMEMBERED)
    history = history.where(history.items >= 0)
    newest_first = pack(history.rows, history.items)[::-1]
    keys, newest, counts = np.unique(newest_first, return_index=True, return_counts=True)
    if candidates is None or not len(keys):
        found = np.flatnonzero(unpack(keys)[1] < past.n_items)
        rows, columns = unpack(keys[found])
    else:
        wanted = pack(np.arange(len(past))[:, None], candidates)
        places = np.searchsorted(keys, wanted)
        rows, columns = np.nonzero(keys.take(places, mode="clip") == wanted)
        found = places[rows, columns]
    back = history.steps_back[::-1][newest[found]]
    signals = np.stack([np.ones(len(back)), back == 0, np.log1p(back) / 2, np.log(counts[found])], axis=1)
    return rows, columns, signals.astype(np.float32)


@dataclass(frozen=True)
class Signals:
    """What `Context` reads. A part that is switched off is None."""

    shape: tuple[int, int]  # requests, candidates
    gaps: np.ndarray | None
    clock: list[Tensor] | None
    partners: tuple[np.ndarray, np.ndarray, np.ndarray] | None


class Context(nn.Module):
    """A weighted sum of signals, for the requests of one side. Weights follow the query user's vectors and absence."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        size = _CLOCK_SIGNALS + _PARTNER_SIGNALS
        self.shared = nn.Parameter(torch.zeros(size))
        self.by_asker = nn.Parameter(torch.zeros(2 * dim, size))  # model files hold this name
        self.by_gap = nn.Parameter(torch.zeros(len(_GAP_EDGES) + 2, size))

    def forward(self, asking: Tensor, signals: Signals) -> Tensor:
        """[requests, candidates]"""
        weights = _GAIN * self.shared + asking @ self.by_asker / _GAIN
        if signals.gaps is not None:
            weights = weights + pick(self.by_gap, signals.gaps)
        total = asking.new_zeros(signals.shape)
        for number, signal in enumerate(signals.clock or ()):
            total.addcmul_(signal.to(total.device), weights[:, number, None])
        if signals.partners:
            rows, columns, values = (torch.as_tensor(part, device=total.device) for part in signals.partners)
            bonus = (weights[:, _CLOCK_SIGNALS:].index_select(0, rows) * values).sum(1)
            total.index_put_((rows, columns), bonus, accumulate=True)
        return total
