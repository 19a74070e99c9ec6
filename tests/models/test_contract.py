import pytest

from ensue.models import all_models
from ensue.testing import Contract


class TestEveryModel(Contract):
    @pytest.fixture(scope="class", params=list(all_models()))
    @classmethod
    def name(cls, request):
        return request.param
