import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from tests.server.support import fetched


@pytest.mark.parametrize("mode", GenerationMode)
def test_generated_requests_get_described_replies(client, mode):
    description, statuses = fetched(client, "/openapi.json"), set()
    schema = schemathesis.openapi.from_dict(description)
    checks = [not_a_server_error, status_code_conformance, response_schema_conformance]

    def check(case):
        statuses.add(case.call_and_validate(base_url=str(client.base_url), checks=checks).status_code)

    for path, methods in description["paths"].items():
        for method, operation in methods.items():
            if mode is GenerationMode.POSITIVE or operation.keys() & {"parameters", "requestBody"}:
                cases = given(schema[path][method].as_strategy(generation_mode=mode))
                settings(max_examples=8, suppress_health_check=list(HealthCheck))(cases(lambda case: check(case)))()
    assert (200 if mode is GenerationMode.POSITIVE else 422) in statuses
