"""The year that the generated logs cover."""

from ensue.data.clock import SECOND

START = 1_735_689_600 * SECOND  # 2025-01-01
DAYS = 365

Event = tuple[int, int, int]  # time, user, item
