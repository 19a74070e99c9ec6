"""The examples in the OpenAPI description, and the conditions in /health."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ensue.data.catalogue import Catalogue, Column, object_array
from ensue.data.ids import Ids
from ensue.ranking.columns import CodedCatalogue
from ensue.server.guard import Access
from ensue.server.hints import conditions_for
from tests.matches.support import fitted, random_actions
from tests.server.shop import placements, write_shop
from tests.server.support import fetched, serving, write_model


def examples(client):
    """(method, path, fields) of each."""
    for path, methods in fetched(client, "/openapi.json")["paths"].items():
        for method, operation in methods.items():
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
            for example in body.get("examples", operation.get("x-examples", {})).values():
                yield method, path, example["value"]


def run_examples(client):
    """Gives the names of the fields that they show."""
    before = fetched(client, "/health")
    names = set()
    for method, path, fields in examples(client):
        if path != "/outcomes":
            reply = client.get(path, params=fields) if method == "get" else client.post(path, json=fields)
            assert reply.status_code == 200 and "unknown" not in reply.text.partition("# HELP")[0].lower(), reply.text
            names |= set(fields)
    after = fetched(client, "/health")
    assert all(after[name] == before[name] for name in ("users", "items", "columns"))
    return names


def test_every_form_has_an_example_that_works_and_adds_no_id(tmp_path):
    with serving(write_shop(tmp_path), placements=placements(tmp_path)) as client:
        names = run_examples(client)
    assert names >= {"requests", "boost", "max_per", "filter", "pairs", "context", "placement", "impressions"}


def test_examples_work_without_a_clock_or_a_catalogue(tmp_path):
    with serving(write_model(tmp_path / "model.ensue", clock=False)) as client:
        assert "events" in run_examples(client)


@pytest.mark.parametrize("two_populations", [False, True])
def test_examples_work_on_one_way_actions(tmp_path, two_populations):
    fitted("popular", random_actions(two_populations)).save(tmp_path / "model.ensue")
    with serving(tmp_path / "model.ensue") as client:
        assert "inbox" in run_examples(client)


def test_without_the_key_there_are_neither_examples_nor_outcomes(model):
    with serving(model, Access(key="secret")) as client:
        client.headers["x-api-key"] = "secret"
        assert list(examples(client))
        del client.headers["x-api-key"]
        assert not list(examples(client))
        assert client.get("/outcomes").status_code == 401


_TEXTS = st.text(min_size=1, max_size=8) | st.sampled_from(["in", "True", "it's", 'a "b"', "unit price", "7"])


@given(_TEXTS, _TEXTS, st.floats(allow_nan=False, allow_infinity=False))
def test_a_hint_is_met_by_the_row_that_it_came_from(name, text, number):
    ids = Ids()
    ids.add(["a"])
    cells = {"category": text, "tags": (text,), "text": text, "number": number}
    for kind, cell in cells.items():
        values = object_array([cell])
        catalogue = Catalogue(ids, {name: Column(kind, values.astype(float) if kind == "number" else values)})
        (condition,) = conditions_for(catalogue)
        assert CodedCatalogue(catalogue, ids, "item").select(condition, "--filter").count == 1
