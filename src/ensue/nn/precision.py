"""Which floats torch works in."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch


@contextmanager
def default_modes() -> Iterator[None]:
    """Torch as it starts, whatever the caller has set: float32, with gradients, and without autocast."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            yield
    finally:
        torch.set_default_dtype(dtype)


@cache
def has_native_bfloat16(device: torch.device) -> bool:
    """Native bfloat16 multiplies several times faster than float32; emulated, it is a hundred times slower."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return torch.backends.mkldnn.is_available() and any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


def mixed_precision(device: torch.device, wanted: bool = True) -> torch.autocast:
    # Torch keeps cast weights until the outermost autocast ends, so inside another, no step would see the last one's.
    enabled = wanted and has_native_bfloat16(device)
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled, cache_enabled=False)
