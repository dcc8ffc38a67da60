import hashlib
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from podbake.core.manifest import VenvRecord
from podbake.runtime import venvs
from podbake.runtime.engines.base import PageOptions
from podbake.runtime.engines.worker import probe_bitmap
from podbake.runtime.errors import BadRequest, Unavailable
from podbake.runtime.gpu import Governor
from podbake.runtime.settings.sections import GpuSettings
from podbake.runtime.venvs import on_gpu
from tests.support import CASES
from tests.support.engines import lay_out, until
from tests.support.hubs import anyio_backend, hub, no_process_left, settings

__all__ = ["anyio_backend", "hub", "no_process_left", "settings"]
pytestmark = pytest.mark.anyio

WHEEL = CASES / "wheels/exec_bit/case_exec-1.0-py3-none-any.whl"


@pytest.fixture
def lock(tmp_path, monkeypatch):
    """The lock that auto-build finds; its one wheel is on disk."""
    path = tmp_path / "doctr.lock"
    path.write_text(
        f"case-exec==1.0 --hash=sha256:{hashlib.sha256(WHEEL.read_bytes()).hexdigest()}"
    )
    monkeypatch.setattr(venvs, "find_lock", lambda name: path)
    monkeypatch.setenv("PIP_FIND_LINKS", str(WHEEL.parent))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    return path


async def refusal(engines):
    with pytest.raises(Unavailable) as raised:
        await engines.get("doctr").read(probe_bitmap(), 0, PageOptions())
    return raised.value


def test_a_venv_is_found_by_setting_then_baked_then_in_data_then_at_home(
    settings, tmp_path, monkeypatch
):
    monkeypatch.setattr(venvs, "VENVS_PATH", tmp_path / "baked")
    places = {
        "setting": tmp_path / "mine",
        "baked": tmp_path / "baked/paddle",
        "data": tmp_path / "data/venvs/paddle",
        "home": tmp_path / "home/.podbake/venvs/paddle",
    }
    chosen = settings(paddle={"venv": places["setting"]})
    for path in places.values():
        lay_out(path)
    for source, path in places.items():
        assert venvs.find_venv("paddle", chosen) == venvs.FoundVenv(path, source)
        shutil.rmtree(path)
    lay_out(places["data"], built_from=None)
    assert venvs.find_venv("paddle", chosen) is None


def test_a_venv_that_another_image_built_on_the_volume_is_not_used(settings, tmp_path, monkeypatch):
    shipped = VenvRecord(path="", owner="vllm-ocr", baked=False, lock_sha256="1" * 64)
    monkeypatch.setattr(venvs, "own_manifest", lambda: SimpleNamespace(venvs={"doctr": shipped}))
    lay_out(tmp_path / "data/venvs/doctr", built_from="2" * 64)
    assert venvs.find_venv("doctr", settings()) is None
    lay_out(tmp_path / "data/venvs/doctr", built_from="1" * 64)
    assert venvs.find_venv("doctr", settings()).source == "data"


@pytest.mark.parametrize(
    ("file", "text", "cuda"),
    [
        ("torch/version.py", "cuda: Optional[str] = '13.0'\n", True),
        ("torch/version.py", "__version__ = '2.13.0'\ncuda: Optional[str] = None\n", False),
        ("paddlepaddle_gpu-3.2.2.dist-info/METADATA", "", True),
        ("paddlepaddle-3.2.2.dist-info/METADATA", "", False),
    ],
)
def test_the_gpu_is_used_where_the_venv_can_and_there_is_one(tmp_path, file, text, cuda):
    venv = lay_out(tmp_path, [(file, text)])
    card, no_card = (Governor(GpuSettings(), read) for read in (object, lambda: None))
    assert on_gpu("doctr", "auto", venv, card) is cuda
    assert not on_gpu("doctr", "auto", venv, no_card)
    assert not on_gpu("doctr", "cpu", venv, card)
    with pytest.raises(Unavailable, match="no NVIDIA card" if cuda else "CPU build"):
        on_gpu("doctr", "gpu", venv, no_card)


async def test_without_auto_build_the_error_gives_the_command(hub, lock, tmp_path):
    engines = hub()
    error = await refusal(engines)
    assert f"`podbake venv ocr doctr --into {tmp_path}/data/venvs/doctr`" in error.hint
    assert error.retry_after is None
    assert engines.build_log("doctr")["state"] == "missing"
    with pytest.raises(BadRequest, match="no venv named"):
        engines.build_venv("../main")


async def test_an_image_without_the_lock_says_which_image_has_the_engine(hub, monkeypatch):
    monkeypatch.setattr(venvs, "find_lock", lambda name: None)
    assert "an image that has it, such as `ocr`" in (await refusal(hub())).hint
    assert "no lock" in (await refusal(hub(doctr={"auto_build": True}))).message


@pytest.mark.slow
async def test_the_first_request_builds_the_venv_and_is_told_to_come_back(hub, lock, tmp_path):
    engines = hub(doctr={"auto_build": True})
    for _ in range(2):
        error = await refusal(engines)
        assert (error.status, error.retry_after) == (503, 15)
    assert engines.describe()["engines"]["doctr"]["state"] == "building"
    await until(lambda: "case-exec" in engines.build_log("doctr")["log"], 120)
    await until(lambda: engines.build_log("doctr")["state"] == "built")
    venv = tmp_path / "data/venvs/doctr"
    subprocess.run([venv / "bin/python", "-c", "import caseexec"], check=True)
    assert engines.describe()["engines"]["doctr"]["venv"]["source"] == "data"
    # The next request starts a worker there, which finds that this lock holds no docTR.
    assert "No module named 'doctr'" in (await refusal(engines)).message


@pytest.mark.slow
async def test_a_failed_build_is_reported_and_not_repeated_until_asked(hub, lock, tmp_path):
    good = lock.read_text()
    lock.write_text(f"case-exec==1.0 --hash=sha256:{'0' * 64}")
    engines = hub(doctr={"auto_build": True})
    await refusal(engines)
    await until(lambda: engines.build_log("doctr")["state"] == "failed", 120)
    assert "mismatch" in engines.build_log("doctr")["log"].lower()
    error = await refusal(engines)
    assert "failed to build" in error.message
    assert 0 < error.retry_after <= 60
    assert not (tmp_path / "data/venvs/doctr").exists()

    lock.write_text(good)
    assert engines.build_venv("doctr")["state"] == "building"
    await until(lambda: engines.build_log("doctr")["state"] == "built", 120)
