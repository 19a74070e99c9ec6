"""Where a store is, and how to name it without its password."""

import re
from pathlib import Path

from ensue.errors import EnsueError

Location = str | Path  # a SQLite file, or a PostgreSQL URL as text

# Wider than what is accepted, so that a mistyped URL never becomes the name of a new file.
_LIKE_A_URL = re.compile(r"^\s*([a-z][\w+:]+://|postgres(ql)?:)|(^|\s)(password|dbname)\s*=", re.IGNORECASE)
# With a further @ or /, part of a password would be taken for the host, and be quoted in the driver's errors.
_URL = re.compile(r"postgres(ql)?://((?P<user>[^:@/?]*)(:[^@/]*)?@)?(?P<place>[^@?]*)(\?[^@]*)?")
MALFORMED_URL = (
    "The store must be a file, or a URL like postgresql://user:password@host:5432/database. "
    "Percent-encode any @, /, % or & in the password, or set PGPASSWORD instead."
)


def default_store(model_path: str | Path) -> Path:
    return Path(f"{model_path}.db")


def is_url(location: Location) -> bool:
    return bool(_LIKE_A_URL.search(str(location)))


def store_name(location: Location) -> str:
    """For messages. A URL loses its password, and its parameters, which can hold one too."""
    if not is_url(location):
        return str(location)
    parts = _URL.fullmatch(str(location))
    if parts is None or re.search(r":(?![0-9]*([,/]|$))", re.sub(r"\[.*?]", "", parts["place"])):
        raise EnsueError(MALFORMED_URL)  # the second test finds user:password without its @host
    user = f"{parts['user']}@" if parts["user"] else ""
    return f"postgresql://{user}{parts['place']}"
