"""Schemas and extraction as a client meets them, on a real pod that reads with tesseract."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from podbake.runtime.documents import read_document
from podbake.runtime.errors import BadRequest
from tests.support.pod import pod_in_thread
from tests.support.text_model import TextModel, scan_of

SCAN = scan_of("Buyer: Anna Esempio", "Total: 1.250,00")
TEMPLATE = {"buyer": "string|null", "total": "number|null"}
FIELDS = {"buyer": "Anna Esempio", "total": 1250}


@pytest.fixture(scope="module")
def pod(tmp_path_factory):
    with TextModel() as model:
        settings = {"extract.url": model.url, "api_token": "secret"}
        with pod_in_thread(tmp_path_factory.mktemp("data"), settings) as client:
            yield client


def test_a_schemas_life(pod):
    saved = pod.post("/v1/ocr/schemas", json={"name": "mine", "schema": TEMPLATE})
    notes = {"name": "mine", "description": "", "language": "", "type": "template"}
    assert saved.json() == {**notes, "prompt_hint": "", "schema": TEMPLATE}
    assert pod.get("/v1/ocr/schemas/mine").json() == saved.json()
    assert pod.get("/v1/ocr/schemas").json()["schemas"][-1] == {**notes, "source": "user"}

    reply = pod.ocr(SCAN, structured="true", schema="mine").json()
    structured = reply["structured"]
    assert (structured["schema"], structured["fields"]) == ("mine", FIELDS)
    assert structured["sources"]["/total"]["bbox"] == reply["pages"][0]["lines"][1]["bbox"]

    assert pod.delete("/v1/ocr/schemas/mine").json() == {"deleted": "mine"}
    assert pod.delete("/v1/ocr/schemas/mine").status_code == 404
    assert pod.get("/v1/ocr/schemas/mine").status_code == 400
    assert pod.ocr(SCAN, structured="true", schema="mine").status_code == 400


def test_a_save_can_be_conditional(pod):
    def save(description, header, tag):
        file = {"name": "Shared", "description": description, "schema": TEMPLATE}
        return pod.post("/v1/ocr/schemas", json=file, headers={header: tag})

    with ThreadPoolExecutor() as threads:
        rivals = list(threads.map(lambda n: save(str(n), "If-None-Match", "*"), range(6)))
    assert sorted(reply.status_code for reply in rivals) == [200, *[412] * 5]
    fetched = pod.get("/v1/ocr/schemas/shared")
    (winner,) = (reply for reply in rivals if reply.is_success)
    tag = fetched.headers["ETag"]
    assert (fetched.json(), tag) == (winner.json(), winner.headers["ETag"])

    newer = save("second", "If-Match", f'"another", W/{tag}').headers["ETag"]
    stale = save("third", "If-Match", tag)
    assert (stale.status_code, "was changed" in stale.text) == (412, True)
    assert pod.get("/v1/ocr/schemas/shared").json()["description"] == "second"
    pod.delete("/v1/ocr/schemas/shared")
    assert "was deleted" in save("fourth", "If-Match", newer).text


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b'{"schema": {"a": "string"}}', 400, 'no "name"'),
        (b"[]", 400, 'no "name"'),
        (b"", 400, "not valid JSON"),
        ('{"name": "città"}'.encode("latin-1"), 400, "not UTF-8"),
        pytest.param(b" " * 300_000, 413, "over 256 KiB", id="large"),
    ],
)
def test_a_bad_body_is_explained(pod, body, status, cause):
    response = pod.post("/v1/ocr/schemas", content=body)
    assert response.status_code == status
    assert cause in response.json()["detail"]


def test_only_the_consoles_own_files_are_served_without_the_token(pod):
    anonymous = {"headers": {"Authorization": ""}}
    page = pod.get("/", follow_redirects=True, **anonymous)
    assert "<title>podbake</title>" in page.text
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert "unsafe" not in page.headers["Content-Security-Policy"]
    assert pod.get("/console/%2e%2e/routes.py", **anonymous).status_code == 404
    assert pod.get("/v1/ocr/schemas", **anonymous).status_code == 401


def test_one_call_on_a_pod_even_inside_a_notebooks_loop(pod):
    async def cell():
        return read_document(SCAN, TEMPLATE, pod=pod.url, token="secret")

    assert asyncio.run(cell()).structured["fields"] == FIELDS


def test_one_call_here(model, tmp_path):
    (tmp_path / "scan.png").write_bytes(SCAN)
    (tmp_path / "schema.json").write_text(json.dumps(TEMPLATE))
    settings = {"data": tmp_path, "extract.url": model.url}
    document = read_document(tmp_path / "scan.png", tmp_path / "schema.json", settings=settings)
    assert document.structured["fields"] == FIELDS
    with pytest.raises(BadRequest, match=r"gone\.png: no such file"):
        read_document(tmp_path / "gone.png", settings=settings)
