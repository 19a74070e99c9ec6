"""Optional dependencies."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import requires

from ensue.errors import EnsueError


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into the line that installs what is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        # Any other marker stays, since a package for one platform would fail the whole line on another.
        matches = (re.fullmatch(f'(.*?)(?:; | and )extra == "{extra}"', each) for each in requires("ensue") or ())
        line = " ".join('"' + match[1].replace('"', "'") + '"' for match in matches if match)
        raise EnsueError(
            f"This needs the extra ensue[{extra}], and {error.name} is missing. Run: pip install {line}"
        ) from None
