"""Which users get which model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Self

from ensue.errors import EnsueError
from ensue.io.locations import Location, as_location
from ensue.workflows.outcomes import MAIN

_VARIANT = re.compile(r"(?P<name>[A-Za-z0-9_.-]{1,40})=(?P<path>.+):(?P<percent>[0-9]+(\.[0-9]+)?)%?")


@dataclass(frozen=True)
class Variant:
    name: str
    path: Location
    percent: float  # of users


@dataclass(frozen=True)
class Experiment:
    """The models beside the main one, which gets the users who are left."""

    variants: tuple[Variant, ...] = ()

    @classmethod
    def parse(cls, texts: Sequence[str]) -> Self:
        variants: list[Variant] = []
        for text in texts:
            parts = _VARIANT.fullmatch(text)
            if parts is None or not float(parts["percent"]):
                raise EnsueError(
                    f"--variant takes NAME=FILE:PERCENT, such as old=best.ensue:10, not '{text}'. "
                    "A name has letters, digits, dots, dashes and underscores, and the percentage is above 0."
                )
            if parts["name"] in (MAIN, *(variant.name for variant in variants)):
                raise EnsueError(f"The variant name '{parts['name']}' is taken. Give each --variant another one.")
            variants.append(Variant(parts["name"], as_location(parts["path"]), float(parts["percent"])))
        if round(sum(variant.percent for variant in variants), 6) > 100:
            raise EnsueError("The variants have over 100% of the users between them. Lower a --variant's percentage.")
        return cls(tuple(variants))

    @cached_property
    def label(self) -> str:
        """Lists are compared only with those that were served under the same one."""
        return ",".join(f"{variant.name}:{variant.percent:g}" for variant in self.variants)

    def percentages(self) -> dict[str, float]:
        shares = {variant.name: variant.percent for variant in self.variants}
        return {MAIN: round(100 - sum(shares.values()), 6), **shares}

    def variant_of(self, user: str | None) -> str:
        """The same on every host and after every restart. An anonymous user gets the main model."""
        if user is None or not self.variants:
            return MAIN
        # With the name in the hash, the next experiment does not fall on the same people.
        digest = sha256(f"{self.variants[0].name}={user}".encode()).digest()
        place = 100 * int.from_bytes(digest[:6]) / 2**48
        for variant in self.variants:
            if place < variant.percent:
                return variant.name
            place -= variant.percent
        return MAIN
