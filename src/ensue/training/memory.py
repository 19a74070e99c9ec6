"""Refusing a fit that cannot fit in memory, before it starts."""

import os
from contextlib import suppress
from pathlib import Path

from ensue.core.events import Events
from ensue.errors import EnsueError
from ensue.models.settings import Settings

_BASE_BYTES = 400 << 20  # Python and torch
_BYTES_PER_EVENT = 100  # the log, its indexes, and sorting them
_BYTES_PER_WEIGHT = 16  # a weight, Adam's two moments, and a gradient or the best weights so far
_BYTES_PER_ACTIVATION = 60  # for each target in a batch, unit of dim and layer


def available_bytes() -> int | None:
    """The machine's memory, or the container's if that is less."""
    limits = []
    with suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits, default=None)


def needed_bytes(settings: Settings, events: Events) -> int:
    """A lower estimate: the log, one table of item vectors, and a batch. The graph models check their own needs."""
    dim, layers, batch = (getattr(settings, name, 0) for name in ("dim", "layers", "batch_size"))
    activations = _BYTES_PER_ACTIVATION * min(batch, len(events)) * layers
    return _BASE_BYTES + _BYTES_PER_EVENT * len(events) + dim * (_BYTES_PER_WEIGHT * events.n_items + activations)


def check_memory(name: str, settings: Settings, events: Events) -> None:
    needed, available = needed_bytes(settings, events), available_bytes()
    if available and needed > available:
        raise EnsueError(
            f"Fitting {name} to {len(events):,} events and {events.n_items:,} items needs at least "
            f"{needed / 2**30:.1f} GB, and this machine has {available / 2**30:.1f} GB. Keep fewer events with "
            "--where, or lower dim or batch_size with --set."
        )
