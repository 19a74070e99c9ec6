"""A generated log, written in a dialect drawn at random, reads back the same."""

import bz2
import csv
import gzip
import io
import json
import random
from datetime import UTC, datetime

import pytest

from tests.io.reading_support import T, read, rows

TIMES = [
    str,
    lambda time: f"{time}000",
    lambda time: datetime.fromtimestamp(time, UTC).isoformat(),
    lambda time: datetime.fromtimestamp(time, UTC).strftime("%d %b %Y %H:%M:%S"),
]


def generated(generator):
    def word():
        inner = "".join(generator.choices("ab07,;|\"' \né:#\\", k=generator.randint(0, 5)))
        return f"{generator.choice('xé0')}{inner}{generator.choice('yz')}"

    return [(word(), word(), T + generator.randrange(10**6)) for _ in range(generator.choice([1, 5, 300]))]


def delimited(generator, table):
    file = io.StringIO()
    separator, line_end = generator.choice(",;\t| "), generator.choice(["\n", "\r\n"])
    style = generator.choice([{}, {"quoting": csv.QUOTE_ALL}])
    file.write(generator.choice(["", "", "Export\n\n", "# made today\n"]))
    csv.writer(file, delimiter=separator, lineterminator=line_end, **style).writerows(table)
    return file.getvalue()


def as_json(generator, table):
    records = [dict(zip(table[0], row, strict=True)) for row in table[1:]]
    escaped = generator.random() < 0.5
    if generator.random() < 0.5:
        return json.dumps(records, ensure_ascii=escaped, indent=generator.choice([None, 1]))
    return "".join(json.dumps(record, ensure_ascii=escaped) + "\n" for record in records)


@pytest.mark.parametrize("seed", range(50))
def test_a_log_reads_back_the_same_in_any_dialect(tmp_path, seed):
    generator = random.Random(seed)
    events, spell = generated(generator), generator.choice(TIMES)
    table = [("User ID", "sku", "time", "remark"), *((user, item, spell(time), item) for user, item, time in events)]
    order = generator.sample(range(4), 4)
    table = [[row[index] for index in order] for row in table]
    text = generator.choice([delimited, delimited, delimited, as_json])(generator, table)
    content = text.encode(generator.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    log = read(tmp_path, generator.choice([bytes, gzip.compress, bz2.compress])(content))
    assert (rows(log), log.skipped) == (events, {})
