"""The parts of a file, whose arrays share a prefix."""

from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")


def prefixed(prefix: str, named: Mapping[str, T]) -> dict[str, T]:
    return {f"{prefix}{name}": each for name, each in named.items()}


def under(prefix: str, named: Mapping[str, T]) -> dict[str, T]:
    return {name.removeprefix(prefix): each for name, each in named.items() if name.startswith(prefix)}


def require(condition: object) -> None:
    if not condition:
        raise ValueError("inconsistent content")
