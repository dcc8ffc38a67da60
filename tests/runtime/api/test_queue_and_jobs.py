"""Pages in hand, against a model server that answers when the test lets it."""

import asyncio
import io
import socket

import httpx
import pytest
from PIL import Image

from podbake.runtime.api.service import Service
from podbake.runtime.client import PodClient, PodUnreachable
from podbake.runtime.errors import BadRequest, OcrError, Unauthorised
from podbake.runtime.outcomes import PageOutcome, ReadOptions, assemble
from podbake.runtime.settings import SettingsStore
from tests.support import free_port
from tests.support.model_server import ModelServer
from tests.support.pod import DOCUMENTS, eventually, repeated_pdf

pytestmark = pytest.mark.slow
QUEUED = "podbake_pages_queued"


def pages(count):
    return repeated_pdf("same_stem/atto.pdf", count)


def test_job_reports_progress_then_its_result(model_pod, model):
    pod = model_pod()
    model.open.clear()
    path = pod.submit("blank_middle.pdf")
    eventually(lambda: pod.get(path).json()["pages_done"] == 1)  # the blank one
    job = pod.get(path).json()
    assert (job["status"], job["num_pages"], job["result"]) == ("running", 3, None)
    assert pod.metric(QUEUED) == 2

    model.open.set()
    job = pod.finished(path)
    assert (job["status"], job["result"]["text"]) == ("done", "Testo.\n\n\n\nTesto.")
    assert len(model.requests) == 2, "the blank page was sent to the model"
    assert (pod.metric(QUEUED), pod.metric('podbake_pages_total{result="read"}')) == (0, 2)

    picture = Image.open(io.BytesIO(pod.get(f"{path}/pages/2/image").content))
    assert picture.width / picture.height == pytest.approx(1650 / 2350, abs=0.01)
    assert pod.get(f"{path}/pages/3/image").status_code == 404
    assert pod.delete(path).is_success
    assert pod.get(path).status_code == 404


def test_only_the_chosen_pages_are_counted_read_and_written_as_markdown(model_pod, model):
    pod, chosen = model_pod(max_pages=3), {"pages": "2-3,9-20", "markdown": "true"}
    model.reply = lambda body: "<table><tr><td>a</td></tr></table>"
    assert "Select fewer" in pod.ocr(pages(9), pages="2-5").json()["detail"]

    path = pod.submit(pages(9), **chosen)
    job = pod.finished(path)

    assert (job["num_pages"], job["pages_done"], len(model.requests)) == (3, 3, 3)
    assert [page["index"] for page in job["result"]["pages"]] == [1, 2, 8]
    table, split = "| a |\n| --- |\n", "<--- Page Split --->\n"
    assert job["result"]["markdown"] == (
        f"{table}<!-- page:3 -->\n{split}{table}<!-- page:9 -->\n{split}{table}"
    )
    assert [pod.get(f"{path}/pages/{n}/image").status_code for n in (8, 9)] == [200, 404]
    several = pod.post("/v1/ocr/batch", files=[("files", pages(n)) for n in (2, 1)], data=chosen)
    assert [(r.get("markdown"), r.get("status")) for r in several.json()["results"]] == [
        (table, None),
        (None, 400),
    ]


def test_a_job_cancelled_during_extraction_keeps_its_text(model_pod, model):
    with ModelServer("text") as fields:
        pod = model_pod(**{"extract.url": fields.url})
        fields.mode = "hang"
        path = pod.submit(pages(1), structured="true", schema="invoice")
        eventually(lambda: fields.running)
        job = pod.post(f"{path}/cancel").json()
    assert (job["status"], job["result"]["text"]) == ("failed", "Testo.")
    assert (pod.get(path).json(), pod.metric(QUEUED)) == (job, 0)


def test_a_pod_that_ignores_the_selection_is_an_error():
    whole = assemble("any", [PageOutcome.failed(index, "why") for index in range(3)])
    released_pod = httpx.MockTransport(lambda _: httpx.Response(200, json=whole.model_dump()))

    async def read(selection):
        async with httpx.AsyncClient(transport=released_pod) as http:
            client = PodClient("http://127.0.0.1", http=http)
            return await client.read(b"", ReadOptions(pages=selection))

    assert asyncio.run(read("1-5")) == whole
    for selection in ("2-3", "1-2", "7"):
        with pytest.raises(OcrError, match="cannot select pages"):
            asyncio.run(read(selection))


def test_the_service_shares_its_http_clients_and_closes_them(tmp_path):
    async def use():
        service = Service(SettingsStore({"data": tmp_path}), None)
        inside, outside = service.http(external=False), service.http(external=True)
        assert inside is service.http(external=False) and outside is service.http(external=True)
        assert (inside.trust_env, outside.trust_env) == (False, True)
        await service.close()
        assert inside.is_closed and outside.is_closed

    asyncio.run(use())


def test_full_queue_answers_429_until_a_job_is_deleted(model_pod, model):
    pod = model_pod(max_queued_pages=4)
    model.open.clear()
    path = pod.submit(pages(3))
    refused = pod.ocr(pages(2))
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "5")
    pod.delete(path)
    model.open.set()
    assert pod.ocr(pages(5)).json()["num_pages"] == 5  # an idle pod takes any length
    assert pod.post("/v1/ocr/batch", files=[("files", pages(3))] * 3).json()["num_ok"] == 3


def test_hang_up_frees_the_pages(model_pod, model):
    pod = model_pod()
    model.mode = "hang"
    request = pod.build_request("POST", "/v1/ocr", files={"file": pages(20)})
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    with socket.create_connection((pod.base_url.host, pod.base_url.port)) as line:
        line.sendall(f"POST /v1/ocr HTTP/1.1\r\n{head}\r\n".encode() + request.read())
        eventually(lambda: model.running == 2)
        assert pod.metric(QUEUED) == 20
    eventually(lambda: pod.metric(QUEUED) == 0 and model.running == 0)
    assert len(model.requests) == 2


def test_short_document_does_not_wait_for_a_long_one(model_pod, model):
    pod = model_pod()
    model.open.clear()
    pod.submit(pages(300))
    short = pod.submit(pages(1), max_tokens=77)
    model.open.set()
    assert pod.finished(short)["status"] == "done"
    assert [request["max_tokens"] for request in model.requests].index(77) < 200


def test_time_limit(model_pod, model):
    pod = model_pod(request_timeout_s=0.3)
    model.mode = "hang"
    response = pod.ocr(pages(1))
    assert (response.status_code, pod.metric(QUEUED)) == (504, 0)
    assert "/v1/ocr/jobs" in response.json()["detail"]


def test_unfetched_results_are_never_dropped_for_room(model_pod):
    pod = model_pod(max_finished_jobs=1)
    first = pod.submit(pages(1))
    eventually(lambda: pod.get("/v1/status").json()["queue"]["jobs"] == 0)
    assert pod.ocr(pages(1), "/v1/ocr/jobs").status_code == 429
    assert pod.get(first).json()["status"] == "done"
    pod.finished(pod.submit(pages(1)))
    assert pod.get(first).status_code == 404


def test_finished_job_expires(model_pod):
    pod = model_pod(job_ttl_s=0.05)
    path = pod.submit(pages(1))
    eventually(lambda: pod.get(path).status_code == 404)


def test_one_lost_page_is_named_and_the_rest_returned(model_pod, model):
    pod, replies = model_pod(page_window=1), iter(["Uno.", "", "Citt\ufffd."])
    model.reply = lambda body: next(replies)
    response = pod.ocr(pages(3))
    document = response.json()
    assert (response.status_code, document["text"]) == (200, "Uno.\n\n\n\nCitt\ufffd.")
    assert [each["page"] for each in document["unread_pages"]] == [1]
    assert document["unreadable"]["pages"] == [{"page": 2, "count": 1}]


def test_fallback_engine_recovers_a_page(model_pod, model):
    pod = model_pod(fallback_engines="doctr, tesseract", dpi=200, **{"doctr.enabled": False})
    model.reply = lambda body: ""
    document = pod.ocr(pages(1)).json()
    assert (document["text"], document["recovered_pages"]) == ("Questo è il primo atto.", [0])


@pytest.mark.parametrize("poll", [False, True])
def test_client(model_pod, model, poll):
    url = model_pod(api_token="secret").url

    async def use():
        async with PodClient(url, "secret") as client:
            assert await client.healthy()
            assert await client.manifest() is None
            document = await client.read(pages(2), ReadOptions(max_tokens=77), poll=poll)
            assert (document.text, model.requests[0]["max_tokens"]) == ("Testo.\n\nTesto.", 77)
            with pytest.raises(BadRequest, match="damaged"):
                await client.read(DOCUMENTS / "truncated.png", poll=poll)
            model.reply = lambda body: ""
            assert (await client.read(pages(1), poll=poll)).lost
        async with PodClient(url, "wrong") as client:
            with pytest.raises(Unauthorised):
                await client.read(pages(1), poll=poll)
        async with PodClient(f"http://127.0.0.1:{free_port()}") as client:
            assert not await client.ready()
            with pytest.raises(PodUnreachable):
                await client.read(pages(1), poll=poll)

    asyncio.run(use())
