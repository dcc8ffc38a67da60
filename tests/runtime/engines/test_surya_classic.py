import pytest
from PIL import Image

from podbake.runtime.engines.base import PageOptions
from podbake.runtime.errors import BadRequest, Unavailable
from tests.support.classic_surya import classic_venv

pytestmark = [pytest.mark.anyio, pytest.mark.slow, pytest.mark.usefixtures("offline_hub")]
BITMAP = Image.new("L", (400, 100), 200)


@pytest.fixture
def classic(engine_venv):
    folder = classic_venv(engine_venv("surya"))
    return folder, {"accept_license": True, "venv": folder / "venv"}


async def test_classic_surya_gives_its_text_lines(hub, classic):
    folder, settings = classic
    models = {"detection_model": str(folder / "det"), "recognition_model": str(folder / "rec")}
    engines = hub(surya=settings | models)
    page = await engines.get("surya").read(BITMAP, 0, PageOptions(lang="ita"))
    [line] = page.lines
    assert set(page.text) == {"à"} and 0.9 < line.conf <= 1
    assert line.bbox == pytest.approx((0, 0, 400, 100), abs=5)
    assert page.meta["lang"] == "it"
    assert engines.describe()["engines"]["surya"]["version"] == "0.6.4"
    with pytest.raises(BadRequest, match="language xx"):
        await engines.get("surya").read(BITMAP, 0, PageOptions(lang="xx"))


async def test_missing_weights_say_where_to_put_them(hub, classic):
    with pytest.raises(Unavailable, match="weights cannot be loaded") as failure:
        await hub(surya=classic[1]).get("surya").read(BITMAP, 0, PageOptions())
    assert "data/models/surya_det3" in failure.value.hint
