"""The state of a training run between two epochs."""

import hashlib
import io
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ensue.data.events import Events
from ensue.errors import EnsueError
from ensue.io.atomic import replacing
from ensue.models.base import Learner
from ensue.training import processes
from ensue.training.run import Run

_WORK_PER_SAVE = 20  # checkpoints take at most a twentieth of the time
_WEIGHTS_HASHED = 4096  # of each tensor


@dataclass
class Record:
    """How training went."""

    epochs: int = 0
    targets: int = 0  # real training targets, over all epochs and processes
    seconds: float = 0.0  # in training steps, without validation
    best_score: float = float("-inf")
    best_epoch: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)  # kept only while a later epoch is worse or to come
    stale: int = 0
    finished: bool = False
    out_of_time: bool = False


class Checkpoint:
    """One file for each training run of a fit, named by a hash of all that decides its course."""

    def __init__(self, model: Learner, optimizers: list[torch.optim.Optimizer], events: Events, run: Run) -> None:
        self._model, self._optimizers, self._next_save = model, optimizers, 0.0
        self._path: Path | None = None
        if run.checkpoints:
            facts = model.name, model.settings.model_dump_json(), model.task, run.seed, processes.count()
            digest = hashlib.sha256(repr(facts).encode())
            for column in (events.user, events.item, events.time):
                digest.update(column.data)
            for weight in model.parameters():  # a run that goes on from another one depends on where that ended
                digest.update(weight.detach().flatten()[:_WEIGHTS_HASHED].cpu().numpy().tobytes())
            self._path = run.checkpoints / f"{model.name}-{digest.hexdigest()[:16]}.pt"

    def restore(self) -> Record:
        if self._path is None:
            return Record()
        # Only the first process writes checkpoints, and the others may be on machines that cannot see them.
        content = processes.from_first(
            self._path.read_bytes() if not processes.rank() and self._path.exists() else None
        )
        if content is None:
            return Record()
        try:
            state = torch.load(io.BytesIO(content), map_location=self._model.device, weights_only=True)
            self._model.load_weights(state["weights"])
            for optimizer, artifact in zip(self._optimizers, state["optimizers"], strict=False):
                optimizer.load_state_dict(artifact)
            return Record(**state["record"])
        except Exception as error:
            raise EnsueError(f"The checkpoint {self._path} is damaged. Fit again without --resume.") from error

    def save(self, record: Record) -> None:
        started = time.monotonic()
        if self._path is None or processes.rank() > 0 or (started < self._next_save and not record.finished):
            return
        state: dict[str, Any] = {
            "weights": self._model.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers if not record.finished],
            "record": vars(record),
        }
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self._path) as temporary, temporary.open("wb") as file:
            try:
                torch.save(state, file)
            except RuntimeError as error:  # how torch reports a failed write
                raise OSError("the write failed") from error
        self._next_save = started + _WORK_PER_SAVE * (time.monotonic() - started)
