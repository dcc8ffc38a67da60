"""What only a real card shows: its memory, and the engines that run on it without a server."""

import pytest

from podbake.runtime.doctor import diagnose
from podbake.runtime.gpu import own_card
from podbake.runtime.processes import group_members
from podbake.runtime.results import Page
from podbake.runtime.venvs import find_venv, uses_cuda
from tests.runtime.gpu.real import (
    PROFILES,
    errors,
    read,
    require_venvs,
    running,
    server_pid,
    succeed,
)
from tests.support import KEPT
from tests.support.cards import GB
from tests.support.classic_surya import classic_venv
from tests.support.engines import clean_page, overlap, until
from tests.support.stamped_pages import stamped
from tests.support.weights import detector_weights

pytestmark = [pytest.mark.gpu, pytest.mark.anyio, pytest.mark.timeout(3600)]
DETECTOR_PROFILE = """\
[venv.detect]
requirements = ["ultralytics-opencv-headless==8.4.190", "torch==2.13.0", "torchvision==0.28.0"]
torch = "cuda"
"""


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def engines():
    assert own_card(), "no NVIDIA card: run `podbake doctor`"
    require_venvs(*PROFILES)
    free = own_card().free
    # Two shares of 0.6 cannot be on the card together.
    async with running(**{"granite.gpu_share": 0.6, "deepseek.gpu_share": 0.6}) as started:
        yield started
    await until(lambda: own_card().free > free - GB)


async def test_the_doctor_finds_no_fault(engines):
    assert [f for f in diagnose(engines.settings) if f.level == "fault"] == []
    assert 0 < own_card().temperature_c < 110


async def test_one_model_evicts_another(engines):
    await read(engines, "granite")
    pid = server_pid(engines, "granite")
    assert errors(await read(engines, "deepseek")) < 0.05
    assert group_members(pid) == []


async def test_another_workload_gets_the_card_back(engines):
    await read(engines, "deepseek")
    wanted = round(own_card().total * 0.8)
    assert (await engines.governor.release(wanted))["satisfied"]
    assert own_card().free >= wanted


@pytest.mark.parametrize("name", ["doctr", "paddle"])
async def test_a_worker_reads_with_downloaded_weights_within_its_declared_memory(engines, name):
    await engines.governor.release()
    free = own_card().free
    page = await read(engines, name, lang="it")
    assert errors(page) < 0.05
    state = engines.describe()["engines"][name]
    on_gpu = uses_cuda(find_venv(name, engines.settings).path)
    assert state["device"] == ("gpu" if on_gpu else "cpu")
    assert on_gpu or name == "paddle", "this docTR venv is a CPU build"
    assert free - own_card().free < state["vram"] + GB, "raise its vram_gb"


async def test_the_detector_finds_marks_on_the_card_within_its_declared_memory(
    engines, engine_venv
):
    profile, venv = KEPT / "cuda-detector", KEPT / "cuda-detector-venv"
    profile.mkdir(parents=True, exist_ok=True)
    (profile / "profile.toml").write_text(DETECTOR_PROFILE)
    succeed("lock", profile)
    succeed("venv", profile, "detect", "--into", venv)
    weights = detector_weights(engine_venv("surya"))
    await engines.governor.release()
    free = own_card().free
    chosen = {"detect.venv": str(venv), "detect.model_path": str(weights), "detect.device": "gpu"}
    async with running(**chosen) as detector:
        bitmap, boxes = stamped(clean_page(), 2000)
        page = Page(index=0, width=bitmap.width, height=bitmap.height)
        marks = await detector.detect(bitmap, page, "detector")
        assert sorted(mark.type for mark in marks) == ["signature", "stamp"]
        assert all(overlap(mark.bbox, boxes[mark.type]) > 0.6 for mark in marks)
        declared = detector.settings.detect.vram_gb * GB
        assert 0 < free - own_card().free < declared + GB, "raise its vram_gb"


async def test_classic_surya_reads_with_downloaded_weights(engine_venv):
    venv = classic_venv(engine_venv("surya")) / "venv"
    async with running(**{"surya.venv": str(venv)}) as classic:
        assert errors(await read(classic, "surya", lang="it")) < 0.05
