"""The one error that users are meant to see."""

from collections.abc import Iterable
from difflib import get_close_matches


class EnsueError(ValueError):
    """Bad input or a request that cannot be met. The message names the cause and the remedy."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> EnsueError:
    """The error for a name that is not among `known`, offering the nearest one."""
    names = list(known)
    nearest = get_close_matches(name, names, n=1)
    offer = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return EnsueError(f"There is no {kind} '{name}'.{offer} Choose from: {', '.join(names) or '(none)'}.")
