"""Where and how a fit runs, as opposed to what defines the model."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from ensue.callback import Callback
from ensue.training import processes


@dataclass(frozen=True)
class Run:
    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    deadline: float = math.inf  # on the monotonic clock
    callback: Callback = field(default_factory=Callback)
    checkpoints: Path | None = None  # a folder, from which an interrupted fit goes on
    loop: Callable[..., Any] | None = None  # takes the arguments of `loop.train`, and runs it on a cluster

    def seconds_left(self) -> float:
        return -processes.agreed(time.monotonic() - self.deadline) if self.deadline < math.inf else math.inf

    def share(self, fraction: float) -> "Run":
        """A run that may use this fraction of the time that is left."""
        return replace(self, deadline=time.monotonic() + fraction * max(self.seconds_left(), 1e-9))
