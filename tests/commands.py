"""The command line, run in this process, and logs as files and frames."""

import csv
import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest.mock import patch

import pandas as pd
import pytest

from ensue.cli import main
from ensue.data.clock import SECOND
from ensue.errors import as_flags
from tests.logs import chain_rows

HEADER = ("user", "item", "time")
TINY_NETWORK = ("--set", "epochs=2", "--set", "dim=16")


@dataclass
class Output:
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out)))

    def column(self, name):
        return [row[name] for row in self.rows]


def ensue(*words, status=0):
    out, err = io.StringIO(), io.StringIO()
    argv = patch.object(sys, "argv", ["ensue", *map(str, words)])
    with argv, redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as ended:
        main()
    assert ended.value.code == status, err.getvalue()
    assert as_flags(out.getvalue() + err.getvalue()) == out.getvalue() + err.getvalue(), "A mention was not spelt."
    return Output(out.getvalue(), err.getvalue())


def refused(*words):
    """The one line that a failing command ends with."""
    output = ensue(*words, status=1)
    assert output.out == ""
    assert output.err.count("Error: ") == 1
    return output.err.splitlines()[-1]


def lists(model, *words):
    return ensue("recommend", model, "--format", "csv", *words)


def fitted_file(log, *words, model="transitions", name="model.ensue"):
    ensue("fit", log, "--model", model, "--out", log.with_name(name), *words)
    return log.with_name(name)


def chain(**options):
    """`chain_rows`, in seconds."""
    return [(user, item, time // SECOND) for user, item, time in chain_rows(**options)]


def write_csv(path, rows, header=HEADER):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def frame(rows, header=HEADER):
    return pd.DataFrame(rows, columns=list(header))
