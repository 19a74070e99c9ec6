"""Two processes on this machine, under torchrun."""

import json
import subprocess
import sys

import pytest

from tests.commands import TINY_NETWORK, chain, ensue, fitted_file, lists, write_csv

T = 1_700_000_000
# Starting torch takes seconds, so one launch runs several commands. Small blocks give each process a share.
COMMANDS = """
import atexit, json, pathlib, sys
from ensue.cli import app
from ensue.ranking import scorer
scorer._BLOCK_ROWS = 2

@atexit.register  # the first to be registered runs last
def name_the_threads_that_are_left():
    print([path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")], file=sys.stderr)

for words in json.loads(sys.argv[1]):
    app(words, standalone_mode=False)
"""


def torchrun(*words):
    """The JSON documents that two processes print."""
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = [*launch, "--nproc-per-node", "2", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and "FutureWarning" not in done.stderr, done.stderr
    assert "pt_gloo" not in done.stderr, "a thread of the group outlived it, and could abort the process"
    return json.loads("[" + done.stdout.replace("}\n{", "},{") + "]")


@pytest.fixture(autouse=True)
def on_loopback(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")


def test_a_fit_writes_one_model_and_prints_one_report(tmp_path):
    log = write_csv(tmp_path / "log.csv", chain())
    (report,) = torchrun("-m", "ensue", "fit", log, *TINY_NETWORK, "--time-limit", 600, "--json")
    assert report["results"][0]["model"] == "auto" and report["results"][0]["metrics"]["hr@10"] > 0.7
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log.csv", "model.ensue"]
    assert lists("model.ensue", "--history", "i3,i4", "-k", 1).column("item") == ["i5"]


def test_two_processes_measure_and_learn_like_one(tmp_path, monkeypatch):
    monkeypatch.setattr("ensue.ranking.scorer._BLOCK_ROWS", 2)
    rows = chain()
    auto_model = fitted_file(write_csv(tmp_path / "log.csv", rows[:440]), *TINY_NETWORK, model="auto", name="blend")
    counts = fitted_file(write_csv(tmp_path / "one.csv", [("first", "known", T)]), model="popular", name="counts")
    seven = [(user, "known" if user == 5 else f"new{user}", T + 1) for user in range(7)]
    commands = [
        ["evaluate", counts, write_csv(tmp_path / "seven.csv", seven)],
        ["evaluate", auto_model, write_csv(tmp_path / "later.csv", rows[440:])],
        ["fit", "log.csv", "--model", "sasrec", "--set", "dim=16", "--set", "epochs=20", "--set", "batch_size=64"],
    ]
    commands = [[*map(str, words), "--json"] for words in commands]
    two = torchrun("--no-python", sys.executable, "-c", COMMANDS, json.dumps(commands))
    one = [ensue(*words).json for words in commands]
    assert two[:2] == one[:2]
    assert two[0]["results"][0]["metrics"]["hr@10"] == 1 / 7
    low, high = one[2]["results"][0]["intervals"]["ndcg@10"]
    assert low < two[2]["results"][0]["metrics"]["ndcg@10"] < high
