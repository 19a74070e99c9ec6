"""Types, values, catalogue rows, rules and baskets over HTTP."""

import pytest

from ensue import Recommender
from tests.commands import chain, ensue, write_csv
from tests.server.support import fetched, health_once, listed, refusal, seen, serving

ROWS = chain()
END = ROWS[-1][2]


def products(folder, price=lambda number: number):
    rows = [(f"i{n}", f"Product {n}", f"brand{n % 3}", price(n), "a|b") for n in range(30)]
    return write_csv(folder / "products.csv", rows, ("sku", "name", "brand", "price", "tags"))


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("typed")
    rows = [(user, item, 1000 * time, "view" if n % 2 else "buy", n % 5) for n, (user, item, time) in enumerate(ROWS)]
    log = write_csv(folder / "log.csv", rows, ("customer_id", "sku", "time", "event", "stars"))
    reading = "--type-col", "event", "--target", "buy", "--value-col", "stars", "--time-unit", "ms"
    fitting = "--model", "transitions", "--split", "none", "--repeats", "exclude", "--out", folder / "shop.ensue"
    ensue("fit", log, *reading, "--items", products(folder), *fitting)
    return folder / "shop.ensue"


def send(client, **event):
    return client.post("/events", json={"events": [{"user": "new", "item": "i1"} | event]})


def change(client, *rows, side="items"):
    return client.post(f"/{side}", json={side: list(rows)})


def test_health_says_what_the_model_reads(reader):
    health = fetched(reader, "/health")
    assert (health["types"], health["targets"], health["has_values"]) == (["buy", "view"], ["buy"], True)
    assert health["side_names"] == {"user": "customer_id", "item": "sku"}
    assert health["columns"]["item"].items() >= {"price": "number", "tags": "tags"}.items()


def test_a_viewed_item_is_offered_and_a_bought_one_is_not(model):
    with serving(model) as client:
        send(client, type="VIEW").raise_for_status()
        send(client, item="i2", value=19.99).raise_for_status()
    with serving(model) as client:
        events = fetched(client, "/history", user="new")["events"]
        assert [(each["type"], each.get("value")) for each in events] == [("view", None), ("buy", 19.99)]
        history = [{"item": "i1", "type": "view"}, "i2"]
        visitor = client.post("/recommend", json={"history": history, "k": 30}).json()["items"]
        for offered in (listed(client, user="new", k=30), [each["id"] for each in visitor]):
            assert "i1" in offered and "i2" not in offered


@pytest.mark.parametrize(
    ("event", "words"),
    [
        ({"type": "wish"}, "events.0.type: There is no event type 'wish'. Choose from: buy, view, hide."),
        ({"value": "5"}, "events.0.value: "),
        ({"value": 1e39}, "events.0.value: "),
        ({"time": END}, "events.0.time: 1970-"),
        ({"time": "03/04/2024"}, "events.0.time: "),
    ],
)
def test_a_bad_event_is_refused_by_its_field(reader, event, words):
    message = refusal(send(reader, **event))
    assert message.startswith(words) and "--" not in message
    assert seen(reader, "new") == []


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"history": [{"item": "i1", "kind": "view"}]}, "history.0.kind: there is no such field"),
        ({"history": [{"item": "i1", "time": "soon"}]}, "history.0.time: "),
        ({"history": [{"item": "i1", "type": "wish"}]}, "buy, view"),
        ({"requests": [{"history": ["i2", {"item": "i1", "type": "wish"}]}]}, "requests.0.history.1.type: "),
        ({"user": "u1", "filter": "prize < 3"}, "price"),
        ({"user": "u1", "max_per": {"brand": 0}}, "max_per.brand: "),
        ({"requests": [{"user": "u1"}, {"user": "u1", "at": "soon"}]}, "requests.1.at: "),
    ],
)
def test_a_bad_request_is_refused_in_its_own_terms(reader, body, words):
    message = refusal(reader.post("/recommend", json=body))
    assert words in message and "--" not in message


@pytest.mark.filterwarnings("ignore:A list has fewer")
def test_rules_and_baskets_are_the_same_in_a_query_a_body_and_python(reader, fitted):
    rules = {"filter": "price < 20", "max_per": {"brand": 2}, "boost": {"price > 15": 50.0, "price = 3": 9.0}}
    expected = list(Recommender.load(fitted).recommend("u1", basket=["i5", "i6"], **rules)["item"])
    body = reader.post("/recommend", json={"user": "u1", "basket": ["i5", "i6"], **rules}).json()
    as_text = rules | {"max_per": "brand=2", "boost": ["price > 15 50", "price = 3 9"]}
    assert [each["id"] for each in body["items"]] == listed(reader, user="u1", basket=["i5", "i6"], **as_text)
    assert [each["id"] for each in body["items"]] == expected and not {"i5", "i6"} & set(expected)
    assert "max_per" in body["notes"][0] and "--" not in body["notes"][0]
    assert len(fetched(reader, "/similar", item="i1", **as_text)["items"]) == 6


def test_a_new_product_is_offered_and_a_sold_out_one_is_dropped_even_after_a_restart(model):
    launch = {"id": "launch", "name": "Product 31", "brand": "brand1", "price": 1}
    with serving(model) as client:
        assert change(client, launch, {"sku": "i7", "available_until": "2001-01-01"}).json()["accepted"] == 2
        offered = listed(client, user="new", k=100)
        assert "launch" in offered and "i7" not in offered
    with serving(model) as client:
        assert listed(client, user="new", k=100) == offered
        (row,) = fetched(client, "/items", id=["i7", "nothing"])["items"]
        assert row["columns"].items() >= {"price": 7, "tags": ["a", "b"]}.items()


def test_a_bad_row_stores_nothing(reader):
    for row, words in (({"id": "i2", "price": "cheap"}, "cheap"), ({"price": 1}, "no id"), ({"id": "a\0"}, "NUL")):
        assert words in refusal(change(reader, {"id": "i1", "price": 99}, row))
    assert fetched(reader, "/items", id="i1")["items"][0]["columns"]["price"] == 1


def test_an_old_change_does_not_undo_a_newer_catalogue(client, model):
    change(client, {"id": "i1", "price": 99}, {"id": "launch", "price": 5}).raise_for_status()
    ensue("update", model, "--items", products(model.parent, price=lambda number: number + 100))
    health_once(client, lambda health: health["loads"] == 2)
    assert [each["columns"]["price"] for each in fetched(client, "/items", id=["i1", "launch"])["items"]] == [101, 5]


def test_a_profile_is_stored_and_forgotten(client, model):
    change(client, {"id": "Wanda", "city": "Secretville"}, side="users").raise_for_status()
    assert fetched(client, "/users", id="Wanda")["items"] == [{"id": "Wanda", "columns": {"city": "Secretville"}}]
    ensue("update", model, "--forget", "Wanda")
    health_once(client, lambda health: health["loads"] == 2)
    assert fetched(client, "/users", id="Wanda")["items"] == []
    assert not any(b"Secretville" in file.read_bytes() for file in model.parent.rglob("*") if file.is_file())
