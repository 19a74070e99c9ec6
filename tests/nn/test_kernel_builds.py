"""The kernels build and give right answers with clang, without OpenMP and on ARM, and their cache heals itself."""

import platform
import shutil
import struct
import subprocess
from functools import cache
from pathlib import Path

import pytest
import torch
from scipy import sparse

from ensue.nn import kernels
from ensue.nn.bags import sparse_bags
from ensue.nn.kernels import build
from tests.nn import test_kernels as checks

ARM_COMPILER = "aarch64-linux-gnu-gcc"


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {' and '.join(programs)}")


@pytest.fixture(autouse=True)
def fresh(monkeypatch, tmp_path):
    """An empty cache, and no library loaded yet."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("ENSUE_KERNELS", raising=False)
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(kernels, "_library", cache(kernels._library.__wrapped__))


@pytest.fixture
def two_threads():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


@pytest.fixture
def small_library(monkeypatch):
    """Tests of the cache need not wait for the large kernels."""
    monkeypatch.setattr(build, "SOURCES", [source for source in build.SOURCES if source.name == "threads.c"])


def check_sparse_bags():
    table = sparse.random_array((9, 30), density=0.3, format="csr", rng=0)
    bags = sparse.random_array((12, 9), density=0.4, format="csr", rng=1)
    sums = sparse_bags(table, bags.indptr, bags.indices, bags.data)
    assert sums.numpy() == pytest.approx((bags @ table).toarray(), abs=1e-5)


def memory_of(tensor):
    """The bytes from its first element to its last, with any gaps between rows."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.detach().as_strided([span if tensor.numel() else 0], [1]).view(torch.uint8).numpy()


def check_every_kernel():
    assert kernels.available(torch.zeros(1))
    torch.manual_seed(0)
    checks.test_attention(None, True, 3, 5, torch.float32)
    checks.test_attention(None, True, 1, 48, torch.bfloat16)
    checks.test_log_partition(None, 37, 8, True, 0)
    checks.test_log_partition(None, 70, 32, False, 0)
    checks.test_a_coarse_table_gives_the_exact_top(60_000, 0.9)
    checks.check_best_columns(5003, 11)
    checks.test_compiled_last_states_are_those_of_the_layers(2, 32, 48, True)
    checks.test_panel_bags_are_products_with_the_table()
    check_sparse_bags()


@needs("clang")
def test_clang(monkeypatch, two_threads):
    monkeypatch.setenv("CC", "clang")
    check_every_kernel()


@needs("clang")
def test_a_compiler_without_openmp(monkeypatch, tmp_path, two_threads, caplog):
    script = tmp_path / "apple cc"
    script.write_text('#!/bin/sh\nfor word; do [ "$word" = -fopenmp ] && exit 1; done\nexec clang "$@"\n')
    script.chmod(0o755)
    monkeypatch.setenv("CC", f"'{script}'")
    check_every_kernel()
    assert not kernels._library().has_threads()
    assert kernels.partition_kernel(torch.float32) is None
    assert not caplog.records


@needs(ARM_COMPILER, "qemu-aarch64")
def test_arm(monkeypatch, tmp_path):
    library, driver, called = tmp_path / "kernels.so", tmp_path / "driver", set()
    build.compile_to(library, [ARM_COMPILER], ["-fopenmp"])
    subprocess.run([ARM_COMPILER, Path(__file__).with_name("driver.c"), "-o", driver, "-ldl"], check=True)

    def emulated(name, *arguments):
        called.add(name)
        message, buffers = b"", []
        for each in (torch.get_num_threads(), *arguments):
            if isinstance(each, torch.Tensor):
                buffers.append(memory_of(each))
                message += struct.pack("<qq", len(buffers[-1]), 0) + buffers[-1].tobytes()
            else:
                message += struct.pack("<qq", -1, each or 0)
        command = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", driver, library, name]
        reply = memoryview(subprocess.run(command, input=message, stdout=subprocess.PIPE, check=True).stdout)
        for buffer in buffers:
            buffer[:], reply = reply[: len(buffer)], reply[len(buffer) :]

    monkeypatch.setattr(kernels, "_library", lambda: library)
    monkeypatch.setattr(kernels, "partition_kernel", {torch.float32: "partition_float32"}.get)
    monkeypatch.setattr(kernels, "call", emulated)
    check_every_kernel()
    assert called >= {"attention", "softmax_rows", "partition_float32", "coarse_scores", "sparse_bags"}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 compiler")
@pytest.mark.parametrize("compiler", [pytest.param(name, marks=needs(name)) for name in ("gcc", "clang")])
def test_the_code_for_the_widest_processors_compiles(compiler):
    units = [source for source in build.SOURCES if source.suffix == ".c"]
    done = subprocess.run([compiler, "-march=cooperlake", "-fsyntax-only", *units], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@needs("cc")
def test_a_compiler_with_arguments(monkeypatch, small_library):
    monkeypatch.setenv("CC", "cc -pthread")
    assert kernels.available(torch.zeros(1))


@needs("cc")
@pytest.mark.parametrize("kept_bytes", [0, 5000])
def test_a_damaged_file_is_rebuilt_and_a_sound_one_is_reused(monkeypatch, tmp_path, small_library, kept_bytes):
    build.load_library()
    (cached,) = (tmp_path / "cache" / "ensue").iterdir()
    start = cached.read_bytes()[:kept_bytes]
    cached.unlink()  # this process has it mapped
    cached.write_bytes(start)
    build.load_library()
    (rebuilt,) = cached.parent.iterdir()
    assert rebuilt.stat().st_size > kept_bytes
    monkeypatch.setenv("PATH", "")
    assert build.load_library().threads_are_distinct()


@needs("cc")
def test_an_unwritable_cache_costs_only_a_build(tmp_path, small_library, caplog):
    (tmp_path / "cache").write_text("a file, which stops even root")
    assert kernels.available(torch.zeros(1))
    (message,) = caplog.messages
    assert "XDG_CACHE_HOME" in message


@pytest.mark.parametrize(
    ("compiler", "cause"),
    [("no-compiler", "'no-compiler' was not found"), ("false", "'false' could not build"), ("'cc", "quotation mark")],
)
def test_it_says_once_why_they_are_off(monkeypatch, caplog, compiler, cause):
    monkeypatch.setenv("CC", compiler)
    assert not kernels.available(torch.zeros(1))
    assert not kernels.available(torch.zeros(1))
    (message,) = caplog.messages
    assert cause in message and "as long to train" in message


def test_turning_them_off_is_silent(monkeypatch, caplog):
    monkeypatch.setenv("CC", "no-compiler")
    monkeypatch.setenv("ENSUE_KERNELS", "0")
    assert not kernels.available(torch.zeros(1))
    assert not caplog.records
