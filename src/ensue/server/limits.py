"""The server's stated limits. A request beyond one is refused before any work starts."""

from ensue.data.clock import HOUR

MAX_HEAD_BYTES = 1 << 16  # the address and the headers
MAX_HEAD_SECONDS = 10
MAX_BODY_BYTES = 1 << 20
MAX_BODY_SECONDS = 30
MAX_REPLY_BYTES = 32 << 20
MAX_CONNECTIONS = 1000
MAX_K = 1000
MAX_EXPLAINED_K = 100
MAX_BATCH = 1000  # requests
MAX_LISTED = 100_000  # requests times k
MAX_EXPLAINED = 1000  # requests times k, with explanations
MAX_HISTORY = 1000  # also of a basket
MAX_OFFSET = 1_000_000  # into a history
MAX_EVENTS = 1000
MAX_ROWS = 1000  # of a catalogue
MAX_TITLE = 1000  # characters
MAX_CELL = 100_000  # characters of JSON
MAX_PAIRS = 10_000  # to score
MAX_TIME_AHEAD = HOUR  # of the present, or of the model's latest event if that is later
