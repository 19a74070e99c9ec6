"""Checkpoints and time limits."""

import pytest
import torch

from ensue.storage.model_file import load
from ensue.training import checkpoints
from tests.commands import chain, ensue, lists, refused, write_csv


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_csv(tmp_path / "log.csv", chain(users=15))


def epochs_run(*words, stop_after=None):
    """How many epochs a fit trains. With `stop_after`, Ctrl-C comes after so many."""
    count, save = 0, checkpoints.Checkpoint.save

    def counted(self, record):
        nonlocal count
        save(self, record)
        count += 1
        if count == stop_after:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoints, "_WORK_PER_SAVE", 0)
        patch.setattr(checkpoints.Checkpoint, "save", counted)
        output = ensue("fit", *words, status=130 if stop_after else 0)
    assert not stop_after or "--resume" in output.err
    return count


def weights(path):
    return {side: model.state_dict() for side, model in load(path).models.items()}


@pytest.mark.parametrize(
    ("flags", "stop_after"), [(["--model", "sasrec"], 1), (["--model", "caser"], 2), (["--two-sided"], 4)]
)
def test_a_resumed_fit_gives_the_same_weights(log, flags, stop_after):
    command = log, *flags, "--set", "epochs=3", "--set", "dim=8"
    whole = epochs_run(*command, "--out", "whole.ensue")
    epochs_run(*command, stop_after=stop_after)
    assert epochs_run(*command, "--resume") == whole - stop_after
    torch.testing.assert_close(weights("model.ensue"), weights("whole.ensue"), rtol=0, atol=0)
    assert sorted(path.name for path in log.parent.iterdir()) == ["log.csv", "model.ensue", "whole.ensue"]


def test_a_checkpoint_serves_only_the_fit_that_made_it(log):
    command = log, "--model", "sasrec", "--set", "epochs=2", "--set", "dim=8"
    for flags in ([], ["--resume", "--seed", 1]):
        epochs_run(*command, stop_after=1)
        assert epochs_run(*command, *flags) == 3


def test_a_damaged_checkpoint_is_refused_and_a_typo_keeps_it(log):
    command = log, "--model", "sasrec", "--set", "epochs=2"
    epochs_run(*command, stop_after=1)
    refused("fit", "lgo.csv")
    (file,) = log.with_name("model.ensue.checkpoints").iterdir()
    file.write_bytes(file.read_bytes()[:500])
    assert "without --resume" in refused("fit", *command, "--resume")


@pytest.mark.parametrize("flags", [["--model", "sasrec"], ["--model", "caser"], ["--two-sided"]])
def test_the_shortest_time_limit_leaves_a_usable_model(log, flags):
    rows = chain(users=40)
    write_csv(log, [*rows, ("last", "newest", rows[-1][2] + 1)])
    output = ensue("fit", log, *flags, "--set", "epochs=1000000", "--time-limit", 1e-9, "--json")
    assert "in epoch 1" in output.err and "on the newest events" in output.err
    assert output.json["results"][0]["targets"] == 49
    assert "newest" in lists("model.ensue", "--user", "u1", "-k", 99).column("item")


def test_a_limit_that_is_not_reached_changes_nothing(log):
    command = log, "--model", "sasrec", "--set", "epochs=2", "--set", "dim=8"
    ensue("fit", *command, "--out", "free.ensue")
    ensue("fit", *command, "--time-limit", 1e6)
    torch.testing.assert_close(weights("model.ensue"), weights("free.ensue"), rtol=0, atol=0)
