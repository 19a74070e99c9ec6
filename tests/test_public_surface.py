"""Nothing that users' programs rely on changes by accident."""

import json

import pytest

from tests.release.surface import SNAPSHOT, surface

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
