"""The example in the architecture page is a whole model."""

import re
from pathlib import Path

import pytest

from ensue.models.base import REGISTRY
from tests.contract import Contract
from tests.logs import chain_rows, ndcg

PAGE = Path(__file__).parents[2] / "docs" / "architecture.md"


class TestTheExample(Contract):
    @pytest.fixture(scope="class")
    @classmethod
    def name(cls):
        exec(re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1], {"__name__": __name__})
        yield "lastitem"
        del REGISTRY["lastitem"]

    def test_it_learns_a_chain(self, name):
        assert ndcg(name, chain_rows(users=80, noise=0), {}, split="last") > 0.9
