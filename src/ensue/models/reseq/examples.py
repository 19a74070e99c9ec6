"""Training batches: matches, their negatives, and every history that these need, each read once."""

from dataclasses import dataclass, replace

import numpy as np

from ensue.core.arrays import scramble
from ensue.core.events import Events, Side, other
from ensue.core.histories import Histories
from ensue.core.ids import UNKNOWN
from ensue.core.past import Past, Timeline
from ensue.core.task import Task
from ensue.models.base import shuffled_groups
from ensue.models.reseq.context import GAP_UNKNOWN, Signals, clock_signals, gap_buckets, meetings
from ensue.models.reseq.settings import ReSeqSettings

_RUN = 64  # matches from about the same time that share their negatives
_AHEAD_SHARE = 0.15  # of training requests, which are not told the asker's gap


@dataclass(frozen=True)
class Round:
    """The matches of a batch as requests from one side. People are indices into the batch's `people`."""

    side: Side
    askers: np.ndarray  # [matches]
    candidates: np.ndarray  # [matches, 1 + negatives], the partner first
    counted: np.ndarray  # like `candidates`: false for a negative that the loss must ignore
    signals: Signals


@dataclass(frozen=True)
class Batch:
    people: dict[Side, tuple[np.ndarray, Histories]]  # codes and histories, one for each (person, history length)
    rounds: list[Round]
    micro: bool  # whether this step trains the micro score and distils it


class Examples:
    def __init__(self, events: Events, settings: ReSeqSettings, task: Task) -> None:
        self.events, self.settings, self.task = events, settings, task
        self.timeline, self.pooled = Timeline.of(events), settings.objective == "softmax"
        self.sides: tuple[Side, ...] = ("user", "item") if task.two_sided or not self.pooled else ("user",)

    def groups(self, rng: np.random.Generator) -> list[np.ndarray]:
        """The positions of each step's matches."""
        positions, size = self._usable(), self.settings.batch_size
        if not self.pooled or not len(positions):
            return shuffled_groups(positions, size, rng)
        # Within a short stretch few negatives gain a match, so one encoding serves nearly a whole run.
        stretch = min(self.events.seen_from(side).n_items for side in self.sides) / 2
        positions = positions[np.argsort(positions + stretch * rng.random(len(positions)))]
        run = min(_RUN, size)
        whole = len(positions) // run * run
        runs = rng.permutation(positions[:whole].reshape(-1, run))
        return np.split(
            np.append(runs, positions[whole:]), np.arange(size // run * run, len(positions), size // run * run)
        )

    def _usable(self) -> np.ndarray:
        """The paper needs a history on both sides. Under `softmax` only the candidate does: strangers ask too."""
        known = []
        for side in self.sides:
            events = self.events.seen_from(side)
            _, rank, first_times = _arrivals(events)
            known.append(first_times[rank[events.item]] < events.time)
        return np.flatnonzero(np.any(known, axis=0) if self.pooled else np.all(known, axis=0))

    def batch(self, positions: np.ndarray, rng: np.random.Generator) -> Batch:
        wanted: dict[Side, list[tuple[Past, np.ndarray]]] = {"user": [], "item": []}
        rounds = []
        for side in self.sides:
            events = self.events.seen_from(side)
            past = self.timeline.seen_from(side).before(events, positions, self.task.ties_together)
            codes = np.column_stack([events.item[positions], self._negatives(events, positions, rng)])
            activity = past.activity(codes)
            lengths = activity.count().astype(np.int64)
            counted = (codes != codes[:, :1]) & (lengths[:, :1] > 0) & (lengths >= self.pooled)
            clock = self.settings.clock and self.task.clock
            met = meetings(past, codes) if self.settings.past_partners and self.task.repeats else None
            if self.pooled and not self.task.repeats:
                counted[meetings(past, codes)[:2]] = False
            counted[:, 0] = True
            gaps = np.where(rng.random(len(past)) < _AHEAD_SHARE, GAP_UNKNOWN, gap_buckets(past)) if clock else None
            signals = Signals(codes.shape, gaps, clock_signals(activity) if clock else None, met)
            mirrored = past.mirror(np.repeat(np.arange(len(past)), codes.shape[1]), codes.ravel())
            askers = _request(wanted[side], past, past.lengths)
            candidates = _request(wanted[other(side)], mirrored, lengths.ravel()).reshape(codes.shape)
            rounds.append(Round(side, askers, candidates, counted, signals))

        people, index, salt = {}, {}, int(rng.integers(1 << 62))
        lag = int(max(0, rng.uniform(-1, 1)) * self.settings.newcomer_span * len(self.events))
        for side, requests in wanted.items():
            distinct, index[side] = _distinct(requests)
            history = distinct.history(self.settings.max_length)
            fitted_at = self.events.time.take(self.events.horizon(distinct.cutoff) - lag, mode="clip")
            history = replace(history, items=self._disguised(history.items, other(side), salt, fitted_at[history.rows]))
            people[side] = self._disguised(distinct.user, side, salt, fitted_at), history
        rounds = [
            replace(r, askers=index[r.side][r.askers], candidates=index[other(r.side)][r.candidates]) for r in rounds
        ]
        return Batch(people, rounds, self.settings.micro_weight > 0 and rng.random() < self.settings.micro_share)

    def _negatives(self, events: Events, positions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """[matches, negatives], uniform among those whose first event is not after the match, or after its run."""
        people, rank, first_times = _arrivals(events)
        arrived = np.searchsorted(first_times, events.time[positions], side="right")
        if not self.pooled:
            drawn = rng.integers(np.maximum(arrived - 1, 1))
            return people[(drawn + (drawn >= rank[events.item[positions]])) % arrived, None]
        arrived = np.maximum.reduceat(arrived, np.arange(0, len(positions), _RUN))
        pools = people[rng.integers(arrived[:, None], size=(len(arrived), self.settings.negatives))]
        return pools[np.arange(len(positions)) // _RUN]

    def _disguised(self, codes: np.ndarray, side: Side, salt: int, fitted_at: np.ndarray) -> np.ndarray:
        """Some people pass as unknown: a random few, and all who arrived after an imagined end of training."""
        _, rank, first_times = _arrivals(self.events.seen_from(other(side)))
        drawn = scramble(2 * codes + (side == "item") + salt) / 2.0**64 < self.settings.unknown_rate
        return np.where(drawn | (first_times[rank[codes]] > fitted_at), UNKNOWN, codes)


def _arrivals(events: Events) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The items in order of their first event, each code's place in that order, and the times of those events."""

    def build() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        index = events.by_item
        firsts = np.sort(index.positions[index.offsets[:-1][index.degrees > 0]])
        people, rank = events.item[firsts].astype(np.int64), np.zeros(events.n_items, dtype=np.int64)
        rank[people] = np.arange(len(people))
        return people, rank, events.time[firsts]

    return events.derived(("arrivals", events.side), build)


def _request(requests: list[tuple[Past, np.ndarray]], past: Past, lengths: np.ndarray) -> np.ndarray:
    """Add to the histories that are wanted, and give the new ones' numbers."""
    first = sum(len(earlier) for earlier, _ in requests)
    requests.append((past, lengths))
    return first + np.arange(len(past))


def _distinct(requests: list[tuple[Past, np.ndarray]]) -> tuple[Past, np.ndarray]:
    """One request for each (person, history length), and which of these stands for each that was wanted."""
    keys = np.concatenate([past.user << 32 | lengths for past, lengths in requests])
    _, first, index = np.unique(keys, return_index=True, return_inverse=True)
    names = ("user", "time", "cutoff", "sequence")
    user, time, cutoff, sequence = (np.concatenate([getattr(p, name) for p, _ in requests])[first] for name in names)
    return Past(requests[0][0].timeline, user, time, cutoff, sequence), index
