import csv
import errno
import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from ensue.errors import EnsueError
from ensue.io.atomic import replacing
from ensue.io.reading import read_log
from ensue.io.writing import write_lists

COLUMNS = {
    "query": np.array([0, 1]),
    "user": ["007", None],
    "item": ["=1+1", 'a,"b"\r'],
    "rank": np.array([1, 1]),
    "score": np.array([0.1, -2.0], dtype=np.float32),
    "reasons": ["@home", ""],
    "title": [" =1+1", "Zoë"],
}
EMPTY = {name: values[:0] for name, values in COLUMNS.items()}
ROWS = [
    dict(zip(COLUMNS, row, strict=True))
    for row in ((0, "007", "=1+1", 1, 0.1, "@home", " =1+1"), (1, None, 'a,"b"\r', 1, -2.0, "", "Zoë"))
]


def test_csv_disarms_formulas(tmp_path):
    write_lists([EMPTY, COLUMNS], "csv", tmp_path / "out")
    with (tmp_path / "out").open(encoding="utf-8", newline="") as file:
        assert list(csv.reader(file)) == [
            list(COLUMNS),
            ["0", "007", "'=1+1", "1", "0.1", "'@home", "' =1+1"],
            ["1", "", 'a,"b"\r', "1", "-2.0", "", "Zoë"],
        ]


@pytest.mark.parametrize("copies", [0, 2])
def test_json_and_parquet_hold_the_rows_as_given(tmp_path, capsys, copies):
    chunks = [EMPTY] + [COLUMNS] * copies
    write_lists(chunks, "json", None)
    assert json.loads(capsys.readouterr().out) == ROWS * copies
    write_lists(chunks, "parquet", tmp_path / "it's.parquet")
    table = pq.read_table(tmp_path / "it's.parquet")
    assert (table.column_names, table.to_pylist()) == (list(COLUMNS), ROWS * copies)


def test_formats_that_cannot_be_written():
    for form, words in (("parquet", "--out"), ("xml", "Choose from")):
        with pytest.raises(EnsueError, match=words):
            write_lists([COLUMNS], form, None)


@pytest.mark.parametrize("form", ["csv", "json", "parquet"])
@pytest.mark.parametrize(
    ("fault", "seen"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space"), EnsueError)]
)
def test_a_failure_leaves_the_earlier_file_whole(tmp_path, form, fault, seen):
    def chunks():
        yield COLUMNS
        raise fault

    out = tmp_path / "out"
    out.write_text("earlier")
    with pytest.raises(seen):
        write_lists(chunks(), form, out)
    assert (out.read_text(), list(tmp_path.iterdir())) == ("earlier", [out])


def test_replacing_keeps_permissions_and_links(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch()
    target.chmod(0o640)
    link.symlink_to(target)
    with replacing(link) as temporary:
        temporary.write_text("new")
    assert (target.read_text(), target.stat().st_mode & 0o777, link.is_symlink()) == ("new", 0o640, True)
    for path in (tmp_path, tmp_path / "missing" / "out"):
        with pytest.raises(EnsueError, match="Cannot write"):
            write_lists([COLUMNS], "csv", path)


def test_ids_cannot_run_as_formulas_and_are_read_back(tmp_path):
    risky = ["=cmd|' /C calc'!A0", "@SUM(A1)", "+1+1", "-2+3", "'=already"]
    plain = ["-12", "-Ab_3", "O'Neil", "a=b"]
    ids = risky + plain
    write_lists([{"user": ids, "item": ids[::-1], "time": np.arange(len(ids)) + 10**9}], "csv", tmp_path / "log.csv")
    with (tmp_path / "log.csv").open(newline="") as file:
        assert [row["user"] for row in csv.DictReader(file)] == [f"'{text}" for text in risky] + plain
    log = read_log(tmp_path / "log.csv")
    assert (log.users.decode(log.user), log.items.decode(log.item)) == (ids, ids[::-1])
