"""Exports as other programs make them: archives, workbooks, Spark folders, nested fields and odd types."""

import bz2
import gzip
import io
import json
import lzma
import uuid
import zipfile
from datetime import datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ensue import limits
from ensue.errors import EnsueError
from ensue.io import database
from ensue.io.reading import ReadOptions, read_log, text
from ensue.io.reading.logs import read_with_notes
from ensue.io.reading.unpacking import zstd
from tests.io.reading_support import T, artifact, read, refusal, rows

EVENTS = [("José", "007", T), ("u2", "b", T + 60)]
HEADER = "user,item,time\n"
CLEAN = HEADER + "".join(f"{user},{item},{time}\n" for user, item, time in EVENTS)


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def notes(folder, content, **options):
    return " ".join(read_with_notes(artifact(folder, content), ReadOptions(**options)).notes)


PACKERS = {
    "zstd": zstd.compress,
    "bzip2": lambda content: bz2.compress(content, 1),
    "xz": lzma.compress,
    "zip": lambda content: zipped({"data/log": content, "__MACOSX/data/._log": "x", "README.txt": "Hello"}),
    "gzip in zip": lambda content: zipped({"log.gz": gzip.compress(content)}),
}


@pytest.mark.parametrize("packer", PACKERS)
def test_a_packed_file_is_read_whole_or_refused(tmp_path, packer):
    packed = PACKERS[packer](CLEAN.encode())
    assert rows(read(tmp_path, packed)) == EVENTS
    assert "cut short" in refusal(tmp_path, packed[:-30])


def test_a_zip_may_hold_parquet_but_only_one_table(tmp_path):
    parquet = pd.DataFrame(EVENTS, columns=["user", "item", "time"]).to_parquet()
    assert rows(read(tmp_path, zipped({"log.parquet": parquet}))) == EVENTS
    assert "2 tables ('a.csv', 'b.csv')" in refusal(tmp_path, zipped({"a.csv": CLEAN, "b.csv": CLEAN}))


def test_a_workbook_gives_its_first_sheet_and_names_the_others(tmp_path):
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    moment = datetime(2024, 3, 5, 10)
    for row in (["Sales"], [], ["Customer", "SKU", "Date"], [17850, "007", moment], ["u", 85123, moment.date()]):
        workbook.active.append(row)
    workbook.create_sheet("Returns").append(["more"])
    workbook.save(file)
    assert rows(read(tmp_path, file.getvalue())) == [("17850", "007", T), ("u", "85123", T - 36_000)]
    assert "To read 'Returns'" in notes(tmp_path, file.getvalue())


def test_another_encoding_is_noted_with_a_sample(tmp_path):
    content = CLEAN.encode() + b"u\xa3,a,1\n"
    note = notes(tmp_path, content)
    assert all(words in note for words in ("Windows-1252", "line 4 has the byte 0xa3", "u£", "--encoding"))
    assert read(tmp_path, content).users.texts == ["José", "u2", "u£"]
    assert "line 4 has the byte 0xa3" in refusal(tmp_path, content, encoding="utf-8")
    assert notes(tmp_path, CLEAN) == notes(tmp_path, CLEAN.encode("utf-16")) == ""
    assert read(tmp_path, f"{HEADER}太郎,a,1\n".encode("shift_jis"), encoding="sjis").users.texts == ["太郎"]
    assert "--encoding cannot be" in refusal(tmp_path, CLEAN, encoding="klingon")


def songs(separator, opening, closing):
    titles = {opening: '"Open ended', closing: 'Remix 12"'}
    return "".join(separator.join([f"u{n}", titles.get(n, "Song"), str(T + n)]) + "\n" for n in range(300))


@pytest.mark.parametrize(("opening", "closing"), [(0, 1), (3, 250), (280, 299), (290, None)])
def test_stray_quotation_marks_lose_no_row(tmp_path, opening, closing):
    log = read(tmp_path, songs("\t", opening, closing))
    assert (len(log), log.items.texts[0]) == (300, '"Open ended')
    assert "quotation mark" in refusal(tmp_path, HEADER + songs(",", opening, closing))


def test_prose_over_several_lines_is_one_cell(tmp_path):
    review = '"Good\nnice, fine, 5 stars, yes\nso, so, so, so"'
    assert len(read(tmp_path, f"user,item,time,review\nu,a,{T},{review}\nv,b,{T},Fine\n")) == 2


def test_a_quotation_mark_may_be_escaped_by_a_backslash(tmp_path):
    log = read(tmp_path, f'{HEADER}u,"Pan 12\\" steel",{T}\nv,"a, \\"b\\"",{T}\n\\N,c,{T}\n')
    assert (log.items.texts, log.skipped) == (['Pan 12" steel', 'a, "b"'], {"blank user": 1})


@pytest.mark.parametrize("form", ["csv", "headless", "jsonl", "parquet"])
def test_spark_folders(tmp_path, form):
    for event, frame in pd.DataFrame(EVENTS, ["buy", "page%20view"], ["user", "item", "time"]).groupby(level=0):
        folder = tmp_path / f"event={event}"
        folder.mkdir()
        content = {
            "csv": frame.to_csv(index=False),
            "headless": frame.to_csv(index=False, header=False),
            "jsonl": frame.to_json(orient="records", lines=True),
            "parquet": frame.to_parquet(index=False),
        }[form]
        for name, each in {
            "part-0": "",
            "part-1": content,
            "_SUCCESS": "",
            "_committed_1": "{}",
            ".a.crc": "x",
        }.items():
            artifact(folder, each, name)
    for source in (tmp_path, tmp_path / "*", tmp_path / "*" / "*", sorted(tmp_path.glob("*/*"))):
        log = read_log(source, ReadOptions(type="event"))
        assert (rows(log), log.types) == (EVENTS, ("buy", "page view"))
    assert rows(read_log(tmp_path, ReadOptions(where="event = 'buy'"))) == EVENTS[:1]


def test_a_folders_date_does_not_outrank_the_files_own_time(tmp_path):
    (tmp_path / "date=2024-03-05").mkdir()
    artifact(tmp_path / "date=2024-03-05", CLEAN.replace("time", "created_at"))
    assert rows(read_log(tmp_path)) == EVENTS


def test_a_delta_tables_files_are_not_read_as_plain_parquet(tmp_path):
    (tmp_path / "_delta_log").mkdir()
    for name in ("a.parquet", "b.parquet"):
        pd.DataFrame(EVENTS, columns=["user", "item", "time"]).to_parquet(tmp_path / name)
    with pytest.raises(EnsueError, match="Cannot read the Delta table"):
        read_log(tmp_path)
    for source in (tmp_path / "*.parquet", sorted(tmp_path.glob("*.parquet"))):
        with pytest.raises(EnsueError, match=r"Delta Lake.*Name just that folder"):
            read_log(source)


def test_nested_fields_by_their_path(tmp_path):
    records = [
        {"user": user, "time": time, "more": {"item": {"id": item}, "n": time - T}} for user, item, time in EVENTS
    ]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "log.parquet")
    lines = artifact(tmp_path, "\n".join(map(json.dumps, records)))
    for source in (lines, tmp_path / "log.parquet", pd.DataFrame(records), pl.DataFrame(records)):
        assert rows(read_log(source, ReadOptions(item="more.item.id"))) == EVENTS
        assert rows(read_log(source, ReadOptions(item="more.item.id", where="more.n > 5"))) == EVENTS[1:]
        with pytest.raises(EnsueError, match=r"lists or records.*more\.item\.id"):
            read_log(source, ReadOptions(item="more"))
    for item in (None, "more.item", "more.itm.id"):
        with pytest.raises(EnsueError, match=r"by its path: .*more\.item\.id"):
            read_log(lines, ReadOptions(item=item))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('{"user": "u", "item": "a", "time": 1}\n{"user": "u", "item": ["a"], "time": 2}', "lists or records"),
        (f"{HEADER}u,\"['a', 'b']\",1\n", "lists or records"),
        ("{u'user': u'a', u'item': u'b', u'time': 1}\n", "Python literals"),
        ("0 1 2 3\n1 8 9 10\n2 1 2\n3 1 2 3 4\n4 7 8 9 10 11 12\n", "a row for each event"),
        (f"u,{'2024-03-05'}\n", "holds the item"),
        (f"{CLEAN}u,{'x' * 3_000_000},1\n", "longer than 2,000,000 bytes"),
        (f'{CLEAN}u,"{"x" * 2_100_000}",1\n', "longer than 2,000,000 bytes"),
        ('{"user": "u", "item": "a", "time": 1, "deep": ' + "[" * 100_000 + "]" * 100_000 + "}", "nested more than 64"),
        (gzip.compress(gzip.compress(gzip.compress(CLEAN.encode()))), "packed more than"),
        ("u,a,1" + ",x" * 6000, "more than 5,000 columns"),
    ],
    ids=range(10),
)
def test_refusals_give_the_true_cause(tmp_path, content, words):
    assert words in refusal(tmp_path, content)


@pytest.mark.parametrize("pack", [gzip.compress, PACKERS["zip"]])
def test_expansion_is_limited(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(limits, "FREE_EXPANSION", 1000)
    assert "expands to more than 250 times" in refusal(tmp_path, pack(b"\n" * 2_000_000))


def test_blocks_may_end_anywhere(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 1000)
    body = "".join(f'u{n}, "a\n# b\n, ""c""",{T}\r\n# note\r\n' for n in range(300))
    log = read(tmp_path, HEADER + body)
    assert (len(log), log.items.texts) == (300, ['a\n# b\n, "c"'])


@pytest.mark.parametrize("time", ["2024-03-05T10:00:00Z", T])
def test_without_a_header_the_time_is_found_wherever_it_is(tmp_path, time):
    for content in (f"1,{time},314500000\n", f"{time},1,314500000\n"):
        assert rows(read(tmp_path, content)) == [("1", "314500000", T)]


def test_null_markers(tmp_path):
    content = f"{CLEAN}NA,a,1\n\\N,a,1\nu,-1,1\n"
    assert read(tmp_path, content).skipped == {"blank user": 1}
    assert read(tmp_path, content, null=["NA", "-1"]).skipped == {"blank user": 2, "blank item": 1}
    frame = pd.DataFrame({"user": [-1, 7, None], "item": "a", "time": T})
    assert rows(read_log(frame, ReadOptions(null="-1"))) == [("7", "a", T)]


def test_integers_that_pandas_wrote_as_floats(tmp_path):
    frame = pd.DataFrame({"user": [7, None, 10], "item": ["1.0", "1.0", "1.5"], "time": T})
    for content in (frame.to_csv(), frame.to_json(orient="records")):
        assert rows(read(tmp_path, content)) == rows(read_log(frame)) == [("7", "1.0", T), ("10", "1.5", T)]
    assert "read like 7" in notes(tmp_path, frame.to_csv())


class Untouchable:
    def __str__(self):
        raise AssertionError("An unused column was looked at.")


def test_unused_columns_are_never_looked_at():
    frame = pd.DataFrame(EVENTS, columns=["user", "item", "time"]).assign(
        month=pd.period_range("2024-03", periods=2, freq="M"),
        band=pd.interval_range(0, 2),
        rare=pd.arrays.SparseArray([0, 1]),
        small=np.float16([1, 2]),
        thing=Untouchable(),
    )
    assert rows(read_log(frame)) == EVENTS
    log = read_log(frame, ReadOptions(time="month", type="band", item="rare", value="small"))
    assert (rows(log)[0], log.fields["value"].tolist()) == (("José", "0", 1709251200), [1, 2])


def test_ids_of_unusual_types(tmp_path):
    key = uuid.UUID(int=5)
    objects = pl.DataFrame({"user": pl.Series([key], dtype=pl.Object), "item": "a", "time": T})
    assert read_log(objects).users.texts == [str(key)]
    items = pa.array([Decimal(70), Decimal("7.5")], pa.decimal128(38, 10))
    pq.write_table(pa.table({"user": [b"o'neil", "Zoë".encode()], "item": items, "time": [T, T]}), tmp_path / "log")
    assert rows(read_log(tmp_path / "log")) == [("o'neil", "70", T), ("Zoë", "7.5", T)]
    assert read_log(pa.table({"user": [b"\xff\x01"], "item": ["a"], "time": [T]})).users.texts == ["ff01"]


def test_zoned_nanoseconds_are_the_same_from_a_frame_and_from_parquet(tmp_path):
    time = pd.to_datetime([T * 10**9 + 123_456_789], utc=True).tz_convert("Asia/Tokyo")
    frame = pd.DataFrame({"user": "u", "item": "a", "time": time})
    frame.to_parquet(tmp_path / "log.parquet")
    for source in (frame, tmp_path / "log.parquet", pl.from_pandas(frame)):
        assert read_log(source).time.tolist() == [T * 10**9 + 123_456_789]


def test_rows_that_do_not_fit_in_memory_read_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "IN_MEMORY", 0)
    assert rows(read(tmp_path, CLEAN)) == EVENTS
    assert "data row 3" in refusal(tmp_path, f"{CLEAN}u,a,1,more\n")
