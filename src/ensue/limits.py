"""The stated limits. Input beyond one is refused before any long work starts."""

MAX_EVENTS = 2_000_000_000  # positions are 32-bit integers
MAX_IDS = 50_000_000  # on each side
MAX_ID_LENGTH = 512  # characters
MAX_TYPES = 100  # event types
MAX_ROW_BYTES = 2_000_000  # of delimited text, and so of one cell
MAX_COLUMNS = 5000  # of delimited text
MAX_OBJECT_BYTES = 16_777_216  # of one row of JSON
MAX_JSON_KEYS = 1000
MAX_NESTING = 64  # levels of lists and objects in JSON
MAX_EXPANSION = 250  # times the size of a compressed file
FREE_EXPANSION = 64 << 20  # bytes, to which any file may expand
MAX_ARCHIVE_DEPTH = 2  # as for a gzip file in a zip
MAX_K = 10_000
