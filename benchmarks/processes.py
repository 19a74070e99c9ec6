"""Running the command line in a process of its own, to measure its time and memory."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Finished:
    output: str
    seconds: float
    peak_gb: float


def ensue(*arguments: object, processes: int = 1) -> Finished:
    launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={processes}"] * (processes > 1)
    command, started = [sys.executable, *launcher, "-m", "ensue", *map(str, arguments)], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"Failed: {' '.join(command)}")
    return Finished(output, time.perf_counter() - started, usage.ru_maxrss / 2**20)
