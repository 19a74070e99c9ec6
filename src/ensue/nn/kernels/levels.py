"""The builds of the kernels, one for each level of processor. setup.py reads this file without importing Ensue."""

import platform
import zlib
from pathlib import Path

FOLDER = Path(__file__).parent
FLAGS = ["-O3", "-g0", "-fno-wrapv", "-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math"]

# What each level needs, best first, as torch.cpu.get_capabilities() names it.
_AVX2 = ["avx2", "fma3"]
_AVX512 = [*_AVX2, "avx512_f", "avx512_bw", "avx512_dq", "avx512_vl"]
_X86 = {"avx512_bf16": [*_AVX512, "avx512_bf16"], "avx512": _AVX512, "avx2": _AVX2}
LEVELS = {**(_X86 if platform.machine().lower() in ("x86_64", "amd64") else {}), "portable": []}


def digest() -> int:
    """Of the C sources. Each build holds it, so that a build of other sources is never called."""
    return zlib.crc32(b"".join(source.read_bytes() for source in sorted(FOLDER.glob("*.[ch]"))))


def flags_of(level: str) -> list[str]:
    """For GCC and clang."""
    needs = ["-m" + need.replace("_", "").replace("fma3", "fma") for need in LEVELS[level]]
    width = ["-mprefer-vector-width=512"] if "avx512_f" in LEVELS[level] else []
    return [*FLAGS, *needs, *width, f"-DSOURCES_DIGEST={digest()}"]
