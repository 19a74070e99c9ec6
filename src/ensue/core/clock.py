"""Time inside Ensue: 64-bit nanoseconds since 1970 in UTC."""

from datetime import UTC, datetime, timedelta

SECOND = 1_000_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY

# The years 1900 to 2189: within them, the difference of any two times fits in 64 bits.
EARLIEST = -2_208_988_800 * SECOND
LATEST = 6_942_585_599 * SECOND


def to_iso(time: int) -> str:
    """ISO 8601 in UTC, to the microsecond."""
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=int(time) // 1000)
    return moment.isoformat().replace("+00:00", "Z")


def in_words(duration: float) -> str:
    """A duration in nanoseconds, in its largest whole unit: '3 days'."""
    units = (("year", 365 * DAY), ("day", DAY), ("hour", HOUR), ("minute", MINUTE), ("second", SECOND))
    name, length = next((unit for unit in units if duration >= unit[1]), units[-1])
    count = round(duration / length)
    return f"{count} {name}{'' if count == 1 else 's'}"
