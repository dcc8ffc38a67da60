"""What the pipeline does for a model, and for an engine that finds nothing."""

import base64
import io
from contextlib import closing

import pytest
from PIL import Image, ImageOps

from podbake.runtime.engines.base import PageOptions
from podbake.runtime.reader import Reader, ReadOptions
from podbake.runtime.results import Page
from tests.support import EXPECTED
from tests.support.hubs import anyio_backend, hub, no_process_left, settings
from tests.support.model_server import DEEPSEEK, ModelServer
from tests.support.scans import LINES, SCANS, pdf, photograph, printed, saved, turned, written

__all__ = ["anyio_backend", "hub", "no_process_left", "settings"]
pytestmark = [pytest.mark.anyio, pytest.mark.slow]
GREEK = EXPECTED["scans"]["scan_greek.png"]["pages"][0].splitlines()


@pytest.fixture
async def model(hub):
    """model(source): the document that a model's "Testo." makes, and the pictures sent to it."""
    sent = []

    def reply(body):
        [url] = [p["image_url"]["url"] for p in body["messages"][0]["content"] if "image_url" in p]
        sent.append(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))
        return "Testo."

    async def read(source):
        sent.clear()
        return await reader.read(source, ReadOptions()), list(sent)

    with ModelServer(DEEPSEEK, reply=reply) as server:
        engines = hub(default_engine="deepseek", deepseek={"server_url": server.url})
        await engines.ready()
        with closing(Reader(engines.settings, engines)) as reader:
            yield read


async def test_a_model_gets_each_page_upright_and_in_colour(model):
    for lines, angle in ((LINES, 90), (LINES, 180), (LINES, -6), (GREEK * 3, 0), (GREEK * 3, -90)):
        document, sent = await model(saved(turned(printed(lines, ink="navy"), angle)))
        assert document.pages[0].angle == pytest.approx(angle, abs=0.3)
        assert sent[-1].mode == "RGB" and sent[-1].width > sent[-1].height
        assert len(sent) == (2 if angle == 180 else 1)


async def test_a_model_reads_born_digital_pages_itself_and_is_not_asked_about_an_edge(model):
    document, _ = await model(pdf(written(LINES[2:6])))
    assert (document.text, document.pages[0].source) == ("Testo.", "ocr")
    document, sent = await model(SCANS / "black_edge_back.pdf")
    assert (document.blank_pages, len(sent)) == ([1], 1)


async def test_what_a_model_writes_without_clear_print_is_warned_of(model):
    show_through = ImageOps.mirror(printed(LINES, ink=(215, 215, 215)))
    for picture in (photograph(), show_through):
        document, _ = await model(saved(picture))
        assert document.pages[0].noted("no_clear_print") and document.warnings


async def test_print_fails_and_a_photograph_does_not_when_an_engine_finds_nothing(hub, monkeypatch):
    async def nothing(_, bitmap, index, options):
        return Page(index=index, width=bitmap.width, height=bitmap.height)

    monkeypatch.setattr("podbake.runtime.engines.tesseract.TesseractEngine.read", nothing)
    engines = hub()
    pictures = {
        "a paragraph": printed(),
        "one word": printed(["ink"], (400, 200), letters=60),
        "faint print": printed(ink=(225, 225, 225)),
        "white on black": ImageOps.invert(printed()),
        "a caption": printed(LINES[2:3], at=(20, 20), on=ImageOps.expand(photograph(), 80, 255)),
        "a photograph": photograph(),
    }
    with closing(Reader(engines.settings, engines)) as reader:
        for name, picture in pictures.items():
            document = await reader.read(saved(picture), ReadOptions())
            assert document.lost == (name != "a photograph"), name


@pytest.mark.parametrize("given", [{"lang": "Auto"}, {"tesseract": {"lang": "auto"}}])
async def test_lang_auto_is_no_language_in_the_settings_either(hub, given):
    page = await hub(**given).get().read(printed(LINES[:1]), 0, PageOptions())
    assert page.meta["lang"] == "ita+eng"
