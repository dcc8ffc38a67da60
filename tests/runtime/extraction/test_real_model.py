"""The unhappy paths, against a real model that is far too small and ignores response_format."""

import pytest

from tests.support.pod import pod_in_thread
from tests.support.real_server import SMALL_MODEL, transformers_command
from tests.support.text_model import scan_of

pytestmark = pytest.mark.slow

SCAN = scan_of("Buyer: Anna Esempio", "Total: 1.250,00")


@pytest.fixture(scope="module")
def pod(tmp_path_factory, engine_venv):
    """It starts `transformers serve` itself, as it would vLLM."""
    settings = {
        "vllm.command": transformers_command(engine_venv("surya")),
        "extract.model": SMALL_MODEL,
        "extract.max_tokens": 32,
    }
    with pod_in_thread(tmp_path_factory.mktemp("data"), settings) as client:
        yield client


def structured(pod, schema):
    response = pod.ocr(SCAN, structured="true", schema=schema)
    assert response.status_code == 200, response.text
    assert "Anna Esempio" in response.json()["text"]
    return response.json()["structured"]


def test_a_reply_that_is_not_json_comes_back_as_text_with_the_reason(pod):
    result = structured(pod, "invoice")
    assert result["fields"] is None
    assert result["_parse_error"].startswith("The reply is not JSON")
    assert result["_raw"].strip()


def test_an_invented_code_is_not_passed_off_as_valid(pod):
    result = structured(pod, '{"iban": "iban"}')
    assert "is not a valid iban" in result["_validation_error"]
    assert result["flagged"] == ["/iban"]
