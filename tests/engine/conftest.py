import pytest

from ensue import Recommender
from tests.engine import shop

TYPED = {"type": "event", "value": "stars", "target": "buy", "min_value": 4, "repeats": "allow"}


@pytest.fixture(scope="package")
def auto_file(tmp_path_factory):
    """`auto` with types, values and features. Its short list is far shorter than the catalogue."""
    path, settings = tmp_path_factory.mktemp("shop") / "auto.ensue", {"epochs": 2, "dim": 16, "shortlist": 6}
    Recommender("auto", settings).fit(shop.events(), items=shop.catalogue(64), **TYPED).save(path)
    return path


@pytest.fixture(scope="package")
def counts_file(tmp_path_factory):
    path, model = tmp_path_factory.mktemp("shop") / "transitions.ensue", Recommender("transitions", {"smoothing": 1})
    model.fit(shop.events(), items=shop.catalogue(64), split="none", **TYPED).save(path)
    return path
