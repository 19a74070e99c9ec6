"""Several processes under `torchrun`. With one process every function here is trivial."""

import atexit
import gc
import importlib
import logging
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist

from ensue.errors import EnsueError, mention

T = TypeVar("T")
# For pieces of work that need nothing of each other. A job on a cluster sets its own.
MAP: ContextVar[Callable[..., Iterator[Any]]] = ContextVar("map", default=map)


def choose_device(name: str) -> torch.device:
    """'auto' is this process's GPU if there is one that works, and otherwise the CPU."""
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if name in ("auto", "cuda") and torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        if device.index >= torch.cuda.device_count():
            raise EnsueError(
                f"There are more processes than GPUs. Lower --nproc-per-node, or use {mention('--device', 'cpu')}."
            )
    elif name in [f"cuda:{number}" for number in range(torch.cuda.device_count())]:
        device = torch.device(name)
    else:
        raise EnsueError(
            f"The device '{name}' is not available here. "
            f"Use {mention('--device', 'auto')}, cpu, or cuda with a CUDA GPU."
        )
    try:
        torch.ones(1, device=device).sum().item()  # a card is "available" even if torch was built without code for it
    except RuntimeError as error:
        cause = f"Torch cannot run on the GPU ({str(error).splitlines()[0]})"
        if name != "auto":
            raise EnsueError(
                f"{cause}. Install a build of torch for this card, or use {mention('--device', 'cpu')}."
            ) from None
        logging.getLogger("ensue").warning("%s, so Ensue uses the CPU. Install a build of torch for this card.", cause)
        return torch.device("cpu")
    return device


def backend(device: torch.device) -> str:
    """NCCL carries only tensors on GPUs, and the ranker of `auto` always trains on the CPU."""
    return "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"


def join(device: torch.device) -> None:
    """Meet the other processes, if `torchrun` started this one."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ and not dist.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        # Every optimiser imports this module, whose default arguments would hold a group that exists by then for ever.
        importlib.import_module("torch.distributed.nn")
        dist.init_process_group(backend(device))
        atexit.register(_leave)


def _leave() -> None:
    """Free the group, since only that joins its threads.

    A thread that outlives the interpreter aborts the process when it takes the GIL to drop its last tensor.
    """
    gc.collect()  # a DistributedDataParallel in a reference cycle still holds the group
    if dist.is_initialized():
        dist.destroy_process_group()


def count() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if count() > 1 else 0


def gather(value: T) -> list[T]:
    """Every process's value, in order of rank."""
    values = [value] * count()
    if count() > 1:
        dist.all_gather_object(values, value)
    return values


def from_first(value: T) -> T:
    """The first process's value, in every process."""
    values = [value]
    if count() > 1:
        dist.broadcast_object_list(values, src=0)
    return values[0]


def read_by_first(read: Callable[[], T]) -> T:
    """Only the first process calls `read`, and every process gets its result."""
    return cast(T, from_first(None if rank() else read()))


def agreed(value: float) -> float:
    """The largest of the processes' values, so that decisions that read a clock are the same everywhere."""
    if count() == 1:
        return value
    shared = torch.tensor(value, dtype=torch.float64)
    dist.all_reduce(shared, dist.ReduceOp.MAX)
    return shared.item()
