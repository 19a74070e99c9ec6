"""Did it work? For each variant: its users' target events and their value, and then the clicks on its lists."""

import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from ensue.callback import Callback
from ensue.data.clock import LATEST, SECOND, in_words, to_iso
from ensue.data.events import SIDES, Side
from ensue.data.task import HIDE, Feedback
from ensue.errors import EnsueError
from ensue.evaluation.experiments import Arm, Comparison, Estimate, compare, share
from ensue.storage.live import LiveEvent, ServedList, Store

MAIN = "main"  # the variant of the model that a server was started with


@dataclass(frozen=True)
class PlacementOutcome:
    placement: str | None  # None for the lists that named none
    lists: int
    followed: int
    rate: Estimate
    difference: Estimate | None  # from the main variant in the same placement


@dataclass(frozen=True)
class VariantOutcome:
    experiment: str
    variant: str
    first: int  # when its first and last lists were served
    last: int
    users: int | None  # None for lists without a user, which are never compared
    goals: dict[str, float]  # empty without users
    lists: int
    followed: int
    rate: Estimate
    comparison: Comparison | None  # with the main variant of the same experiment
    placements: list[PlacementOutcome]  # empty if no list named one


@dataclass
class _User:
    since: int  # the time of their first list
    lists: int = 0
    followed: int = 0


@dataclass
class _Variant:
    users: dict[tuple[Side, str], _User] = field(default_factory=dict)  # an anonymous list is a user of its own
    first: int = LATEST
    last: int = 0
    placements: dict[str, "_Variant"] = field(default_factory=lambda: defaultdict(_Variant))

    def add(self, served: ServedList, followed: bool) -> None:
        self._count(served, followed)
        self.placements[served.placement]._count(served, followed)

    def _count(self, served: ServedList, followed: bool) -> None:
        user = self.users.setdefault((served.side, served.user or served.list_id), _User(served.time))
        user.since = min(user.since, served.time)
        user.lists += 1
        user.followed += followed
        self.first = min(self.first, served.time)
        self.last = max(self.last, served.time)


@dataclass
class _Experiment:
    """The lists that were served with one set of variants, shares and models."""

    label: str
    variants: dict[str, _Variant] = field(default_factory=lambda: defaultdict(_Variant))
    anonymous: _Variant = field(default_factory=_Variant)

    @property
    def first(self) -> int:
        return min(variant.first for variant in (self.anonymous, *self.variants.values()))

    @property
    def last(self) -> int:
        return max(variant.last for variant in (self.anonymous, *self.variants.values()))

    def end(self, experiments: Iterable["_Experiment"]) -> int:
        """When another one had taken over. Both arms stop counting at this one time."""
        return min((max(each.first, self.last) for each in experiments if each.last > self.last), default=LATEST)


class _Events:
    """The store's events: as clicks, by their list or by their user and item, and as each user's targets."""

    def __init__(self, events: Iterable[LiveEvent], feedback: Feedback, window: int) -> None:
        self._window = window
        self.named: set[str] = set()
        self._unnamed: dict[tuple[Side, str, str], list[int]] = defaultdict(list)
        self._targets: dict[tuple[Side, str], list[LiveEvent]] = defaultdict(list)
        self._list_times: dict[str, int] = {}
        negative = set(map(_folded, (HIDE, *feedback.negative)))
        for event in events:
            if event.type is not None and _folded(event.type) in negative:
                continue
            if event.list_id is not None:
                self.named.add(event.list_id)
            for side, user, entry in _choosers(event, feedback):
                if event.list_id is None:
                    self._unnamed[side, user, entry].append(event.time)
                if _is_target(event, feedback):
                    self._targets[side, user].append(event)
        for times in self._unnamed.values():
            times.sort()

    def unknown_lists(self) -> int:
        return len(self.named) - len(self._list_times)

    def match(self, served: ServedList) -> bool:
        """Whether an event names the list, or within the window its user has one on an entry of it."""
        if served.list_id in self.named:
            self._list_times[served.list_id] = served.time
            return True
        for entry in served.items:
            times = self._unnamed.get((served.side, served.user or "", entry), ())
            after = bisect_left(times, served.time)
            if after < len(times) and times[after] <= served.time + self._window:
                return True
        return False

    def targets_of(self, user: tuple[Side, str], since: int, until: int) -> list[LiveEvent]:
        return [event for event in self._targets.get(user, ()) if since <= self._time_of(event) <= until]

    def _time_of(self, event: LiveEvent) -> int:
        """An event came after the list that it names, whatever its sender's clock says."""
        return max(event.time, self._list_times.get(event.list_id or "", event.time))


def _choosers(event: LiveEvent, feedback: Feedback) -> list[tuple[Side, str, str]]:
    """(side, who chose, whom). A match is the choice of both parties, and a one-way action only its actor's."""
    if feedback.one_population:
        return [(side, event.user, event.item) for side in SIDES]
    both: list[tuple[Side, str, str]] = [("user", event.user, event.item), ("item", event.item, event.user)]
    return [both[event.actor == "item"]] if feedback.reciprocal else both


def _folded(name: str) -> str:
    return name.strip().casefold()


def _is_target(event: LiveEvent, feedback: Feedback) -> bool:
    if feedback.types and event.type is not None and _folded(event.type) not in map(_folded, feedback.target):
        return False
    if feedback.min_value is None:
        return True
    return event.value is not None and event.value >= feedback.min_value


def outcomes(store: Store, feedback: Feedback, window: int, callback: Callback) -> list[VariantOutcome]:
    """Experiments in the order of time. Within each: the main variant, the others, and the lists without a user."""
    events = _Events(store.events(), feedback, window)
    experiments = _experiments(store.lists(), events, window, callback)
    if not experiments:
        raise EnsueError(f"{store.name} holds no served lists. Start the server with --log-lists.")
    if unknown := events.unknown_lists():
        callback.note(f"Events name {unknown:,} list ids that are not stored, or have expired. They are no clicks.")
    rows: list[VariantOutcome] = []
    uses = Counter[str]()
    for experiment in experiments:
        uses[experiment.label] += 1
        name = experiment.label
        if uses[name] > 1:
            name = f"{name} ({uses[name]})"
            callback.note(f"The variants {experiment.label} were used again with other models. That is '{name}'.")
        rows += _outcomes(name, experiment, events, experiment.end(experiments))
    return rows


def as_json(rows: Iterable[VariantOutcome], window: int) -> dict[str, Any]:
    return {"window_seconds": window / SECOND, "variants": list(map(_row_as_json, rows))}


def _row_as_json(row: VariantOutcome) -> dict[str, Any]:
    comparison = row.comparison
    report = asdict(row) | {"first": to_iso(row.first), "last": to_iso(row.last)}
    del report["goals"], report["comparison"]
    for goal in ("conversion", "targets_per_user", "value_per_user"):
        gap = comparison.goals.get(goal) if comparison else None
        report[goal] = {"value": row.goals[goal], "difference": gap and asdict(gap)} if goal in row.goals else None
    if comparison is None:
        return report | dict.fromkeys(("difference", "verdict", "significant"))
    is_decided = comparison.verdict in ("better", "worse")
    return report | {"difference": asdict(comparison.clicks), "verdict": comparison.verdict, "significant": is_decided}


def _experiments(lists: Iterable[ServedList], events: _Events, window: int, callback: Callback) -> list[_Experiment]:
    experiments: dict[tuple[str, str], _Experiment] = {}
    now = time.time_ns()
    still_open = 0
    for served in lists:
        key = served.experiment, served.models if served.experiment else ""
        if key not in experiments:
            experiments[key] = _Experiment(served.experiment)
        experiment = experiments[key]
        variant = experiment.anonymous if served.user is None else experiment.variants[served.variant]
        followed = events.match(served)
        variant.add(served, followed)
        still_open += not followed and served.time + window > now
    if still_open:
        callback.note(f"{still_open:,} lists are less than {in_words(window)} old, and may yet be followed.")
    return sorted(experiments.values(), key=lambda experiment: experiment.first)


def _outcomes(name: str, experiment: _Experiment, events: _Events, end: int) -> Iterator[VariantOutcome]:
    labels = sorted(experiment.variants, key=lambda label: (label != MAIN, label))
    arms = {label: _arm(experiment.variants[label], events, end) for label in labels}
    with_value = any(arm.value.any() for arm in arms.values())
    for label, arm in arms.items():
        goals = {goal: ratio.value for goal, ratio in arm.goals(with_value).items()}
        is_compared = label != MAIN and MAIN in arms
        comparison = compare(arm, arms[MAIN], with_value, len(arms) - 1) if is_compared else None
        variant = experiment.variants[label]
        placed = _placements(variant, experiment.variants[MAIN] if is_compared else None, len(arms) - 1)
        yield VariantOutcome(
            name, label, variant.first, variant.last, len(arm.lists), goals, *_clicks(arm), comparison, placed
        )
    if (variant := experiment.anonymous).users:
        arm = _arm(variant, events, end)
        yield VariantOutcome(
            name, MAIN, variant.first, variant.last, None, {}, *_clicks(arm), None, _placements(variant)
        )


def _placements(variant: _Variant, main: _Variant | None = None, variants: int = 1) -> list[PlacementOutcome]:
    """Only clicks are split. A target belongs to a user, whatever led to it."""
    if not any(variant.placements):
        return []
    rows = []
    for name, own in sorted(variant.placements.items()):
        arm = _arm(own)
        gap = None
        if main is not None and name in main.placements:
            gap = compare(arm, _arm(main.placements[name]), False, variants * len(variant.placements)).clicks
        rows.append(PlacementOutcome(name or None, *_clicks(arm), gap))
    return rows


def _clicks(arm: Arm) -> tuple[int, int, Estimate]:
    return int(arm.lists.sum()), int(arm.followed.sum()), share(arm.clicks())


def _arm(variant: _Variant, events: _Events | None = None, end: int = LATEST) -> Arm:
    """Without `events`, it has only the clicks."""
    targets = [events.targets_of(key, user.since, end) if events else [] for key, user in variant.users.items()]
    return Arm(
        lists=np.array([user.lists for user in variant.users.values()]),
        followed=np.array([user.followed for user in variant.users.values()]),
        targets=np.array(list(map(len, targets))),
        value=np.array([sum(event.value or 0.0 for event in own) for own in targets], dtype=np.float64),
    )
