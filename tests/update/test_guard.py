import shutil
import stat
from pathlib import Path

import pytest

from ensue import EnsueError, Recommender
from ensue.storage import copies
from ensue.storage.model_file import load
from tests.commands import ensue, fitted_file, refused, write_csv
from tests.update.support import LATER, ROWS, files_with, later_log


def test_usual_events_pass_and_set_the_usual_score(own):
    notes = ensue("update", own, later_log(), "--max-drop", 0.2).err
    assert "on 120 new events, against" in notes and "in the fit's test" in notes and "Check" not in notes
    (first,) = load(own).updates
    notes = ensue("update", own, later_log(steps=[4]), "--max-drop", 0.2).err
    assert f"against {first.ndcg:.4f} at the last update" in notes


def test_the_score_is_that_of_the_old_model(own):
    wanted = ensue("evaluate", own, later_log(stride=2), "--json").json["results"][0]["metrics"]["ndcg@10"]
    ensue("update", own, "later.csv")
    assert load(own).updates[0].ndcg == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"suffix": "-EU"}, "100% of the new events name items that the model did not know"),
        ({"stride": 13}, "a drop of"),
    ],
)
def test_a_broken_export_is_noted_or_refused(own, model, fault, words):
    broken = later_log(**fault)
    output = ensue("update", own, broken, "--max-drop", 0.2, "--keep", 1, status=1)
    assert words in output.err and "Added" not in output.err
    assert own.read_bytes() == model.read_bytes() and copies.kept_models(own) == []
    with pytest.raises(EnsueError, match=words):
        Recommender.load(own).update(broken, max_drop=0.2)
    assert words in ensue("update", own, broken).err


def test_a_few_misses_are_no_drop(own):
    few = write_csv(Path("few.csv"), [("u1", "saw", LATER)])
    assert "can be chance" in ensue("update", own, few, "--max-drop", 0.2).err


def test_a_fit_without_a_test_gives_nothing_to_compare_with(tmp_path):
    model = fitted_file(write_csv(tmp_path / "log.csv", ROWS), "--split", "none", model="popular")
    assert "no earlier score" in ensue("update", model, later_log(), "--max-drop", 0).err
    assert "did not know" in refused("update", model, later_log(suffix="-EU"), "--max-drop", 1)


def test_rollback_goes_back_one_kept_model_at_a_time(own):
    own.chmod(0o640)
    contents = []
    for step in (1, 2, 3):
        contents.append(own.read_bytes())
        ensue("update", own, later_log([step]), "--keep", 2)
    ensue("update", own, "later.csv", "--keep", 2)  # it adds nothing, so it pushes no model out
    latest = own.read_bytes()
    assert {stat.S_IMODE(path.stat().st_mode) for path in copies.kept_models(own)} == {0o640}
    assert "still kept: 1" in ensue("rollback", own).err
    assert (own.read_bytes(), copies.undone_model(own).read_bytes()) == (contents[2], latest)
    Recommender.rollback(own)
    assert "--keep" in refused("rollback", own)
    assert own.read_bytes() == contents[1]
    ensue("update", own, "later.csv", "--keep", 0)
    assert not copies.kept_folder(own).exists()


def test_rollback_mends_a_damaged_model(own, model):
    ensue("update", own, later_log(), "--keep", 1)
    own.write_bytes(b"damaged")
    ensue("rollback", own)
    assert own.read_bytes() == model.read_bytes()


@pytest.mark.parametrize("from_a_backup", [False, True])
def test_rollback_never_brings_back_a_forgotten_person(own, model, log, from_a_backup):
    ensue("update", own, later_log(), "--keep", 1)
    ensue("update", own, "--forget", "u37")
    if from_a_backup:
        shutil.copy(model, copies.kept_models(own)[0])
    ensue("rollback", own)
    ensue("update", own, log)
    assert files_with('"u37"') == [] and len(load(own).dataset.events) == 468
