import shutil

import pytest
from PIL import Image

from podbake.runtime.engines.base import PageOptions
from podbake.runtime.errors import Unavailable
from podbake.runtime.workers.paddle import parse_v2, parse_v3
from podbake.runtime.workers.protocol import WorkerError
from tests.support import EXPECTED
from tests.support.engines import (
    TRUTH,
    character_errors,
    clean_page,
    first_lines,
    text_box_fraction,
)
from tests.support.overlay import overlay
from tests.support.weights import paddle_models

pytestmark = pytest.mark.anyio

CORNERS = [[10, 22], [90, 20], [91, 40], [11, 42]]
LINE = {"text": "città", "bbox": [10, 20, 91, 42], "conf": 0.9877}
# What PaddleOCR 2 imports that 3 does not.
VERSION_2 = (
    *("paddleocr==2.10.0", "albucore==0.0.24", "albumentations==2.0.8", "beautifulsoup4"),
    *("imageio", "lazy-loader", "lmdb", "lxml", "python-docx", "rapidfuzz", "scikit-image"),
    *("scipy", "simsimd", "soupsieve", "stringzilla", "tifffile"),
)


@pytest.fixture(scope="module")
def venv(engine_venv):
    return engine_venv("paddle")


@pytest.fixture(scope="module")
def models(venv):
    return paddle_models(venv)


@pytest.fixture(scope="module")
def paddle_2(venv):
    return overlay("paddle-2", venv, VERSION_2) / "venv"


def test_results_of_both_versions_give_the_same_lines():
    page = {"rec_texts": ["città", " "], "rec_scores": [0.98765, 0.1], "rec_polys": [CORNERS] * 2}
    assert parse_v3([page | {"dt_polys": [[[0, 0]] * 4] * 3}]) == [LINE]
    assert parse_v2([[[CORNERS, ("città", 0.98765)]]]) == [LINE]
    assert parse_v2([None]) == []


@pytest.mark.parametrize("parse", [parse_v2, parse_v3])
@pytest.mark.parametrize(
    "result",
    [
        None,
        [],
        [{"texts": ["città"]}],
        [{"rec_texts": ["città"], "rec_scores": [], "rec_polys": []}],
        [[[CORNERS, "città", 0.9]]],
    ],
)
def test_an_unknown_shape_is_an_error(parse, result):
    with pytest.raises(WorkerError, match="unknown shape"):
        parse(result)


@pytest.mark.slow
async def test_real_weights_from_the_data_folder_read_the_italian_page(
    hub, venv, models, tmp_path, no_network
):
    shutil.copytree(models, tmp_path / "data/models/paddle")
    engines = hub(paddle={"venv": venv})
    page = await engines.get("paddle").read(clean_page(), 0, PageOptions(lang="ita"))
    assert character_errors(page.text) < 0.01
    assert "Niccolò" in page.text
    box = EXPECTED["documents"]["clean.png"]["text_box_fraction"]
    assert text_box_fraction(page) == pytest.approx(box, abs=0.01)
    assert all(0.8 < line.conf <= 1 for line in page.lines)

    blank = await engines.get("paddle").read(Image.new("RGB", (99, 99), "white"), 1, PageOptions())
    assert blank.lines == []
    state = engines.describe()["engines"]["paddle"]
    assert (state["version"][0], state["device"], state["vram"]) == ("3", "cpu", 0)
    assert not no_network


@pytest.mark.slow
async def test_paddleocr_2_reads_with_the_same_weights(hub, paddle_2, models, no_network):
    engines = hub(paddle={"venv": paddle_2, "models": models})
    page = await engines.get("paddle").read(first_lines(), 0, PageOptions())
    assert character_errors(page.text, "\n".join(TRUTH.split("\n")[:2])) < 0.02
    blank = await engines.get("paddle").read(Image.new("RGB", (99, 99), "white"), 1, PageOptions())
    assert blank.lines == []
    assert engines.describe()["engines"]["paddle"]["version"] == "2.10.0"
    assert not no_network


@pytest.mark.slow
async def test_missing_weights_say_where_to_put_them(hub, venv, tmp_path, no_network):
    async def error(**paddle):
        with pytest.raises(Unavailable) as raised:
            engine = hub(paddle={"venv": venv, **paddle}).get("paddle")
            await engine.read(clean_page(), 0, PageOptions())
        return raised.value.detail

    assert f"{tmp_path}/absent is not a folder" in await error(models=tmp_path / "absent")
    assert f"a detection model into {tmp_path}/det" in await error(models=tmp_path)
    assert not no_network
    assert f"{tmp_path}/data/models/paddle/det" in await error()
    assert no_network
