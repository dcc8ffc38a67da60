import asyncio
import io
import signal
from contextlib import closing

import psutil
import pypdfium2 as pdfium
import pytest
from PIL import Image, ImageChops

from podbake.runtime.errors import BadRequest, PageFailed
from podbake.runtime.pages import Rasteriser
from podbake.runtime.settings import Settings
from tests.support.pod import DOCUMENTS

SCAN = DOCUMENTS / "clean_scan.pdf"
run = asyncio.run


@pytest.fixture(scope="module")
def rasteriser():
    rasteriser = Rasteriser(Settings(raster_workers=1, render_pixels=1_000_000))
    yield rasteriser
    rasteriser.close()


def _form_with_a_second_page():
    with pdfium.PdfDocument(DOCUMENTS / "form.pdf") as pdf:
        pdf.new_page(100, 100)
        pdf.save(output := io.BytesIO())
    return output.getvalue()


@pytest.mark.parametrize(
    ("name", "index"), [("rotate.pdf", 1), ("three_pages_g4.tif", 2), ("form", 0)]
)
def test_a_page_split_off_renders_the_same(rasteriser, name, index):
    source = _form_with_a_second_page() if name == "form" else DOCUMENTS / name
    single = run(rasteriser.split(source, index))
    assert run(rasteriser.count(single)) == 1
    whole, alone = run(rasteriser.render(source, index, 72)), run(rasteriser.render(single, 0, 72))
    assert not whole.ink["blank"]
    # A field's text is smoothed a little differently once it is part of the page.
    blurred = [page.bitmap.convert("L").reduce(6) for page in (whole, alone)]
    assert ImageChops.difference(*blurred).getextrema()[1] <= (25 if name == "form" else 0)


@pytest.mark.parametrize("kind", ["PDF", "PNG"])
@pytest.mark.parametrize(("paper", "mode"), [((200, 40, 10), "RGB"), ((90, 90, 90), "L")])
def test_colours_are_kept_and_grey_is_one_channel(rasteriser, kind, paper, mode):
    Image.new("RGB", (33, 20), paper).save(file := io.BytesIO(), kind)
    bitmap = run(rasteriser.render(file.getvalue(), 0, 72)).bitmap
    assert (bitmap.mode, bitmap.size) == (mode, (33, 20))
    assert bitmap.convert("RGB").getpixel((30, 18)) == pytest.approx(paper, abs=3)


def test_huge_page_is_scaled_down_before_rendering(rasteriser):
    bitmap = run(rasteriser.render(DOCUMENTS / "huge_mediabox.pdf", 0, 1200)).bitmap
    assert bitmap.width * bitmap.height == pytest.approx(1_000_000, rel=0.01)


def test_junk_before_a_pdf(rasteriser):
    assert run(rasteriser.count(b"\xef\xbb\xbf\r\n" + SCAN.read_bytes())) == 1


def test_missing_page_fails_alone_and_missing_file_is_bad_input(rasteriser, tmp_path):
    with pytest.raises(PageFailed):
        run(rasteriser.render(DOCUMENTS / "rotate.pdf", 7, 72))
    with pytest.raises(BadRequest, match="No such file"):
        run(rasteriser.count(tmp_path / "gone.pdf"))


async def _interrupted(rasteriser, ending, asking):
    await rasteriser.count(SCAN)
    worker = psutil.Process(rasteriser._idle[0].process.pid)
    worker.suspend()
    answer = asyncio.create_task(asking)
    await asyncio.sleep(0)
    worker.send_signal(ending)
    worker.resume()
    return await answer


def test_renderer_that_is_killed_is_replaced_and_asked_again(rasteriser):
    assert run(_interrupted(rasteriser, signal.SIGKILL, rasteriser.count(SCAN))) == 1


def test_page_that_takes_too_long_is_not_tried_again(rasteriser):
    with pytest.raises(PageFailed, match="took over 120 s"):
        run(_interrupted(rasteriser, signal.SIGALRM, rasteriser.render(SCAN, 0, 72)))
    assert run(rasteriser.count(SCAN)) == 1


def test_page_that_kills_two_renderers_fails(monkeypatch):
    monkeypatch.setattr("sys.executable", "/bin/false")
    with closing(Rasteriser(Settings())) as doomed, pytest.raises(PageFailed, match="died twice"):
        run(doomed.render(SCAN, 0, 72))


def test_the_renderer_gets_no_secret(monkeypatch):
    secrets = ("PODBAKE_API_TOKEN", "CODERAI_API_TOKEN", "HF_TOKEN", "RUNPOD_API_KEY", "PATHWORD")
    for name in secrets:
        monkeypatch.setenv(name, "made up")
    with closing(Rasteriser(Settings())) as rasteriser:
        assert run(rasteriser.count(SCAN)) == 1
        environment = psutil.Process(rasteriser._idle[0].process.pid).environ()
    assert "PATH" in environment and not environment.keys() & secrets
