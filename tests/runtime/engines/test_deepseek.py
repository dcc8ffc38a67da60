import asyncio
import gc

import pytest

from podbake.runtime.engines.base import PageOptions
from podbake.runtime.errors import PageFailed, Unavailable
from tests.support.engines import TRUTH, clean_page, first_lines
from tests.support.model_server import COMMAND, DEEPSEEK, ModelServer

pytestmark = [pytest.mark.anyio, pytest.mark.slow, pytest.mark.usefixtures("offline_hub")]
TOP = TRUTH.split("\n")[:2]


@pytest.fixture
def server():
    with ModelServer(DEEPSEEK) as running:
        yield running


async def read(hub, server, options=None, **settings):
    engine = hub(deepseek={"server_url": server.url, **settings}).get("deepseek")
    return await engine.read(first_lines(), 0, options or PageOptions())


async def test_it_reads_the_italian_page_through_a_managed_server(hub):
    engine = hub(vllm={"command": COMMAND}).get("deepseek")
    page = await engine.read(clean_page(), 3, PageOptions())
    assert (page.index, page.text.split("\n\n")) == (3, TRUTH.split("\n"))
    assert page.lines[0].bbox == pytest.approx((200, 250, 768, 280), abs=5)


async def test_it_sends_the_recipes_sampling_and_resumes_a_cut_reply(hub, server):
    page = await read(hub, server, PageOptions(max_tokens=70))
    assert [line.text for line in page.lines] == TOP
    assert page.meta["model_attempts"]["resumed"] == 2
    assert server.requests[0]["skip_special_tokens"] is False
    assert server.requests[0]["vllm_xargs"]["ngram_size"] == 30


async def test_a_server_that_starts_again_instead_of_resuming_doubles_nothing(hub, server):
    server.reply = lambda body: TRUTH
    server.on_request = lambda: server.requests[-1].pop("continue_final_message", None)
    page = await read(hub, server, PageOptions(max_tokens=100))
    assert page.text == TRUTH[:100].strip() and page.meta["truncated"]


async def test_a_loop_is_read_again_with_the_repair_prompt(hub, server):
    server.mode = "loop"
    page = await read(hub, server)
    assert page.text.split("\n") == TOP and page.meta["repaired"]
    assert server.tasks == ["grounded", "plain"]


async def test_a_caller_may_schedule_the_repair_itself(hub, server):
    server.mode = "loop"
    assert (await read(hub, server, repair=False)).meta["repeat_detected"]
    assert (await read(hub, server, PageOptions(repair=True))).text.split("\n") == TOP
    assert server.tasks == ["grounded", "plain"]


async def test_a_loop_that_stays_is_cut_and_flagged(hub, server):
    server.mode = "loop-always"
    page = await read(hub, server)
    assert page.text.count("ai sensi di legge") == 1 and page.meta["repeat_detected"]


async def test_failures_are_errors(hub, server):
    server.mode = "http-500"
    with pytest.raises(PageFailed, match="HTTP 500: the test server"):
        await read(hub, server)
    with pytest.raises(Unavailable, match="`org/other` does not exist"):
        await read(hub, server, model="org/other")


async def test_a_sent_page_is_freed_without_the_cycle_collector(hub, server):
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        await read(hub, server)
        gc.collect()
        held = [each for each in gc.get_referents(*gc.garbage) if isinstance(each, bytes)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert not [body[:60] for body in held if b"data:image/png" in body]


async def test_readiness_probes_share_one_prediction(hub, server):
    engines = hub(default_engine="deepseek", deepseek={"server_url": server.url})
    await asyncio.gather(*(engines.ready() for _ in range(5)))
    await engines.ready()
    assert len(server.requests) == 1
