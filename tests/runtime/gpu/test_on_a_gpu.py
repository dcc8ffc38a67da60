"""Real vLLM, weights and card: what no other test meets. `make check-gpu` runs these.

They take the host's own settings, so venvs and weights are found as `podbake serve` finds them;
Surya's licence is for whoever runs them to accept, with PODBAKE_SURYA_ACCEPT_LICENSE.
"""

import os
import signal

import pytest

from podbake.runtime.doctor import diagnose
from podbake.runtime.engines.base import PageOptions
from podbake.runtime.engines.hub import Engines
from podbake.runtime.gpu import own_card
from podbake.runtime.processes import group_members
from podbake.runtime.settings import load_settings
from podbake.runtime.venvs import find_venv, uses_cuda
from tests.support import podbake
from tests.support.cards import GB
from tests.support.classic_surya import classic_venv
from tests.support.engines import character_errors, clean_page, descendants, until

pytestmark = [pytest.mark.gpu, pytest.mark.anyio, pytest.mark.timeout(3600)]
# No built-in profile has Paddle's GPU build: PODBAKE_PADDLE_VENV names one, or it uses the CPU.
VENVS = (("vllm", "vllm"), ("ocr", "surya"), ("vllm-ocr", "doctr"), ("ocr", "paddle"))


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def engines():
    assert own_card(), "no NVIDIA card: run `podbake doctor`"
    for profile, name in VENVS:
        if not find_venv(name, load_settings()):
            built = podbake("venv", profile, name)
            assert built.returncode == 0, built.stderr
    before, free = descendants(), own_card().free
    # Two shares of 0.6 cannot be on the card together.
    hub = Engines(load_settings({"surya.gpu_share": 0.6, "deepseek.gpu_share": 0.6}))
    yield hub
    await hub.close()
    assert descendants() <= before
    await until(lambda: own_card().free > free - GB)


async def read(engines, name, **options):
    return await engines.get(name).read(clean_page(), 0, PageOptions(**options))


def errors(page):
    return character_errors(
        "\n".join(filter(None, (s.strip("#* ") for s in page.text.split("\n"))))
    )


def server(engines, name):
    return engines.describe()["engines"][name]["server"]


async def test_the_doctor_finds_no_fault(engines):
    assert [f for f in diagnose(engines.settings) if f.level == "fault"] == []
    assert 0 < own_card().temperature_c < 110


async def test_surya_reads_italian_with_its_accents(engines):
    page = await read(engines, "surya")
    assert errors(page) < 0.03 and "Niccolò" in page.text and "\ufffd" not in page.text
    assert 0 < page.lines[0].conf < 1


async def test_surya_resumes_a_cut_reply(engines):
    page = await read(engines, "surya", max_tokens=150, max_continuations=16)
    assert page.meta["model_attempts"]["resumed"] and errors(page) < 0.03


async def test_surya_reads_by_blocks(engines):
    assert errors(await read(engines, "surya", repair=True)) < 0.05


async def test_a_killed_vllm_gives_its_memory_back_and_returns(engines):
    await read(engines, "surya")
    os.kill(pid := server(engines, "surya")["pid"], signal.SIGKILL)
    assert errors(await read(engines, "surya")) < 0.03
    assert group_members(pid) == []


async def test_deepseek_evicts_surya_and_reads_with_both_prompts(engines):
    await read(engines, "surya")
    pid = server(engines, "surya")["pid"]
    page = await read(engines, "deepseek")
    assert errors(page) < 0.05 and page.lines[0].bbox != (0, 0, page.width, page.height)
    assert errors(await read(engines, "deepseek", repair=True)) < 0.05
    assert group_members(pid) == []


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


async def test_classic_surya_reads_with_downloaded_weights(engine_venv):
    venv = classic_venv(engine_venv("surya")) / "venv"
    classic = Engines(load_settings({"surya.venv": str(venv)}))
    try:
        assert errors(await read(classic, "surya", lang="it")) < 0.05
    finally:
        await classic.close()


async def test_another_workload_gets_the_card_back(engines):
    await read(engines, "deepseek")
    wanted = round(own_card().total * 0.8)
    assert (await engines.governor.release(wanted))["satisfied"]
    assert own_card().free >= wanted
