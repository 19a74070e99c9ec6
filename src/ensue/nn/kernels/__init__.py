"""Small C kernels, compiled for this processor on first use. Each has a torch form that serves when this fails."""

import ctypes
import logging
import os
from functools import cache

import torch
from torch import Tensor

from ensue.nn.kernels.build import BuildError, load_library


@cache
def _library() -> ctypes.CDLL | None:
    try:
        return load_library()
    except BuildError as error:
        logging.getLogger("ensue").warning(
            "The compiled kernels are off, because %s. Networks take about twice as long to train without them. "
            "Install GCC or clang, or name one in CC; or set ENSUE_KERNELS=0 to go without this message.",
            error,
        )
        return None


def available(tensor: Tensor) -> bool:
    """Whether the kernels can work on this tensor. ENSUE_KERNELS=0 turns them off."""
    suitable = tensor.is_cpu and tensor.dtype in (torch.float32, torch.bfloat16)
    return suitable and os.environ.get("ENSUE_KERNELS") != "0" and _library() is not None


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


def call(name: str, *arguments: Tensor | int | None) -> None:
    """Run a kernel on contiguous tensors, int64 values and null pointers. Its first argument is the thread count."""
    values = [
        ctypes.c_void_p(each.data_ptr()) if isinstance(each, Tensor) else None if each is None else ctypes.c_int64(each)
        for each in (torch.get_num_threads(), *arguments)
    ]
    if getattr(_library(), name)(*values):
        raise MemoryError(f"{name} could not allocate its scratch space")
