"""The options that decide what is measured."""

import math
from dataclasses import dataclass

from ensue.data.query import Rules
from ensue.errors import EnsueError, mention, unknown_name
from ensue.limits import MAX_K
from ensue.options import Names, WholeNumbers, Word, option

_CHOICES = {
    "split": ("time", "last", "ratio", "none"),
    "ties": ("auto", "order", "together"),
    "repeats": ("auto", "exclude", "allow"),
}


@dataclass(frozen=True)
class Protocol:
    """`cuts` are in nanoseconds. With `given_rows`, the split is "given"."""

    target: Names | None = option(
        "task", None, "The event types that lists are for. By default all.", "TYPE,TYPE", list[str] | None
    )
    negative_types: Names | None = option(
        "task", None, "The event types that speak against an item, such as a return.", "TYPE,TYPE", list[str] | None
    )
    min_value: float | None = option("task", None, "Events with a lower value are history, and no targets.")
    ties: Word = option("task", "auto", "auto, order, or together for baskets.", typed=str)
    repeats: Word = option("task", "auto", "auto, exclude or allow: whether to offer what a user has had.", typed=str)
    two_sided: bool = option("task", False, "The items are people who choose too.")
    same_population: bool = option("task", False, "Both columns name the same people; offer nobody to themselves.")
    reciprocal: bool = option("task", False, "A row is one party's action, and a match is a positive one each way.")
    reply_within: str | None = option("task", None, "How long an action waits for its answer. By default 7d.", "7d")

    split: Word = option(
        "splitting", "time", "time, last, ratio, or none to learn from everything untested.", typed=str
    )
    cuts: tuple[int, ...] | None = option("splitting", None, "Where validation and test start.", "T1,T2", str | None)
    refit: bool = option("splitting", False, "Train on validation events too before the test.")

    k: WholeNumbers = option("scoring", (10,), "The cut-offs of the metrics.", "K,K", str)
    negatives: int | None = option("scoring", None, "Rank among this many sampled items, to reproduce a paper.")
    min_history: int = option("scoring", 0, "Drop targets where either party has fewer earlier events.")
    max_targets: int | None = option("scoring", None, "Test on a fixed sample of about this many targets.")

    given_rows: tuple[int, int] | None = None  # in a log joined from the user's own parts: where the later two start
    rules: Rules | None = None  # for the users' lists in the test; models are fitted without them

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices and not (name == "split" and self.given_rows):
                raise unknown_name(mention(f"--{name}"), getattr(self, name), choices)
        if self.cuts and (self.split != "time" or len(self.cuts) != 2 or self.cuts[0] > self.cuts[1]):
            raise EnsueError(
                f"{mention('--cuts')} takes two times, the earlier one first, "
                f"and goes with {mention('--split', 'time')}."
            )
        if not self.k or not all(1 <= k <= MAX_K for k in self.k):
            raise EnsueError(f"{mention('-k')} takes cut-offs from 1 to {MAX_K:,}.")
        if self.min_history < 0 or any(count is not None and count < 1 for count in (self.negatives, self.max_targets)):
            raise EnsueError(
                f"{mention('--negatives')} and {mention('--max-targets')} must be at least 1, "
                f"and {mention('--min-history')} at least 0."
            )
        if self.min_value is not None and not math.isfinite(self.min_value):
            raise EnsueError(f"{mention('--min-value')} must be a finite number.")
        if self.reciprocal:
            self._check_reciprocal()
        elif self.reply_within is not None:
            raise EnsueError(
                f"{mention('--reply-within')} is for one-way actions. "
                f"Add {mention('--reciprocal', True)}, or leave it out."
            )

    def _check_reciprocal(self) -> None:
        if not self.two_sided:
            raise EnsueError(
                f"{mention('--reciprocal', True)} needs two sides that both act, or no row can be a reply. "
                f"Add {mention('--two-sided', True)}."
            )
        if self.repeats == "allow":
            raise EnsueError(
                f"{mention('--reciprocal', True)} offers only people who are not in contact. "
                f"Leave out {mention('--repeats', 'allow')}."
            )
        if self.split in ("last", "ratio"):
            raise EnsueError(
                f"{mention('--split', self.split)} would show a reply before its action. "
                f"Use {mention('--split', 'time')}."
            )
