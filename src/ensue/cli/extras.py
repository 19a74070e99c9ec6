"""Optional dependencies."""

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
        wanted = [line.partition(";")[0].strip() for line in requires("ensue") or () if f'extra == "{extra}"' in line]
        line = " ".join(f'"{requirement}"' for requirement in wanted)
        raise EnsueError(
            f"This needs the extra ensue[{extra}], and {error.name} is missing. Run: pip install {line}"
        ) from None
