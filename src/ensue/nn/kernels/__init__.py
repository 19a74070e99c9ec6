"""Small C kernels, which setup.py builds. Each has a plain form, in torch or numpy, that serves without them."""

import ctypes
import logging
import os
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ensue.nn.kernels import levels


def runnable_levels() -> list[str]:
    """Those that this processor has the instructions for, best first."""
    capabilities = torch.cpu.get_capabilities()
    return [level for level, needs in levels.LEVELS.items() if all(map(capabilities.get, needs))]


def load(path: os.PathLike[str]) -> ctypes.CDLL:
    """Raises OSError, with a clause that says why this build cannot serve."""
    library = ctypes.CDLL(os.fspath(path))
    if ctypes.c_uint32.in_dll(library, "sources_digest").value != levels.digest():
        raise OSError("their C sources have changed since they were built")
    if not library.threads_are_distinct():
        raise OSError("their OpenMP library clashes with torch's")
    return library


@cache
def _library() -> ctypes.CDLL | None:
    builds = [path for level in runnable_levels() for path in levels.FOLDER.glob(f"{level}.*so")]
    try:
        if not builds:
            raise OSError("they were not built when Ensue was installed")
        return load(builds[0])
    except OSError as error:
        logging.getLogger("ensue").warning(
            "The compiled kernels are off, because %s. Training and requests are several times slower without them. "
            "Install Ensue again where GCC or clang is at hand; or set ENSUE_KERNELS=0 to go without this message.",
            error,
        )
        return None


def enabled() -> bool:
    """Whether there are kernels. ENSUE_KERNELS=0 turns them off."""
    return os.environ.get("ENSUE_KERNELS") != "0" and _library() is not None


def available(tensor: Tensor) -> bool:
    """Whether the kernels can work on this tensor."""
    return tensor.is_cpu and tensor.dtype in (torch.float32, torch.bfloat16) and enabled()


def _has(part: str) -> bool:
    return bool(getattr(_library(), f"has_{part}")())


def partition_kernel(dtype: torch.dtype) -> str | None:
    """The fused kernel's name for this precision, if it is built and the best here.

    Torch's own products win where the processor has AMX, and where they have several threads and the kernel has one.
    """
    name = {torch.float32: "partition_float32", torch.bfloat16: "partition_bfloat16"}.get(dtype)
    if dtype == torch.bfloat16 and torch.cpu.get_capabilities().get("amx_bf16"):
        return None
    if torch.get_num_threads() > 1 and not _has("threads"):
        return None
    return name if name and _has(name) else None


def call(name: str, *arguments: Tensor | np.ndarray | int | None) -> None:
    """Run a kernel on contiguous tensors or arrays, int64 values and null pointers, with the thread count first."""
    values = [
        each.ctypes.data if isinstance(each, np.ndarray) else each.data_ptr() if isinstance(each, Tensor) else each or 0
        for each in arguments
    ]
    if _kernel(_library(), name, len(values))(torch.get_num_threads(), *values):
        raise MemoryError(f"{name} could not allocate its scratch space")


@cache
def _kernel(library: ctypes.CDLL, name: str, arguments: int) -> Any:
    kernel = library[name]
    kernel.argtypes = [ctypes.c_int64] * (1 + arguments)
    return kernel
