import asyncio
import json
import os
import signal

import pytest

from podbake.runtime.engines.base import PageOptions
from podbake.runtime.engines.worker import probe_bitmap
from podbake.runtime.errors import BadRequest, Unavailable
from podbake.runtime.settings import KINDS
from tests.support.engines import alive, until

pytestmark = pytest.mark.anyio

QUICK = {"instances": 1, "lang": "it"}


def pids(engines):
    return engines.describe()["engines"]["tesseract"].get("pids", [])


async def test_engines_are_found_by_name_alias_or_model(hub):
    engines = hub(surya={"accept_license": True, "model": "acme/Tuned"})
    names = [None, " PaddleOCR", "datalab-to/surya-ocr-2", "ACME/tuned", "DeepSeek-OCR"]
    found = [engines.get(name).name for name in names]
    assert found == ["tesseract", "paddle", "surya", "surya", "deepseek"]


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("olmocr", "no OCR engine named 'olmocr'. Choose from tesseract, paddle"),
        ("doctr", "or set PODBAKE_DOCTR_ENABLED=true"),
        ("surya", "PODBAKE_SURYA_ACCEPT_LICENSE"),
    ],
)
async def test_an_unknown_disabled_or_unlicensed_engine_is_a_bad_request(hub, name, said):
    with pytest.raises(BadRequest) as refusal:
        hub(doctr={"enabled": False}).get(name)
    assert said in refusal.value.detail


async def test_describing_starts_nothing_and_says_why_an_engine_cannot_be_used(hub):
    described = json.loads(json.dumps(hub(doctr={"enabled": False}).describe()))
    assert list(described["engines"]) == [kind.name for kind in KINDS]
    assert {name: engine["state"] for name, engine in described["engines"].items()} == {
        "tesseract": "idle",
        "paddle": "missing",
        "doctr": "disabled",
        "surya": "disabled",
        "deepseek": "missing",
        "granite": "missing",
    }
    assert "PODBAKE_DOCTR_ENABLED" in described["engines"]["doctr"]["reason"]
    assert described["detection"]["state"] == "missing"


async def test_a_pod_is_not_ready_without_its_default_engine_unless_it_only_serves_a_model(hub):
    with pytest.raises(Unavailable, match="no paddle venv"):
        await hub(default_engine="paddle").ready()
    await hub(default_engine="paddle", vllm={"model": "acme/chat"}).ready()
    with pytest.raises(Unavailable, match="model server"):
        await hub(default_engine="paddle", vllm={"model": "acme/chat", "preload": True}).ready()


async def test_obstacles_end_when_a_probe_finds_the_fault_mended(hub, settings):
    engines = hub(default_engine="paddle")
    obstacles = engines.obstacles()
    assert "no paddle venv" in (await anext(obstacles)).message
    await engines.reload(settings(default_engine="paddle", vllm={"model": "acme/chat"}))
    await engines.ready()
    assert [error async for error in obstacles] == []


async def test_a_reload_ends_only_the_pools_that_it_outdates_after_their_pages(hub, settings):
    engines = hub(tesseract=QUICK)
    engine = engines.get()
    await engines.start()
    await engines.ready()
    [first] = pids(engines)
    await engines.reload(settings(tesseract=QUICK, dpi=150, paddle={"instances": 3}))
    assert pids(engines) == [first]
    assert engines.get("paddle").slots == 3

    os.kill(first, signal.SIGSTOP)  # so that the page is still in hand
    reading = asyncio.create_task(engine.read(probe_bitmap(), 0, PageOptions()))
    await until(lambda: engines.describe()["engines"]["tesseract"]["pages"])
    reloading = asyncio.create_task(engines.reload(settings(tesseract={"lang": "en"})))
    await until(lambda: not pids(engines))
    os.kill(first, signal.SIGCONT)
    page = await reading
    assert (page.text, page.meta["lang"]) == ("Pagina 123", "ita")
    await reloading
    assert not alive(first)
    assert (await engine.read(probe_bitmap(), 1, PageOptions())).meta["lang"] == "eng"


async def test_a_closed_hub_starts_nothing_more_even_when_closed_while_loading(hub):
    engines = hub(tesseract=QUICK)
    engine = engines.get()
    await engines.start()
    await until(lambda: engines.describe()["engines"]["tesseract"]["state"] != "idle")
    await engines.close()
    with pytest.raises(Unavailable, match="shutting down"):
        await engine.read(probe_bitmap(), 0, PageOptions())
