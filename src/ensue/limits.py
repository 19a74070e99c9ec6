"""The stated limits. Input beyond one is refused before any long work starts."""

MAX_EVENTS = 2_000_000_000  # positions are 32-bit integers
MAX_IDS = 50_000_000  # on each side
MAX_ID_LENGTH = 512  # characters
MAX_TYPES = 100  # event types
MAX_K = 10_000
