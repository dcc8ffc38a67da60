import asyncio
import os
import shutil
import subprocess
import sysconfig

import pytest

from podbake.runtime.engines.base import PageOptions
from podbake.runtime.engines.marks import detector_marks, layout_marks, without_duplicates
from podbake.runtime.errors import BadRequest, Unavailable
from podbake.runtime.results import Page, Region
from tests.support import ROOT
from tests.support.engines import alive, clean_page, lay_out, overlap
from tests.support.stamped_pages import stamped, text_page
from tests.support.weights import detector_weights

pytestmark = pytest.mark.anyio

BOX, INSIDE, APART = (0, 0, 100, 100), (10, 10, 60, 60), (0, 200, 100, 300)
ULTRALYTICS = [("ultralytics/__init__.py", "")]


@pytest.fixture(scope="module")
def venv(engine_venv):
    return engine_venv("surya")


def region(label, box=BOX, conf=0.9):
    return Region(label=label, bbox=box, conf=conf)


def page_of(bitmap, **fields):
    return Page(index=3, width=bitmap.width, height=bitmap.height, **fields)


@pytest.mark.parametrize(
    ("labels", "kind"),
    [
        ("Signature handwritten_sign FIRMA Firme autograph signature_stamp", "signature"),
        ("stamp Seal companyseal Timbro timbri sigillo marca-da-bollo", "stamp"),
        ("Picture Image figure graphic Immagine", "stamp"),
        ("Text SectionHeader Table paragraph figure_title ImageCaption design timestamp", None),
    ],
)
def test_layout_labels_in_english_and_italian(labels, kind):
    for label in labels.split():
        marks = layout_marks([region(label)], 7)
        assert [(m.type, m.source, m.page) for m in marks] == [(kind, "layout", 7)] * bool(kind)


@pytest.mark.parametrize(
    ("layout", "detector", "kept"),
    [
        ([region("timbro")], [region("stamp", INSIDE, 0.4)], ["stamp"]),
        ([region("Picture")], [region("signature", INSIDE)], ["signature"]),
        ([region("timbro")], [region("signature", INSIDE)], ["timbro", "signature"]),
        ([region("timbro", APART)], [region("stamp")], ["stamp", "timbro"]),
        ([], [region("seal", conf=0.5), region("class_0", INSIDE)], ["class_0"]),
        ([], [region("stamp"), region("firma")], ["stamp", "firma"]),
        ([region("seal", (5, 5, 5, 5), None)], [region("stamp")], ["stamp", "seal"]),
    ],
)
def test_each_thing_is_reported_once(layout, detector, kept):
    marks = without_duplicates(layout_marks(layout, 0) + detector_marks(detector, 0))
    assert [mark.label for mark in marks] == kept


async def test_layout_needs_no_detector_and_says_when_an_engine_gives_none(hub):
    engines, bitmap = hub(), clean_page()
    page = page_of(bitmap, text="Firma e timbro", regions=[region("Text"), region("firma", APART)])
    assert [mark.bbox for mark in await engines.detect(bitmap, page, "layout")] == [APART]
    assert await engines.detect(bitmap, page, "off") == []
    assert not page.notes

    page.regions = []
    assert await engines.detect(bitmap, page, "layout") == []
    assert "detect=detector" in page.warnings[0]


async def test_the_detector_is_sought_in_suryas_venv_first_and_needs_weights(hub, tmp_path):
    engines, venvs = hub(), tmp_path / "data/venvs"
    with pytest.raises(Unavailable, match="needs ultralytics, which is in no venv"):
        await engines.check_detect("both")

    lay_out(venvs / "surya")
    lay_out(venvs / "paddle", ULTRALYTICS)
    with pytest.raises(BadRequest, match="no weights") as missing:
        await engines.check_detect("detector")
    weights = tmp_path / "data/models/signature-yolo.pt"
    assert str(weights) in missing.value.hint

    weights.parent.mkdir()
    weights.touch()
    assert engines.describe()["detection"]["venv"] == str(venvs / "paddle")
    lay_out(venvs / "surya", ULTRALYTICS)
    await engines.reload(engines.settings)
    assert engines.describe()["detection"]["venv"] == str(venvs / "surya")


@pytest.mark.slow
async def test_a_trained_detector_finds_marks_on_pages_that_it_has_not_seen(
    hub, settings, venv, tmp_path, no_network
):
    weights = tmp_path / "weights.pt"
    weights.write_bytes(b"not a model")
    chosen = {"surya": {"venv": venv}, "detect": {"model_path": weights}}
    engines = hub(**chosen)
    with pytest.raises(Unavailable, match=r"weights\.pt is not a YOLO model"):
        await engines.check_detect("detector")

    shutil.copy(detector_weights(venv), weights)
    await engines.reload(engines.settings)
    kinds = [("stamp", "signature"), ("stamp",), ("signature",), ()]
    for seed in range(1000, 1016):
        bitmap, boxes = stamped(text_page(seed), seed, kinds[seed % 4])
        marks = await engines.detect(bitmap, page_of(bitmap), "detector")
        assert sorted(mark.type for mark in marks) == sorted(boxes), seed
        for mark in marks:
            assert overlap(mark.bbox, boxes[mark.type]) > 0.6, seed
            assert (mark.source, mark.page) == ("detector", 3)

    bitmap, boxes = stamped(clean_page(), 2000)
    page = await engines.get("tesseract").read(bitmap, 0, PageOptions())
    page.regions += [region("Picture", boxes["stamp"]), region("timbro", APART)]
    marks = await engines.detect(bitmap, page, "both")
    found = sorted((mark.type, mark.source) for mark in marks)
    assert found == [("signature", "detector"), ("stamp", "detector"), ("stamp", "layout")]

    [pid] = engines.describe()["detection"]["pids"]
    await engines.reload(settings(**chosen | {"detect": {"model_path": weights, "conf": 1}}))
    assert await engines.detect(bitmap, page, "detector") == []
    assert alive(pid)
    assert not no_network


IN_PROCESS = """
import asyncio, os, site, sys, psutil
site.addsitedir(sys.argv[3])
from podbake.runtime.engines.hub import Engines
from podbake.runtime.results import Page
from podbake.runtime.settings import Settings
from tests.support.stamped_pages import stamped, text_page

async def main():
    engines = Engines(Settings(data=sys.argv[1], detect={"model_path": sys.argv[2]}))
    bitmap, _ = stamped(text_page(1000), 1000)
    marks = await engines.detect(bitmap, Page(index=0, width=1, height=1), "detector")
    print(sorted(mark.type for mark in marks), engines.describe()["detection"]["venv"])
    print(psutil.Process().children(), os.environ.get("OMP_NUM_THREADS"))
    await engines.close()

asyncio.run(main())
"""


@pytest.mark.slow
async def test_ultralytics_beside_the_runtime_is_used_in_process(venv, tmp_path, no_network):
    packages = sysconfig.get_path("purelib")
    command = [venv / "bin/python", "-c", IN_PROCESS, tmp_path, detector_weights(venv), packages]
    environment = {name: text for name, text in os.environ.items() if name != "OMP_NUM_THREADS"}
    output = await asyncio.to_thread(
        subprocess.check_output, command, cwd=ROOT, env=environment, text=True
    )
    assert output.splitlines() == ["['signature', 'stamp'] in process", "[] None"]
    assert not no_network
