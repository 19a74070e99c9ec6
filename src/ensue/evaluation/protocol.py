"""The options that decide what is measured."""

import math
from dataclasses import dataclass

from ensue.data.query import Rules
from ensue.errors import EnsueError, unknown_name
from ensue.limits import MAX_K

_CHOICES = {
    "split": ("time", "last", "ratio", "none"),
    "ties": ("auto", "order", "together"),
    "repeats": ("auto", "exclude", "allow"),
}


@dataclass(frozen=True)
class Protocol:
    split: str = "time"  # or "given", with `given_rows`
    cuts: tuple[int, int] | None = None  # where validation and test start, in nanoseconds
    ties: str = "auto"
    repeats: str = "auto"
    two_sided: bool = False
    same_population: bool = False  # both columns name the same people, who are never offered to themselves
    refit: bool = False  # trained weights learn from validation events before the test
    negatives: int | None = None
    min_history: int = 0
    max_targets: int | None = None  # test on a fixed sample; by default only when ranking them all would take long
    k: tuple[int, ...] = (10,)
    target: tuple[str, ...] | None = None  # the event types that lists are for; by default all
    min_value: float | None = None
    given_rows: tuple[int, int] | None = None  # in a log joined from the user's own parts: where the later two start
    rules: Rules | None = None  # for the users' lists in the test; models are fitted without them

    def __post_init__(self) -> None:
        for option, choices in _CHOICES.items():
            if getattr(self, option) not in choices and not (option == "split" and self.given_rows):
                raise unknown_name(f"--{option}", getattr(self, option), choices)
        if self.cuts and (self.split != "time" or len(self.cuts) != 2 or self.cuts[0] > self.cuts[1]):
            raise EnsueError("--cuts takes two times, the earlier one first, and goes with --split time.")
        if not self.k or not all(1 <= k <= MAX_K for k in self.k):
            raise EnsueError(f"-k takes cut-offs from 1 to {MAX_K:,}.")
        if self.min_history < 0 or any(count is not None and count < 1 for count in (self.negatives, self.max_targets)):
            raise EnsueError("--negatives and --max-targets must be at least 1, and --min-history at least 0.")
        if self.min_value is not None and not math.isfinite(self.min_value):
            raise EnsueError("--min-value must be a finite number.")
