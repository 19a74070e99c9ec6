"""Installing builds the kernels if it can, and they give right answers at every level, with clang and on ARM."""

import os
import shutil
import struct
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import sparse

from ensue.nn import kernels
from ensue.nn.bags import Bags, sparse_bags
from ensue.nn.kernels import levels
from tests.nn import test_kernels as checks
from tests.pages import ROOT

ARM_COMPILER = "aarch64-linux-gnu-gcc"


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {' and '.join(programs)}")


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    """No library is loaded yet."""
    monkeypatch.delenv("ENSUE_KERNELS", raising=False)
    monkeypatch.setattr(kernels, "_library", cache(kernels._library.__wrapped__))


@pytest.fixture
def two_threads():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


@pytest.fixture
def install(monkeypatch, tmp_path):
    """Builds a copy of the project that has only the smallest source, and makes it the one that Ensue loads."""
    folder = tmp_path / "src/ensue/nn/kernels"
    folder.mkdir(parents=True)
    shutil.copy(ROOT / "setup.py", tmp_path)
    for name in ("levels.py", "common.h", "threads.c"):
        shutil.copy(levels.FOLDER / name, folder)
    monkeypatch.setattr(levels, "FOLDER", folder)

    def build(compiler):
        command = [sys.executable, "setup.py", "build_ext", "--build-lib", "src"]
        subprocess.run(command, cwd=tmp_path, env=os.environ | {"CC": str(compiler)}, check=True, capture_output=True)
        return folder

    return build


def compile_to(library, compiler, level, *flags):
    units = levels.FOLDER.glob("*.c")
    subprocess.run(
        [compiler, *levels.flags_of(level), *flags, "-shared", "-fPIC", *units, "-o", library, "-lm"], check=True
    )


def check_sparse_bags():
    table = sparse.random_array((9, 30), density=0.3, format="csr", rng=0)
    bags = sparse.random_array((12, 9), density=0.4, format="csr", rng=1)
    sums = sparse_bags(table, Bags(bags.indptr, bags.indices, bags.data[:, None]))
    assert sums[0] == pytest.approx((bags @ table).toarray(), abs=1e-5)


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


@pytest.mark.parametrize("level", kernels.runnable_levels())
def test_each_installed_level(monkeypatch, two_threads, level):
    built = list(levels.FOLDER.glob(f"{level}.*so"))
    if not built:
        pytest.skip("not built")
    library = kernels.load(built[0])
    monkeypatch.setattr(kernels, "_library", lambda: library)
    check_every_kernel()


@needs("clang")
@pytest.mark.parametrize("threads", ["-fopenmp", "-fopenmp-simd"])
def test_clang(monkeypatch, tmp_path, two_threads, threads):
    compile_to(tmp_path / "kernels.so", "clang", kernels.runnable_levels()[0], threads)
    library = kernels.load(tmp_path / "kernels.so")
    monkeypatch.setattr(kernels, "_library", lambda: library)
    check_every_kernel()


@needs(ARM_COMPILER, "qemu-aarch64")
def test_arm(monkeypatch, tmp_path):
    library, driver, called = tmp_path / "kernels.so", tmp_path / "driver", set()
    compile_to(library, ARM_COMPILER, "portable", "-fopenmp")
    subprocess.run([ARM_COMPILER, Path(__file__).with_name("driver.c"), "-o", driver, "-ldl"], check=True)

    def emulated(name, *arguments):
        called.add(name)
        message, buffers = b"", []
        for each in (torch.get_num_threads(), *kernels.converted(name, arguments)):
            if isinstance(each, torch.Tensor | np.ndarray):
                buffers.append(memory_of(torch.as_tensor(each)))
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


@pytest.mark.parametrize("compiler", [pytest.param(name, marks=needs(name)) for name in ("gcc", "clang")])
def test_the_code_for_the_widest_processors_compiles(compiler):
    command = [compiler, *levels.flags_of(next(iter(levels.LEVELS))), "-fsyntax-only", *levels.FOLDER.glob("*.c")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@needs("gcc")
def test_a_processor_gets_the_best_level_that_it_can_run(monkeypatch, install):
    assert {path.name.partition(".")[0] for path in install("gcc").glob("*.so")} == set(levels.LEVELS)
    for level in kernels.runnable_levels():
        capabilities = dict.fromkeys(levels.LEVELS[level], True)
        monkeypatch.setattr(torch.cpu, "get_capabilities", capabilities.copy)
        assert Path(kernels._library.__wrapped__()._name).name.startswith(f"{level}.")


@needs("gcc")
def test_a_compiler_without_openmp(tmp_path, install, two_threads, caplog):
    script = tmp_path / "plain-cc"
    script.write_text('#!/bin/sh\nfor word; do [ "$word" = -fopenmp ] && exit 1; done\nexec gcc "$@"\n')
    script.chmod(0o755)
    install(script)
    assert not kernels._library().has_threads()
    assert kernels.partition_kernel(torch.float32) is None
    assert not caplog.records


@pytest.mark.parametrize("compiler", ["no-compiler", "false"])
def test_it_installs_without_a_compiler_and_says_so_once(install, caplog, compiler):
    install(compiler)
    assert not kernels.enabled()
    assert not kernels.enabled()
    (message,) = caplog.messages
    assert "not built when Ensue was installed" in message


@needs("gcc")
def test_a_build_of_other_sources_is_not_used(install, caplog):
    with (install("gcc") / "common.h").open("a") as source:
        source.write("\n")
    assert not kernels.enabled()
    assert "sources have changed" in caplog.text


def test_turning_them_off_is_silent(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(levels, "FOLDER", tmp_path)
    monkeypatch.setenv("ENSUE_KERNELS", "0")
    assert not kernels.enabled()
    assert not caplog.records
