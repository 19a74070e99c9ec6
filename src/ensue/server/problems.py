"""What is wrong with a running server, for /health and for its log."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from ensue.callback import Callback
from ensue.errors import EnsueError

_CONSEQUENCES = {
    "model": "The earlier model is still being served.",
    "watching": "A new model is not being looked for.",
    "writes": "Live events and catalogue changes are not being stored.",
    "reads": "Other processes' events are not being counted.",
    "erasures": "Erasures from the live store are not being followed.",
    "lists": "Served lists are not being stored.",
}


class Problems:
    def __init__(self, callback: Callback) -> None:
        self._callback = callback
        self._causes: dict[tuple[str, str], str] = {}

    def __bool__(self) -> bool:
        return bool(self._causes)

    def __str__(self) -> str:
        """Each cause once, with all that follows from it."""
        consequences: dict[str, list[str]] = {}
        for (part, _), cause in self._causes.items():
            consequences.setdefault(cause, []).append(_CONSEQUENCES[part])
        return " ".join(" ".join([cause, *effects]) for cause, effects in consequences.items())

    def has(self, part: str, variant: str = "") -> bool:
        return (part, variant) in self._causes

    def clear(self, part: str, variant: str = "") -> None:
        self._causes.pop((part, variant), None)

    def report(self, part: str, error: Exception, variant: str = "") -> None:
        """`part` is a key of _CONSEQUENCES. A problem is logged when it starts or changes."""
        expected = isinstance(error, EnsueError)
        cause = str(error) if expected else repr(error)
        if self._causes.get((part, variant)) == cause:
            return
        self._causes[part, variant] = cause
        self._callback.note(f"{cause} {_CONSEQUENCES[part]}")
        if not expected:
            logging.getLogger(__name__).error("The cause:", exc_info=error)

    @contextmanager
    def watching(self, part: str, variant: str = "") -> Iterator[None]:
        """A failure of the block becomes a problem, and its success ends one."""
        try:
            yield
        except Exception as error:
            self.report(part, error, variant)
        else:
            self.clear(part, variant)
