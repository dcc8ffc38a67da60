import asyncio
import os
import shutil
import signal
from pathlib import Path

import pytest
from PIL import Image

from podbake.runtime.engines.base import PageOptions
from podbake.runtime.engines.languages import iso_languages, paddle_language, tesseract_languages
from podbake.runtime.errors import BadRequest, PageFailed, Unavailable
from podbake.runtime.reader import Reader, ReadOptions
from tests.support import CASES, EXPECTED
from tests.support.engines import TRUTH, alive, clean_page, first_lines, text_box_fraction, until

pytestmark = pytest.mark.anyio

FIRST_LINES = "\n".join(TRUTH.splitlines()[:2])


def installed(language):
    return next(Path("/usr/share").glob(f"tesseract*/**/{language}.traineddata"))


@pytest.mark.parametrize(
    ("text", "tesseract", "iso", "paddle"),
    [
        *[(name, ["ita"], ["it"], "it") for name in ("it", "ITA", " it-IT ", "it_CH", "Italian")],
        ("it, en+ita", ["ita", "eng"], ["it", "en"], "it"),
        ("zh", ["chi_sim"], ["zh"], "ch"),
        ("ita_old", ["ita_old"], ["ita_old"], "ita_old"),
    ],
)
def test_languages_are_taken_as_people_write_them(text, tesseract, iso, paddle):
    assert tesseract_languages(text) == tesseract
    assert iso_languages(text) == iso
    assert paddle_language(text) == paddle


@pytest.mark.parametrize("text", ["../ita", "+", "~eng", "ita\0", "x" * 100])
def test_a_language_cannot_name_a_path_or_an_option(text):
    with pytest.raises(BadRequest, match="is not a language"):
        tesseract_languages(text)


async def test_one_loaded_worker_reads_in_each_language_and_outlives_bad_requests(hub):
    engines = hub()
    engine = engines.get("Tesseract")
    page = await engine.read(first_lines().convert("RGB"), 4, PageOptions())
    assert (page.text, page.index, page.meta) == (FIRST_LINES, 4, {"lang": "ita+eng"})
    assert all(0.8 < line.conf <= 1 for line in page.lines)
    assert {region.label for region in page.regions} == {"Text"}

    with pytest.raises(BadRequest, match=r'no data for "tam" \(installed: .*ita') as refusal:
        await engine.read(first_lines(), 0, PageOptions(lang="it+ta"))
    assert "tesseract-ocr-tam" in refusal.value.hint
    with pytest.raises(PageFailed, match="40000 x 8 pixels"):
        await engine.read(Image.new("L", (40_000, 8), 255), 0, PageOptions())
    assert (await engine.read(Image.new("L", (1, 1), 255), 0, PageOptions())).text == ""

    page = await engine.read(first_lines(), 0, PageOptions(lang="it", repair=True))
    assert (page.text, page.meta) == (FIRST_LINES, {"lang": "ita"})
    state = engines.describe()["engines"]["tesseract"]
    assert (state["running"], state["restarts"]) == (1, 0)


@pytest.mark.slow
async def test_language_data_comes_from_a_mounted_folder(hub, tmp_path):
    engine = hub(tesseract={"tessdata": tmp_path}).get()
    with pytest.raises(Unavailable, match="installed: none") as missing:
        await engine.read(first_lines(), 0, PageOptions())
    assert f"put eng.traineddata in {tmp_path}" in missing.value.hint

    shutil.copy(installed("ita"), tmp_path / "Mine.traineddata")
    page = await engine.read(first_lines(), 0, PageOptions())
    assert (page.text, page.meta) == (FIRST_LINES, {"lang": "mine"})

    (tmp_path / "eng.traineddata").write_bytes(b"")
    with pytest.raises(Unavailable, match=r"cannot load .*eng\.traineddata"):
        await engine.read(first_lines(), 0, PageOptions(lang="mine+en"))


@pytest.mark.slow
async def test_every_document_case_is_read_exactly(hub):
    engines = hub()
    cases = {name: case for name, case in EXPECTED["documents"].items() if "pages" in case}
    reader = Reader(engines.settings, engines)
    try:
        reading = (reader.read(CASES / case["file"], ReadOptions()) for case in cases.values())
        documents = dict(zip(cases, await asyncio.gather(*reading), strict=True))
    finally:
        reader.close()
    read = {name: [page.text for page in document.pages] for name, document in documents.items()}
    assert read == {name: case["pages"] for name, case in cases.items()}
    for name, case in cases.items():
        assert not documents[name].unread_pages, name
        for page in documents[name].pages if "text_box_fraction" in case else ():
            expected = pytest.approx(case["text_box_fraction"], abs=0.01)
            assert text_box_fraction(page) == expected, name


@pytest.mark.slow
async def test_killing_the_worker_in_mid_page_gives_the_right_text_and_leaves_no_process(hub):
    engines = hub(tesseract={"instances": 1})
    await engines.ready()
    [pid] = engines.describe()["engines"]["tesseract"]["pids"]
    os.kill(pid, signal.SIGSTOP)  # so that it cannot finish first
    reading = asyncio.create_task(engines.get().read(clean_page(), 0, PageOptions()))
    await until(lambda: engines.describe()["engines"]["tesseract"]["pages"])
    os.kill(pid, signal.SIGKILL)
    assert (await reading).text == TRUTH
    assert not alive(pid)
    assert engines.describe()["engines"]["tesseract"]["restarts"] == 1
