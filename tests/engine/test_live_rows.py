import numpy as np
import pytest

from ensue.data.query import Query
from ensue.engine.engine import Engine, Request
from ensue.errors import EnsueError
from ensue.io.catalogues import catalogue_of_rows
from ensue.storage.model_file import load


@pytest.fixture
def engine(auto_file):
    return Engine(load(auto_file))


def listed(engine, **options):
    return engine.answer("user", [Request("u1")], Query(k=99, **options))[0]


def test_a_new_row_is_offered_and_a_changed_one_obeys_the_filter(engine):
    assert listed(engine, filter="price > 50").ids == []
    engine.change("item", [{"id": "new", "title": "tea of kind1", "price": 60}, {"id": "i2", "price": 70}])
    assert set(listed(engine, filter="price > 50").ids) == {"new", "i2"}
    assert (engine.title("item", "new"), engine.title("item", "i2")) == ("tea of kind1", "cups of kind0")
    assert engine.title("item", engine.similar("new", Query(k=1)).ids[0]) == "tea of kind1"
    assert "new" not in engine.artifact.dataset.items.texts and not engine.artifact.dataset.catalogues["item"].title_of(
        "new"
    )

    engine.change("item", [{"id": "i2", "available_until": "2020-01-01"}])
    assert listed(engine, filter="price > 50").ids == ["new"]


def test_rows_that_come_one_by_one_give_the_attributes_of_the_whole_catalogue(engine):
    vectors = engine.timeline.base.item_attributes.vectors
    engine.change("item", [{"id": "i3", "price": 1}])
    assert engine.timeline.base.item_attributes.vectors is vectors
    engine.record(["u1"], ["no row"], [engine.timeline.latest])
    engine.change("item", [{"id": "i3", "category": "jugs", "available_from": "2020-01-01"}])
    engine.change("item", [{"id": "jug", "category": "jugs"}])
    whole = engine.catalogue("item").attributes(engine.ids["item"])
    for name, expected in vars(whole).items():
        np.testing.assert_array_equal(getattr(engine.timeline.base.item_attributes, name), expected)


def test_columns_for_rules_change_no_score(engine):
    before = listed(engine)
    rows = [{"item": "i1", "title": "other words", "category": "jugs"}, {"item": "unheard of", "category": "jugs"}]
    engine.add_columns("item", catalogue_of_rows(rows, "item", engine.catalogue("item")))
    assert (listed(engine).ids, list(listed(engine).scores)) == (before.ids, list(before.scores))
    assert listed(engine, filter="category = 'jugs'").ids == ["i1"]


def test_only_a_target_type_makes_an_item_a_repeat(engine):
    now = engine.timeline.latest
    engine.record(["u1", "u1"], ["i62", "i63"], [now, now], ["view", None], [None, 5])
    assert {"i62", "i63"}.intersection(listed(engine, max_repeats=0).ids) == {"i62"}
    with pytest.raises(EnsueError, match="buy, view"):
        engine.record(["nobody"], ["i1"], [now], ["steal"])
    assert "nobody" not in engine.ids["user"].texts
