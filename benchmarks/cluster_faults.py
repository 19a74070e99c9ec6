"""A plug-in with which one worker kills itself in each stage of a job, after its work and before it can report."""

import os
import signal
from contextlib import suppress
from functools import wraps
from itertools import count
from pathlib import Path

import ray

from ensue.distributed import lists, partitioned, reading
from ensue.models import Model
from ensue.training.checkpoints import Checkpoint


class Faults(Model):
    """A plug-in has to add a model."""

    name = "faults"


def die_once(stage: str, owner: object, name: str, after_calls: int = 1) -> None:
    work = getattr(owner, name)
    calls = count(1)

    @wraps(work)
    def dying(*arguments: object) -> object:
        result = work(*arguments)
        if next(calls) >= after_calls:
            with suppress(FileExistsError):
                Path(os.environ["FAULT_MARKS"], stage).touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(owner, name, dying)


if ray.is_initialized():  # the command loads its plug-ins before it joins Ray
    die_once("reading", reading, "_read_file")
    die_once("partitioning", partitioned, "_store")
    die_once("training", Checkpoint, "save", after_calls=2)
    die_once("writing", lists, "_write_part")
