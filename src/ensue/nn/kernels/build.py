"""Compiling the kernels, and keeping the result in the user's cache."""

import ctypes
import hashlib
import logging
import os
import platform
import shlex
import subprocess
import sys
from contextlib import suppress
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

SOURCES = sorted(Path(__file__).parent.glob("*.[ch]"))
FLAGS = ["-O3", "-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math", "-shared", "-fPIC"]
TIME_LIMIT = 120  # seconds

_logger = logging.getLogger("ensue")


class BuildError(Exception):
    """Why there are no kernels, as a clause."""


def _compiler() -> list[str]:
    try:
        return shlex.split(os.environ.get("CC", "")) or ["cc"]
    except ValueError:
        raise BuildError("CC has an unmatched quotation mark") from None


def flag_choices() -> list[list[str]]:
    """Flags to try, from the fastest to those that any GCC or clang accepts."""
    threads = ["-fopenmp"]
    if sys.platform == "darwin":
        # Apple's compiler comes without an OpenMP library, and loading a second one beside torch's stops the process.
        folder = Path(torch.__file__).parent / "lib"
        threads = ["-Xpreprocessor", "-fopenmp", f"-L{folder}", "-lomp", f"-Wl,-rpath,{folder}"]
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    native = ["-march=native", "-mprefer-vector-width=512"] if is_x86 else ["-mcpu=native"]
    return [[*tuning, *threading] for threading, tuning in product([threads, ["-fopenmp-simd"]], [native, []])]


def compile_to(output: Path, compiler: list[str], flags: list[str]) -> None:
    units = [str(source) for source in SOURCES if source.suffix == ".c"]
    command = [*compiler, *FLAGS, *units, *flags, "-o", str(output), "-lm"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=TIME_LIMIT)
    except FileNotFoundError:
        raise BuildError(f"the C compiler '{compiler[0]}' was not found") from None
    if done.returncode or not output.exists():
        errors = [line for line in done.stderr.splitlines() if "error" in line] or ["it gave no library"]
        raise BuildError(f"'{shlex.join(compiler)}' could not build them ({errors[0].strip()})")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ensue"


def _loaded(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    if not library.threads_are_distinct():
        raise OSError("its OpenMP library clashes with torch's")
    return library


def _from_cache(stem: str) -> ctypes.CDLL | None:
    """A file's name ends in the digest of its content, because loading a damaged library can crash the process."""
    with suppress(OSError, RuntimeError):  # RuntimeError: there is no home folder
        for path in _cache_folder().glob(f"{stem}-*.so"):
            with suppress(OSError):
                if path.stem == f"{stem}-{_digest(path.read_bytes())}":
                    return _loaded(path)
                path.unlink()
    return None


def _kept(built: Path, stem: str) -> ctypes.CDLL:
    """The library, loaded from a new copy in the cache or, failing that, from where it was built."""
    content = built.read_bytes()
    try:
        folder = _cache_folder()
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder) as scratch:
            copy = Path(scratch) / built.name
            copy.write_bytes(content)
            cached = copy.replace(folder / f"{stem}-{_digest(content)}.so")
        return _loaded(cached)
    except (OSError, RuntimeError) as error:
        library = _loaded(built)
        _logger.warning(
            "The compiled kernels cannot be kept (%s), so each run takes some seconds to build them again. "
            "Set XDG_CACHE_HOME to a folder that may be written to.",
            error,
        )
        return library


def _built(compiler: list[str], stem: str) -> ctypes.CDLL:
    failure = BuildError()
    with TemporaryDirectory(prefix="ensue-", ignore_cleanup_errors=True) as scratch:
        for attempt, flags in enumerate(flag_choices()):
            output = Path(scratch) / f"kernels{attempt}.so"
            try:
                compile_to(output, compiler, flags)
                return _kept(output, stem)
            except BuildError as error:
                failure = error
            except OSError as error:
                failure = BuildError(f"they could not be built and loaded ({error})")
    raise failure


def load_library() -> ctypes.CDLL:
    """The kernels for this processor and compiler, built unless the cache has a sound copy. Raises BuildError."""
    compiler = _compiler()
    try:
        processor = sorted(torch.cpu.get_capabilities().items())
        facts = compiler, FLAGS, flag_choices(), processor, [source.read_bytes() for source in SOURCES]
        stem = f"kernels-{_digest(repr(facts).encode())}"
        return _from_cache(stem) or _built(compiler, stem)
    except subprocess.TimeoutExpired:
        raise BuildError(f"'{shlex.join(compiler)}' took more than {TIME_LIMIT} seconds") from None
    except OSError as error:
        raise BuildError(f"they could not be built ({error})") from None
