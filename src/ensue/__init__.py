"""Ensue turns a log of who did what and when into what comes next for each person."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ensue.errors import EnsueError

if TYPE_CHECKING:
    from ensue.recommender.api import Recommender, compare

__all__ = ["EnsueError", "Recommender", "compare"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which `ensue --help` and `ensue inspect` must not spend.
    if name in __all__:
        return getattr(import_module("ensue.recommender.api"), name)
    raise AttributeError(f"module 'ensue' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
