"""The real surya client, in its venv, against the test server in each of its modes."""

import asyncio
import math
import os
import signal

import pytest
from PIL import Image

from podbake.runtime.engines.base import PageOptions
from podbake.runtime.engines.hub import Engines
from podbake.runtime.errors import BadRequest, PageFailed, Unavailable
from podbake.runtime.gpu import Governor
from podbake.runtime.processes import group_members
from podbake.runtime.settings import Settings
from podbake.runtime.settings.sections import GpuSettings
from tests.support.cards import SimulatedCard
from tests.support.engines import TRUTH, alive, clean_page, first_lines, lay_out, skip_ahead, until
from tests.support.model_server import COMMAND, LOGPROB, ModelServer, write_tokenizer

pytestmark = [pytest.mark.anyio, pytest.mark.slow, pytest.mark.usefixtures("offline_hub")]
TOP = "\n".join(TRUTH.split("\n")[:2])


@pytest.fixture(scope="module")
async def shared(engine_venv, tmp_path_factory):
    """One worker for most of the tests, as it takes seconds to import torch."""
    folder = tmp_path_factory.mktemp("surya")
    with ModelServer(key="k") as server:
        surya = {"accept_license": True, "venv": engine_venv("surya"), "api_key": "k"}
        surya |= {"server_url": server.url, "tokenizer": write_tokenizer(folder / "tokenizer.json")}
        engines = Engines(Settings(data=folder, surya=surya))
        yield server, engines
        await engines.close()


@pytest.fixture
def server(shared):
    server = shared[0]
    server.mode, server.reply, server.context = "ok", None, 18000
    server.on_request = lambda: None
    server.requests.clear()
    return server


@pytest.fixture
def read(shared):
    def read(bitmap=None, **options):
        return shared[1].get("surya").read(bitmap or first_lines(), 0, PageOptions(**options))

    return read


def div(label, html, box="100 200 600 800"):
    return f'<div data-bbox="{box}" data-label="{label}">{html}</div>'


async def test_it_reads_the_italian_page(server, read):
    page = await read(clean_page())
    assert page.text == TRUTH
    assert page.lines[0].bbox == pytest.approx((200, 250, 768, 280), abs=5)
    assert page.lines[0].conf == round(math.exp(LOGPROB), 4)
    assert server.tasks == ["page"] and not page.warnings


async def test_blocks_keep_their_order_labels_and_tables(server, read):
    table = "<table><tr><td>Rata</td><td>100,00</td></tr></table>"
    server.reply = lambda _: "".join(
        [
            div("Section-Header", "<h1>Rossi &amp; figli</h1>"),
            div("Text", "<p>nel vuoto</p>", box="900 0 1000 100"),
            div("Image", "<img/>"),
            div("Table", table, box="0 0 500 500"),
            div("Complex-Block", "<p>riquadro</p>"),
        ]
    )
    page = await read(first_lines().convert("RGB"))
    assert page.text == "Rossi & figli\nRata\t100,00\nriquadro"
    assert [region.label for region in page.regions] == [
        "SectionHeader",
        "Picture",
        "Table",
        "Figure",
    ]
    assert [(each.bbox, each.html) for each in page.tables] == [((0, 0, 825, 100), table)]
    assert page.meta["dropped_blocks"] == 1 and "dropped" in page.warnings[0]


async def test_a_cut_reply_is_resumed(server, read):
    server.mode = "cut"
    page = await read(clean_page())
    assert page.text == TRUTH
    assert page.meta["model_attempts"]["resumed"] == 3 and "truncated" not in page.meta


async def test_a_reply_still_cut_at_the_bound_is_flagged(server, read):
    page = await read(clean_page(), max_tokens=200, max_continuations=1)
    assert TRUTH.startswith(page.text) and 50 < len(page.text) < len(TRUTH)
    assert page.meta["truncated"] and "cut off" in page.warnings[0]
    assert len(server.requests) == 2


async def test_a_reply_that_fills_the_context_is_flagged(server, read):
    server.context = 600
    page = await read(clean_page())
    assert TRUTH.startswith(page.text) and page.text and page.meta["truncated"]


async def test_no_logprobs_is_no_confidence(server, read):
    server.mode = "no-logprobs"
    page = await read()
    assert page.text == TOP and page.meta["no_confidence"]
    assert {each.conf for each in (*page.lines, *page.regions)} == {None}


async def test_lost_accents_are_repaired_from_token_ids(server, read):
    server.mode = "accents"
    page = await read(clean_page(), max_tokens=500)
    assert page.text == TRUTH and page.meta["accents_repaired"] == 21


@pytest.mark.parametrize("text", ["město", "perché è Kovač", "città č ć ę ł", "Kovač\nPraha"])
async def test_letters_that_arrive_as_control_characters_are_repaired(server, read, text):
    server.mode, server.reply = "accents", lambda _: div("Text", text)
    page = await read()
    assert page.text == text and "unreadable" not in page.meta


async def test_control_characters_that_the_ids_do_not_give_are_counted(server, read):
    server.reply = lambda _: div("Text", "m\x1bsto, Kova\r")
    server.on_request = lambda: server.requests[-1].pop("return_token_ids")
    page = await read()
    assert page.text == "m\ufffdsto, Kova\ufffd" and page.meta["unreadable"] == 2


async def test_lost_accents_that_the_ids_do_not_give_are_counted(server, read):
    server.reply = lambda _: div("Text", "citt\ufffd e societ\ufffd")
    page = await read()
    assert page.text == "citt\ufffd e societ\ufffd" and page.meta["unreadable"] == 2


@pytest.mark.parametrize(
    ("mode", "tasks"),
    [
        ("loop-greedy", ["page", "page"]),
        ("loop", ["page", "page", "layout", "block", "block"]),
        ("prose", ["page", "layout", "block", "block"]),
    ],
)
async def test_a_bad_reply_is_retried_then_read_by_blocks(server, read, mode, tasks):
    server.mode = mode
    page = await read()
    assert (page.text, server.tasks) == (TOP, tasks)
    assert page.meta.get("read_by_blocks", False) == ("layout" in tasks)
    assert not page.warnings


async def test_a_repair_reads_by_blocks(server, read):
    assert (await read(repair=True)).text == TOP
    assert server.tasks == ["layout", "block", "block"]


async def test_a_loop_that_stays_is_cut_and_flagged(server, read):
    server.mode = "loop-always"
    page = await read()
    assert page.text.startswith(TOP) and page.text.count("ai sensi di legge") == 1
    assert page.meta["repeat_detected"] and len(server.requests) == 4


async def test_one_failed_request_is_retried(server, read):
    server.on_request = lambda: setattr(server, "mode", "ok" if server.requests[1:] else "drop")
    assert (await read()).text == TOP


@pytest.mark.parametrize(
    ("mode", "said"),
    [
        ("http-400", "HTTP 400: the test server"),
        ("http-500", "HTTP 500: the test server"),
        ("not-json", "no chat completion.*Sign in"),
        ("drop", "dropped the request"),
        ("empty", "said nothing"),
        ("prose-always", "holds no blocks.*shows a document"),
    ],
)
async def test_a_failure_is_never_an_empty_page(server, read, mode, said):
    server.mode = mode
    with pytest.raises(PageFailed, match=said):
        await read()


async def test_a_page_with_a_failed_block_is_a_failure(server, read):
    server.on_request = lambda: setattr(server, "mode", "http-500" if server.requests[2:] else "ok")
    with pytest.raises(PageFailed, match="HTTP 500"):
        await read(repair=True)


async def test_a_blank_bitmap_is_an_empty_page(server, read):
    assert (await read(Image.new("L", (300, 300), 255))).text == ""


async def test_one_process_has_every_lane_and_gives_them_up_when_callers_leave(
    shared, server, read
):
    server.mode = "hang"
    pages = [asyncio.create_task(read(Image.new("L", (280, 280)))) for _ in range(32)]
    await until(lambda: server.running == 32)
    assert shared[1].describe()["engines"]["surya"]["running"] == 1
    for page in pages:
        page.cancel()
    await until(lambda: server.running == 0)


async def test_a_worker_killed_in_mid_request_is_replaced(shared, server, read):
    server.mode = "hang"
    page = asyncio.create_task(read())
    await until(lambda: server.running, seconds=300)
    [pid] = shared[1].describe()["engines"]["surya"]["pids"]
    os.kill(pid, signal.SIGKILL)
    server.mode = "ok"
    assert (await page).text == TOP and not alive(pid)


async def test_a_page_has_a_deadline_and_a_dead_external_server_is_named(hub, engine_venv):
    with ModelServer(mode="hang") as server:
        surya = {"accept_license": True, "venv": engine_venv("surya"), "server_url": server.url}
        engine = hub(surya=surya | {"page_timeout_s": 5000}).get("surya")
        page = asyncio.create_task(engine.read(first_lines(), 0, PageOptions()))
        await until(lambda: server.running, seconds=300)
        skip_ahead(5000)
        with pytest.raises(PageFailed, match="within 5000 s"):
            await page
        await until(lambda: not server.running)
    with pytest.raises(Unavailable, match="cannot be reached"):
        await engine.read(first_lines(), 0, PageOptions())


async def test_its_managed_server_returns_after_a_kill_and_an_eviction(hub, engine_venv, tmp_path):
    governor = Governor(GpuSettings(poll_s=0.001), SimulatedCard())
    engines = hub(
        governor,
        surya={"accept_license": True, "venv": engine_venv("surya")},
        vllm={"command": [*COMMAND, "--mode", "hang", "--once", str(tmp_path / "asked")]},
    )

    def server_pid():
        return engines.describe()["engines"]["surya"]["server"]["pid"]

    def read():
        return engines.get("surya").read(first_lines(), 0, PageOptions())

    pages = asyncio.gather(read(), read(), read())
    await until((tmp_path / "asked").exists, seconds=300)
    os.kill(killed := server_pid(), signal.SIGKILL)
    assert [page.text for page in await pages] == [TOP] * 3
    evicted = server_pid()
    await governor.release()
    assert group_members(killed) == group_members(evicted) == []
    assert (await read()).text == TOP


async def test_the_licence_must_be_accepted(hub):
    with pytest.raises(BadRequest, match="licence") as refusal:
        hub().get("surya")
    assert "PODBAKE_SURYA_ACCEPT_LICENSE" in refusal.value.hint


async def test_a_venv_without_surya_is_named(hub, tmp_path):
    engine = hub(surya={"accept_license": True, "venv": lay_out(tmp_path / "venv")}).get("surya")
    with pytest.raises(Unavailable, match="holds no surya-ocr"):
        await engine.read(first_lines(), 0, PageOptions())
