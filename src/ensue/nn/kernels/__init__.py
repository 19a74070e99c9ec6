"""Small C kernels, compiled for this processor on first use. Each has a torch form that serves when this fails."""

import ctypes
import hashlib
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

_FOLDER = Path(__file__).parent
_FLAGS = ["-O3", "-march=native", "-fopenmp", "-fno-math-errno", "-fno-trapping-math", "-shared", "-fPIC"]


@cache
def _library() -> ctypes.CDLL | None:
    sources = sorted(_FOLDER.glob("*.[ch]"))
    facts = _FLAGS, sorted(torch.cpu.get_capabilities().items()), [source.read_bytes() for source in sources]
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ensue"
        built = folder / f"kernels-{hashlib.sha256(repr(facts).encode()).hexdigest()[:16]}.so"
        if not built.exists():
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                output, units = Path(scratch) / built.name, [source for source in sources if source.suffix == ".c"]
                command = [os.environ.get("CC", "cc"), *_FLAGS, *map(str, units), "-o", str(output), "-lm"]
                subprocess.run(command, check=True, capture_output=True, timeout=120)
                output.replace(built)
        return ctypes.CDLL(str(built))
    except (OSError, RuntimeError, subprocess.SubprocessError):
        return None


def available(tensor: Tensor) -> bool:
    """Whether the kernels can work on this tensor. ENSUE_KERNELS=0 turns them off."""
    suitable = tensor.is_cpu and tensor.dtype in (torch.float32, torch.bfloat16)
    return suitable and os.environ.get("ENSUE_KERNELS") != "0" and _library() is not None


@cache
def partition_kernel(dtype: torch.dtype) -> str | None:
    """The fused kernel's name for this precision, if it is built and the best here: with AMX, torch's products win."""
    name = {torch.float32: "partition_float32", torch.bfloat16: "partition_bfloat16"}.get(dtype)
    if dtype == torch.bfloat16 and torch.cpu.get_capabilities().get("amx_bf16"):
        return None
    return name if name and getattr(_library(), f"has_{name}")() else None


def call(name: str, *arguments: Tensor | int | None) -> None:
    """Run a kernel on contiguous tensors, int64 values and null pointers. Its first argument is the thread count."""
    values = [
        ctypes.c_void_p(each.data_ptr()) if isinstance(each, Tensor) else None if each is None else ctypes.c_int64(each)
        for each in (torch.get_num_threads(), *arguments)
    ]
    if getattr(_library(), name)(*values):
        raise MemoryError(f"{name} could not allocate its scratch space")
