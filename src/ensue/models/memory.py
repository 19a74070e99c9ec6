"""Refusing a fit that the machine cannot hold, before it starts."""

import os
from contextlib import suppress
from pathlib import Path

from ensue.errors import EnsueError

BYTES_PER_WEIGHT = 16  # a weight, Adam's two moments, and a gradient or the best weights so far


def available_bytes() -> int | None:
    """The machine's memory, or the container's if that is less."""
    limits = []
    with suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits, default=None)


def require_memory(name: str, needed: float, remedy: str) -> None:
    """Refuse to fit the model `name` if it needs more bytes than there are. `remedy` is a whole sentence."""
    available = available_bytes()
    if available and needed > available:
        raise EnsueError(
            f"Fitting {name} to this log needs about {needed / 2**30:.1f} GB of memory, "
            f"and this machine has {available / 2**30:.1f} GB. {remedy}"
        )
