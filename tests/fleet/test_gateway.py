"""The gateway over real pods: the runtime itself, in processes of this host."""

import asyncio
import json
import threading
from contextlib import closing

import pytest

from podbake.runtime.client import PodClient
from podbake.runtime.outcomes import ReadOptions
from podbake.runtime.results import Document
from tests.support import CASES, EXPECTED
from tests.support.batch import Batch, write_scan
from tests.support.fleet_pods import LITE, TOKEN, pdf_of, running_gateway, surya_pods
from tests.support.model_server import SURYA, ModelServer
from tests.support.scans import pdf, with_a_damaged_page, written, xfa_form_of_two_pages
from tests.support.text_model import TextModel, copy_labelled

pytestmark = pytest.mark.slow
DOCUMENTS = CASES / "documents"
ONE_WORKER = {"PODBAKE_TESSERACT_INSTANCES": "1"}
TITLE = EXPECTED["documents"]["clean.png"]["pages"][0].splitlines()[0]


def test_a_document_reads_as_on_one_pod_and_so_do_errors(tmp_path):
    async def scenario():
        options = {"env": ONE_WORKER, "settings": {"lang": "it", "text_layer": "off"}}
        async with running_gateway(tmp_path, LITE, pods=2, **options) as gateway:
            pod = gateway.store.fleet().pods[0]
            async with PodClient(pod.url, gateway.store.declared().token) as direct:
                for name in ("blank_middle.pdf", "three_pages_g4.tif", "form.pdf", "exif_6.jpg"):
                    content = (DOCUMENTS / name).read_bytes()
                    reply, alone = await asyncio.gather(
                        gateway.read(content),
                        direct.read(content, ReadOptions(lang="it", text_layer="off")),
                    )
                    assert Document.model_validate(reply.json()) == alone, name
                    assert "BORGOFINTO" in alone.text
            assert len({url.port for url, _ in gateway.sent}) == 2

            sent, content = len(gateway.sent), (DOCUMENTS / "blank_middle.pdf").read_bytes()
            part = (await gateway.read(content, pages="2-5", markdown="true")).json()
            assert [page["index"] for page in part["pages"]] == [1, 2]
            assert (part["blank_pages"], len(gateway.sent)) == ([1], sent + 2)
            assert part["markdown"].startswith("<!-- page:3 -->\n<--- Page Split --->\nTerza")
            digital = (CASES / "scans/digital_codes.pdf").read_bytes()
            for asked, source in (({}, "ocr"), ({"text_layer": "auto"}, "text_layer")):
                assert (await gateway.read(digital, **asked)).json()["pages"][0]["source"] == source
            for bad in ({"pages": "4"}, {"pages": "x"}, {"text_layer": "x"}):
                assert (await gateway.read(content, **bad)).status_code == 400

            sent = len(gateway.sent)
            locked = await gateway.read((DOCUMENTS / "user_password.pdf").read_bytes())
            assert (locked.status_code, len(gateway.sent)) == (400, sent)
            assert "password" in locked.json()["detail"]
            unknown = await gateway.read(pdf_of("clean_text.pdf"), engine="tessaract")
            assert unknown.status_code == 400 and "tessaract" in unknown.json()["detail"]
            missing = await gateway.read(pdf_of("clean_scan.pdf"), engine="doctr")
            assert missing.status_code == 503 and "doctr" in missing.json()["detail"]
            await other_routes(gateway)

    asyncio.run(scenario())


def test_a_pages_source_warning_and_damage_are_told_as_by_one_pod(tmp_path):
    async def scenario():
        async with running_gateway(tmp_path, LITE, pods=1, env=ONE_WORKER) as gateway:
            pod = gateway.store.fleet().pods[0]
            async with PodClient(pod.url, gateway.store.declared().token) as direct:
                documents = []
                for content in (xfa_form_of_two_pages(), with_a_damaged_page()):
                    reply = await gateway.read(content)
                    assert reply.status_code == 200, reply.text
                    documents.append(Document.model_validate(reply.json()))
                    assert documents[-1] == await direct.read(content)
            # Neither a file that is only that page, nor a wrong option, is a page's fault.
            alone = await gateway.read(pdf(written(["lost"]), page="/CropBox [900 900 950 950]"))
            assert alone.status_code == 400 and "file is damaged" in alone.text
            assert (await gateway.read(content, engine="tessaract")).status_code == 400
            return documents

    form, damaged = asyncio.run(scenario())
    assert [(page.source, page.noted("xfa_form")) for page in form.pages] == [
        ("text_layer", True)
    ] * 2
    assert [warning[:7] for warning in form.warnings if "XFA" in warning] == ["Page 1:", "Page 2:"]
    assert [page.text for page in damaged.pages] == ["court order", "", "paper"]
    assert [each.page for each in damaged.unread_pages] == [1]


async def other_routes(gateway):
    http = gateway.http
    assert (await http.get("/readyz")).json() == {"ok": True, "state": "ready"}
    assert (await http.get("/v1/manifest")).json() == LITE.model_dump(mode="json")
    assert (await http.get("/v1/ocr/engines")).json()["default"] == "tesseract"
    assert (await http.get("/v1/fleet", headers={"Authorization": ""})).status_code == 401
    assert "/v1/fleet/leases/{name}" in (await http.get("/openapi.json")).json()["paths"]

    lease = "/v1/fleet/leases/nightly"
    assert (await http.put(lease, json={"pods": 9, "seconds": 600})).json()["pods"] == 2
    assert (await http.put(lease, json={"pods": 0, "seconds": 600})).status_code == 422
    status = await http.get("/v1/fleet")
    assert [one["name"] for one in status.json()["leases"]] == ["nightly"]
    assert gateway.store.declared().token not in status.text
    assert [(await http.delete(lease)).status_code for _ in range(2)] == [200, 404]


def test_behind_a_proxy_pages_are_polled_for_a_batch_and_for_extraction(tmp_path):
    async def scenario(batch, model):
        options = {"env": ONE_WORKER, "settings": {"extract.url": model.url}, "pages_per_pod": 5}
        async with running_gateway(tmp_path, LITE, pods=1, poll=True, **options) as gateway:
            content = (batch.source / "bill.pdf").read_bytes()
            reply = await gateway.read(content, structured="true", schema="invoice")
            assert reply.json()["structured"]["fields"]["seller"] == "Stone House"
            assert [url.path for url, _ in gateway.sent] == ["/v1/ocr/jobs"] * 2
            return await asyncio.to_thread(batch.run, "--pods", gateway.http.base_url)

    with closing(Batch(tmp_path / "batch")) as batch, TextModel() as model:
        texts = ["court order", "Seller: Stone House"]
        write_scan(batch.source / "bill.pdf", texts)
        batch.env["PODBAKE_API_TOKEN"], model.reply = TOKEN, copy_labelled
        result = asyncio.run(scenario(batch, model))
    assert (result.returncode, batch.pages()) == (0, {"bill": texts}), result
    assert batch.summary()["workers"][0]["slots"] == 5 + 2


def test_both_modes_give_the_same_result(tmp_path, engine_venv):
    content, venv = (DOCUMENTS / "blank_middle.pdf").read_bytes(), engine_venv("surya")

    async def read(mode, server):
        manifest, env = surya_pods(mode, server.url, venv)
        options = {"env": env | {"PODBAKE_SURYA_DPI": "150"}, "settings": {"surya.venv": venv}}
        async with running_gateway(tmp_path / mode, manifest, pods=1, **options) as gateway:
            reply = await gateway.read(content)
            assert reply.status_code == 200, reply.text
            return reply.json(), {url.path for url, _ in gateway.sent}

    with ModelServer() as server:
        on_the_pod, pod_routes = asyncio.run(read("vllm-ocr", server))
        on_the_gateway, model_routes = asyncio.run(read("vllm", server))
    assert (pod_routes, model_routes) == ({"/v1/ocr"}, {"/v1/chat/completions"})
    assert on_the_gateway == on_the_pod
    assert (on_the_pod["engine"], on_the_pod["blank_pages"]) == ("surya", [1])
    assert TITLE in on_the_pod["text"]


def test_a_chat_call_whose_pod_dies_goes_to_another(tmp_path):
    chat = {"model": SURYA, "messages": [{"role": "user", "content": "Ciao"}]}
    killed = threading.Event()

    def answer(body):
        assert killed.wait(300)
        return "Salve"

    async def scenario(server):
        manifest, env = surya_pods("vllm", server.url, None)
        async with running_gateway(tmp_path, manifest, pods=2, env=env) as gateway:
            asking = asyncio.create_task(gateway.http.post("/v1/chat/completions", json=chat))
            await gateway.until(lambda: server.requests)
            first = gateway.sent[0][0].port
            urls = gateway.provider.urls
            victim = next(name for name in urls if urls[name].endswith(f":{first}"))
            await gateway.provider.terminate(victim)
            killed.set()
            assert (await asking).json()["choices"][0]["message"]["content"] == "Salve"
            assert [url.port == first for url, _ in gateway.sent] == [True, False]

            stream = await gateway.http.post("/v1/chat/completions", json=chat | {"stream": True})
            events = [line[6:] for line in stream.text.splitlines() if line.startswith("data: {")]
            deltas = [json.loads(event)["choices"][0]["delta"] for event in events]
            assert "".join(delta.get("content") or "" for delta in deltas) == "Salve"
            assert (await gateway.http.get("/v1/models")).json()["data"][0]["id"] == SURYA
            assert (await gateway.http.post("/v1/chat/completions", content="[")).status_code == 400

    with ModelServer(reply=answer) as server:
        asyncio.run(scenario(server))
