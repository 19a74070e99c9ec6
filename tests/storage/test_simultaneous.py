"""The benchmark of races and kills, in small."""

from benchmarks import safe_files


def test_updates_at_one_instant_take_turns(tmp_path):
    assert dict(safe_files.race(tmp_path, 3)) == {"failed commands": 0, "lost additions": 0, "lost erasures": 0}


def test_a_killed_save_loses_nothing_and_leaves_no_copy(tmp_path):
    counts = safe_files.kill(tmp_path, 3)
    assert counts.pop("kills that left scratch files") > 0
    assert set(counts.values()) == {0}, counts
