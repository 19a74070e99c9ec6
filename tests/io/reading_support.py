"""Small helpers that the tests of reading share."""

import pytest

from ensue.data.clock import SECOND
from ensue.errors import EnsueError
from ensue.io.reading import ReadOptions, read_log

T = 1709632800  # 2024-03-05T10:00:00Z


def artifact(folder, content, name="log.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def rows(log):
    """(user, item, seconds) for each event."""
    return list(zip(log.users.decode(log.user), log.items.decode(log.item), (log.time // SECOND).tolist(), strict=True))


def read(folder, content, **options):
    return read_log(artifact(folder, content), ReadOptions(**options))


def refusal(folder, content, **options):
    with pytest.raises(EnsueError) as caught:
        read(folder, content, **options)
    return str(caught.value)
