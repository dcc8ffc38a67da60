"""The granite engine against the stand-in, for the faults that real weights do not show at will."""

import pytest

from podbake.runtime.engines.base import PageOptions
from podbake.runtime.errors import PageFailed
from tests.support.engines import TRUTH, first_lines
from tests.support.model_server import GRANITE, ModelServer

pytestmark = [pytest.mark.anyio, pytest.mark.slow]
TOP = TRUTH.split("\n")[:2]


@pytest.fixture
def server():
    with ModelServer(GRANITE) as running:
        yield running


@pytest.fixture
def read(hub, server):
    engine = hub(granite={"server_url": server.url}).get("granite-docling")
    return lambda **options: engine.read(first_lines(), 0, PageOptions(**options))


async def test_a_reply_cut_inside_a_tag_is_resumed(server, read):
    page = await read(max_tokens=20, max_continuations=20)
    assert page.text.split("\n") == TOP and not page.warnings
    assert server.requests[0]["skip_special_tokens"] is False


async def test_a_reply_that_stays_cut_is_flagged_and_holds_no_part_of_a_tag(server, read):
    server.reply = lambda _: "<text><loc_1><loc_2><loc_3><loc_4>Visto</text>"
    page = await read(max_tokens=43, max_continuations=0)
    assert page.text == "Visto" and page.meta["truncated"]


async def test_a_loop_is_read_again_with_sampling(server, read):
    server.mode = "loop-greedy"
    page = await read()
    assert page.text.split("\n") == TOP and page.meta["repaired"]
    assert [body["temperature"] for body in server.requests] == [0, 0.2]


@pytest.mark.parametrize(
    ("start", "unit"),
    [
        ("<text>", "ai sensi di legge "),
        ("", "<text><loc_1><loc_2><loc_3><loc_4>ai sensi di legge</text>\n"),
        ("<otsl>", "<fcel>ai sensi di legge<fcel>4<nl>"),
    ],
)
async def test_a_loop_that_stays_is_cut_and_flagged(server, read, start, unit):
    server.reply = lambda _: start + unit * 2000
    page = await read()
    assert 1 <= page.text.count("ai sensi di legge") <= 10 and page.meta["repeat_detected"]


async def test_a_server_that_strips_the_tags_is_named(server, read):
    server.reply = lambda _: "ItemDepotRopeGullhaven"
    page = await read()
    assert page.text == "ItemDepotRopeGullhaven" and "no DocTags" in page.warnings[0]


async def test_a_dead_server_is_an_error(server, read):
    server.mode = "drop"
    with pytest.raises(PageFailed, match="dropped the request"):
        await read()
