import pytest

from tests.commands import chain, fitted_file, write_csv


@pytest.fixture(scope="package")
def log(tmp_path_factory):
    """40 users who each step 12 times from item i to item i + 1, among 30 items."""
    return write_csv(tmp_path_factory.mktemp("chain") / "log.csv", chain())


@pytest.fixture(scope="package")
def model(log):
    return fitted_file(log, "--repeats", "exclude")


@pytest.fixture(scope="package")
def market(log):
    return fitted_file(log, "--repeats", "exclude", "--two-sided", name="market.ensue")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
