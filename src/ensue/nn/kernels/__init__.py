"""Small C kernels, which setup.py builds. Each has a plain form, in torch or numpy, that serves without them."""

import ctypes
import logging
import os
import re
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ensue.nn.kernels import levels

_KINDS = {"float": "f", "double": "d", "i64": "q", "int32_t": "i", "int16_t": "h", "int8_t": "b", "uint8_t": "b"}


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
    """Run a kernel on contiguous tensors, arrays, integers and null pointers, with the thread count first.

    An array that the kernel only reads is converted if it is not of the type that the kernel's C source declares.
    """
    caller, kernel, kinds = _kernel(_library(), name, len(arguments))
    result = caller(kernel, kinds, torch.get_num_threads(), arguments)
    if result < 0:
        result = caller(kernel, kinds, torch.get_num_threads(), converted(name, arguments))
    if result < 0:
        raise TypeError(f"{name} cannot write to an array of that type or layout")
    if result:
        raise MemoryError(f"{name} could not allocate its scratch space")


def converted(name: str, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(
        np.ascontiguousarray(each, kind) if isinstance(each, np.ndarray) and is_read and kind not in "n*F" else each
        for each, (kind, is_read) in zip(arguments, _parameters(name), strict=True)
    )


@cache
def _kernel(library: ctypes.CDLL, name: str, arguments: int) -> tuple[Any, int | None, bytes]:
    kinds = "".join(kind for kind, _ in _parameters(name))
    if arguments != len(kinds):
        raise TypeError(f"{name} takes {len(kinds)} arguments")
    prototype = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int64, ctypes.py_object)
    return prototype(("call_kernel", library)), ctypes.cast(library[name], ctypes.c_void_p).value, kinds.encode()


@cache
def _parameters(name: str) -> list[tuple[str, bool]]:
    """From the kernel's C source: each parameter's kind, as call.c spells them, and whether it is only read."""
    sources = "".join(source.read_text() for source in levels.FOLDER.glob("*.c"))
    (declared,) = re.findall(rf"^int {name}\(i64 threads,([^)]*)\) \{{", sources, re.MULTILINE)
    parameters = []
    for const, type_name, pointer, stride in re.findall(r"(const )?(\w+) (\*?)[\w ]+(?=(,\s+i64 stride)?)", declared):
        kind = "F" if stride else _KINDS.get(type_name, "*") if pointer else "n"
        parameters.append((kind, bool(const)))
    return parameters
