import shutil

import pytest

from tests.server.support import serving, write_model


@pytest.fixture(scope="session")
def fitted(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("fitted") / "shop.ensue")


@pytest.fixture
def model(fitted, tmp_path):
    return tmp_path / shutil.copy(fitted, tmp_path)


@pytest.fixture
def client(model):
    with serving(model) as client:
        yield client


@pytest.fixture(scope="module")
def reader(fitted, tmp_path_factory):
    """A server that a module's tests share, since they store nothing."""
    with serving(fitted, store=tmp_path_factory.mktemp("reader") / "live.db") as client:
        yield client


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    """Where a new store of each kind can be made."""
    if request.param == "sqlite":
        return tmp_path / "live.db"
    return request.getfixturevalue("postgres").new_database()
