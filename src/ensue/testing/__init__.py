"""The contract suite, for pytest: `class TestMine(Contract): model = Mine`. It needs the extra ensue[testing]."""

import pytest

pytest.register_assert_rewrite("ensue.testing.contract")

from ensue.testing.contract import Contract  # noqa: E402

__all__ = ["Contract"]
