"""Times in requests and replies."""

from ensue.core.clock import to_iso
from ensue.engine.engine import Engine
from ensue.errors import EnsueError


def read_time(engine: Engine, value: str | float, field: str) -> int:
    try:
        return engine.parse_time(value)
    except EnsueError:  # its remedies are flags for reading a log
        raise EnsueError(
            f"{field}: '{value}' cannot be read as a time from 1900 to 2189. Send ISO 8601, such as "
            "2024-03-05T10:00:00Z, a Unix time or 'now'."
        ) from None


def request_time(engine: Engine, at: str | float | None, field: str = "at") -> int:
    return engine.timeline.latest if at is None else read_time(engine, at, field)


def shown_time(time: int) -> str:
    """Rounded up to the microsecond, so that a request at the time shown sees the same events."""
    return to_iso(time + 999)
