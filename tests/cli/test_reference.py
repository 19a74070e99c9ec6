"""docs/reference.md lists exactly the flags and Python arguments that exist, and no route or setting is left out."""

import inspect
import json
import re

import pytest
from typer.main import get_command

import ensue
from ensue.cli import app
from ensue.data.query import Query
from ensue.models import all_models
from tests.pages import ROOT
from tests.release.surface import SNAPSHOT

PAGE = (ROOT / "docs" / "reference.md").read_text()
ROWS = [[cell.strip() for cell in line.split("|")[1:-1]] for line in PAGE.splitlines() if line.startswith("|")]
ROUTES = json.loads(SNAPSHOT.read_text())["http"]["routes"]
COMMANDS = get_command(app).commands
METHODS = {name: call for name, call in inspect.getmembers(ensue.Recommender, callable) if not name.startswith("_")}
CALLS = METHODS | {name: getattr(ensue, name) for name in ("Recommender", "compare", "backtest")}


def names_in(text):
    return set(re.findall(r"`(\w+)", text))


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


@pytest.mark.parametrize("route", ROUTES)
def test_a_route_is_listed_with_the_fields_that_it_takes(route):
    section = PAGE.partition("## HTTP")[2].partition("\n## ")[0]
    fields = [*ROUTES[route].get("query", ()), *ROUTES[route].get("body", ())]
    assert f"`{route}`" in section
    assert {name for field in fields for name in re.findall(r"\w+", field.partition(" = ")[0])} <= names_in(section)


def test_every_model_and_setting_is_named():
    named = names_in("".join((ROOT / "docs" / page).read_text() for page in ("models.md", "papers.md")))
    for name, kind in all_models().items():
        assert {name, *kind.settings_type.model_fields} - {"part_settings"} <= named
