import shutil

import pytest

from tests.commands import fitted_file, write_csv
from tests.update.support import ROWS


@pytest.fixture(scope="package")
def log(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("chain") / "log.csv", ROWS)


@pytest.fixture(scope="package")
def model(log):
    return fitted_file(log, "--repeats", "exclude")


@pytest.fixture
def own(model, tmp_path):
    """A copy of the model that the test may change."""
    return shutil.copy(model, tmp_path / "own.ensue")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
