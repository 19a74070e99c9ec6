"""The memory that any model needs. A model that needs more checks that in its own `sized`."""

from ensue.data.events import Events
from ensue.models.memory import BYTES_PER_WEIGHT, require_memory
from ensue.models.settings import Settings

_BASE_BYTES = 400 << 20  # Python and torch
_BYTES_PER_EVENT = 100  # the log, its indexes, and sorting them
_BYTES_PER_ACTIVATION = 60  # for each target in a batch, unit of dim and layer


def needed_bytes(settings: Settings, events: Events) -> int:
    """A lower estimate: the log, one table of item vectors, and a batch."""
    dim, layers, batch_size = (getattr(settings, name, 0) for name in ("dim", "layers", "batch_size"))
    table = BYTES_PER_WEIGHT * events.n_items * dim
    activations = _BYTES_PER_ACTIVATION * min(batch_size, len(events)) * layers * dim
    return _BASE_BYTES + _BYTES_PER_EVENT * len(events.some_users()) + table + activations


def check_memory(name: str, settings: Settings, events: Events) -> None:
    remedy = "Fit on fewer events, or lower the setting dim or batch_size."
    require_memory(name, needed_bytes(settings, events), remedy)
