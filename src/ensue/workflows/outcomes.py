"""Did it work? For each variant, the served lists and the share of them that a target event followed."""

import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from ensue.callback import Callback
from ensue.data.clock import LATEST, in_words
from ensue.data.task import Feedback
from ensue.errors import EnsueError
from ensue.evaluation.rates import Estimate, difference, rate
from ensue.storage.live import LiveEvent, ServedList, Store

MAIN = "main"  # the variant of the model that a server was started with
_ALPHA = 0.05


@dataclass(frozen=True)
class VariantOutcome:
    experiment: str
    variant: str
    first: int  # when its first and last lists were served
    last: int
    users: int | None  # None for lists without a user, which are never compared
    lists: int
    followed: int
    rate: Estimate
    difference: Estimate | None  # from the main variant of the same experiment

    @property
    def significant(self) -> bool | None:
        if self.difference is None:
            return None
        return self.difference.low > 0 or self.difference.high < 0


@dataclass
class _Tally:
    """Counts by user, for one variant of one experiment."""

    served: Counter[str] = field(default_factory=Counter)
    followed: Counter[str] = field(default_factory=Counter)
    first: int = LATEST
    last: int = 0

    def add(self, served: ServedList, followed: bool) -> None:
        user = served.asker or served.list_id
        self.served[user] += 1
        self.followed[user] += followed
        self.first, self.last = min(self.first, served.time), max(self.last, served.time)

    def rate(self, alpha: float = _ALPHA) -> Estimate:
        return rate(np.array(list(self.followed.values())), np.array(list(self.served.values())), alpha)


class _Targets:
    """The target events, by the list that they name, or else by their user and item."""

    def __init__(self, events: Iterable[LiveEvent], feedback: Feedback, window: int) -> None:
        self._window = window
        self.named: set[str] = set()
        self._times: dict[tuple[str, str], list[int]] = defaultdict(list)
        for event in events:
            if not _is_target(event, feedback):
                continue
            if event.list_id is None:
                self._times[event.user, event.item].append(event.time)
            else:
                self.named.add(event.list_id)
        for times in self._times.values():
            times.sort()

    def follow(self, served: ServedList) -> bool:
        if served.list_id in self.named:
            return True
        for entry in served.items:
            pair = (served.asker or "", entry) if served.side == "user" else (entry, served.asker or "")
            times = self._times.get(pair, ())
            after = bisect_left(times, served.time)
            if after < len(times) and times[after] <= served.time + self._window:
                return True
        return False


def _is_target(event: LiveEvent, feedback: Feedback) -> bool:
    is_typed = feedback.types and event.type is not None
    if is_typed and str(event.type).casefold() not in map(str.casefold, feedback.target):
        return False
    if feedback.min_value is None:
        return True
    return event.value is not None and event.value >= feedback.min_value


def outcomes(store: Store, feedback: Feedback, window: int, callback: Callback) -> list[VariantOutcome]:
    """A list is followed if a target event names it, or if within `window` its user has one with an entry of it."""
    targets = _Targets(store.events(), feedback, window)
    tallies: dict[tuple[str, str, bool], _Tally] = defaultdict(_Tally)
    unmatched, still_open, now = set(targets.named), 0, time.time_ns()
    for served in store.lists():
        followed = targets.follow(served)
        tallies[served.experiment, served.variant, served.asker is None].add(served, followed)
        unmatched.discard(served.list_id)
        if not followed and served.time + window > now:
            still_open += 1
    if not tallies:
        raise EnsueError(f"{store.name} holds no served lists. Start the server with --log-lists.")
    if still_open:
        callback.note(f"{still_open:,} lists are less than {in_words(window)} old, and may yet be followed.")
    if unmatched:
        callback.note(
            f"Events name {len(unmatched):,} list ids that are not stored, or have expired. They are left out."
        )
    started: dict[str, int] = {}
    for (experiment, _, _), tally in tallies.items():
        started[experiment] = min(tally.first, started.get(experiment, LATEST))
    order = sorted(tallies, key=lambda key: (started[key[0]], key[0], key[2], key[1] != MAIN, key[1]))
    return [_outcome(tallies, *key) for key in order]


def _outcome(
    tallies: dict[tuple[str, str, bool], _Tally], experiment: str, variant: str, anonymous: bool
) -> VariantOutcome:
    tally, main, gap = tallies[experiment, variant, anonymous], tallies.get((experiment, MAIN, False)), None
    if variant != MAIN and main is not None:
        # Each further variant is another chance of a false finding, so the intervals widen (Bonferroni).
        alpha = _ALPHA / sum(key[0] == experiment and key[1] != MAIN for key in tallies)
        gap = difference(tally.rate(alpha), main.rate(alpha))
    users = None if anonymous else len(tally.served)
    counts = tally.served.total(), tally.followed.total()
    return VariantOutcome(experiment, variant, tally.first, tally.last, users, *counts, tally.rate(), gap)
