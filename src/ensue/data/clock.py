"""Time inside Ensue: 64-bit nanoseconds since 1970 in UTC."""

import re
from datetime import UTC, datetime, timedelta

from ensue.errors import EnsueError

SECOND = 1_000_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
LONGEST = 36_525 * DAY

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


def parse_duration(text: str, flag: str) -> int:
    """A length of time such as 30m or 7d, in nanoseconds. A refusal names the `flag` that it came in."""
    units = {"s": SECOND, "m": MINUTE, "min": MINUTE, "h": HOUR, "d": DAY, "w": WEEK}
    match = re.fullmatch(r"([0-9]{1,12}) ?([a-z]+)", text.strip())
    if match is None or match[2] not in units or not 0 < int(match[1]) * units[match[2]] <= LONGEST:
        raise EnsueError(f"{flag} takes 1s to 100 years, in s, m, h, d or w, as in 7d, not '{text[:40]}'.")
    return int(match[1]) * units[match[2]]
