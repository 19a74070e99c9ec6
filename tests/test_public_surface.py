"""Nothing that users' programs rely on changes by accident, and all that any release offered is still there."""

import json

import pytest

from tests.release.surface import SNAPSHOT, surface

RELEASES = sorted(SNAPSHOT.parent.glob("surface*.json"))
RECORDED = json.loads(SNAPSHOT.read_text(encoding="utf-8"))
ADVICE = "Undo a removal or a change. To accept an addition, run: python -m tests.release.record"


@pytest.fixture(scope="module")
def present(tmp_path_factory):
    return surface(tmp_path_factory.mktemp("surface"))


def test_every_part_is_recorded(present):
    assert list(present) == list(RECORDED), ADVICE


@pytest.mark.parametrize("part", RECORDED)
def test_the_surface_is_as_recorded(present, part):
    assert present[part] == RECORDED[part], ADVICE


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_a_release_is_still_offered(present, release):
    assert list(losses(json.loads(release.read_text(encoding="utf-8")), present)) == []


def test_losses_are_found():
    old = {"signatures": {"f": "(a, b=1, *, c=2)"}, "columns": {"t": "x,y"}, "names": ["n"], "flag": "= 1"}
    kept = {"signatures": {"f": "(a, b=1, e=0, *, d=3, c=2)"}, "columns": {"t": "x,y,z"}, "names": ["m", "n"]}
    broken = {"signatures": {"f": "(b=1, a, *, c=2)"}, "columns": {"t": "y,x"}, "names": [], "flag": "= 2"}
    assert list(losses(old, kept)) == [("flag",)]
    assert len(list(losses(old, broken))) == 4


def losses(old, new, path=()):
    """The places where a program that was written against `old` could fail on `new`."""
    if isinstance(old, dict):
        for key, value in old.items():
            yield from losses(value, new[key], (*path, key)) if key in new else [(*path, key)]
    elif isinstance(old, list):
        yield from ((*path, each) for each in old if each not in new)
    elif not (old == new or extends(old, new, path)):
        yield path


def extends(old, new, path):
    if "formats" in path:
        return new > old
    if "columns" in path:
        return [name for name in new.split(",") if name in old.split(",")] == old.split(",")
    if "signatures" in path:
        (old_places, old_names), (places, names) = parameters(old), parameters(new)
        added = places[len(old_places) :] + [each for each in names if each not in old_names]
        optional = all("=" in each or each.startswith("**") for each in added)
        return places[: len(old_places)] == old_places and set(old_names) <= set(names) and optional
    return (old, new) == ("optional", "optional, repeatable")


def parameters(signature):
    """Those that may be given by their place, and the others."""
    every = signature[1:-1].split(", ")
    first_named = next((place for place, each in enumerate(every) if each.startswith("*")), len(every))
    return every[:first_named], [each for each in every[first_named:] if each != "*"]
