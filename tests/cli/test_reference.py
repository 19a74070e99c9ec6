"""docs/reference.md lists exactly the flags and the Python arguments that exist."""

import inspect
import re

import pytest
from typer.main import get_command

import ensue
from ensue.cli import app
from ensue.data.query import Query
from tests.pages import ROOT

PAGE = (ROOT / "docs" / "reference.md").read_text()
ROWS = [[cell.strip() for cell in line.split("|")[1:-1]] for line in PAGE.splitlines() if line.startswith("|")]
COMMANDS = get_command(app).commands
METHODS = {name: call for name, call in inspect.getmembers(ensue.Recommender, callable) if not name.startswith("_")}
CALLS = METHODS | {name: getattr(ensue, name) for name in ("Recommender", "compare", "backtest")}


def flags_in(cell):
    return set(re.findall(r"`(-[a-z-]+)", cell))


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_has_the_flags_of_its_row(name):
    ((_, _, own, groups),) = (row for row in ROWS if len(row) == 4 and re.match(rf"`{name}[ `]", row[0]))
    listed = flags_in(own) | {"--plugin"}
    for group in groups.replace(",", "").split():
        ((_, members),) = (row for row in ROWS if re.match(rf"\[?{group}\b", row[0]))
        listed |= flags_in(members)
    assert listed == {flag for each in COMMANDS[name].params for flag in each.opts if flag.startswith("-")}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_has_the_arguments_of_its_row(name):
    (arguments,) = re.findall(rf"^\| `(?:\w*\.)?{name}\((.*?)\)`", PAGE, re.MULTILINE)
    listed = {argument.partition("=")[0] for argument in arguments.split(", ")} - {"*", "**options"}
    actual = inspect.signature(CALLS[name]).parameters.keys() - {"self", "options"}
    assert listed <= actual
    assert actual - listed <= (Query.model_fields.keys() if "**options" in arguments else set())
