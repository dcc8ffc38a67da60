"""The two engines of docs/engines.md, added to a copy of the runtime as that page says."""

import json
import re
import shutil
import venv

import pytest

from tests.support import ROOT, podbake
from tests.support.batch import write_scan
from tests.support.model_server import COMMAND
from tests.support.pod import pod_process
from tests.support.scans import LINES, pdf, written

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def with_toys(tmp_path_factory):
    """A folder for PYTHONPATH."""
    folder = tmp_path_factory.mktemp("toys")
    runtime = shutil.copytree(ROOT / "runtime/podbake/runtime", folder / "podbake/runtime")
    (folder / "podbake/core").symlink_to(ROOT / "core/podbake/core")  # as when installed
    page = (ROOT / "docs/engines.md").read_text(encoding="utf-8").split("## Adding an engine")[1]
    *files, registration = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    for source in files:
        path = runtime / source.split("\n")[0].removeprefix("# ")
        assert not path.exists()
        path.write_text(source)
    root = (runtime / "settings/root.py").read_text()
    for field in registration.splitlines():
        name, section = re.match(r"(\w+): (\w+)", field).groups()
        root = root.replace("\n    detect:", f"\n    {field}\n    detect:")
        root = f"from podbake.runtime.settings.engines.{name} import {section}\n{root}"
    (runtime / "settings/root.py").write_text(root)
    return folder


@pytest.fixture
def env(with_toys, tmp_path):
    venv.create(ink := tmp_path / "ink", symlinks=True)
    next(ink.glob("lib/python*/site-packages")).joinpath("ink_ocr-1.2.dist-info").mkdir()
    return {
        "PYTHONPATH": with_toys,
        "HOME": tmp_path,
        "PODBAKE_DATA": tmp_path / "data",
        "PODBAKE_INK_VENV": ink,
        "PODBAKE_VLLM_COMMAND": json.dumps(COMMAND),
    }


def test_the_pod_lists_them_and_lets_their_settings_change(env, tmp_path):
    with pod_process(tmp_path, env) as pod:
        engines = pod.client.get("/v1/ocr/engines").raise_for_status().json()["engines"]
        assert (engines["plain"]["kind"], engines["plain"]["state"]) == ("model", "idle")
        assert (engines["ink"]["kind"], engines["ink"]["venv"]["state"]) == ("pipeline", "built")
        changes = {"plain.lanes": 3, "ink.enabled": False}
        pod.client.patch("/v1/settings", json=changes).raise_for_status()
        engines = pod.client.get("/v1/ocr/engines").json()["engines"]
        assert (engines["plain"]["lanes"], engines["ink"]["state"]) == (3, "disabled")


def test_the_doctor_examines_them(env, tmp_path):
    wanted = {"PODBAKE_DEFAULT_ENGINE": "plain", "PODBAKE_INK_MODELS": tmp_path}
    report = json.loads(podbake("doctor", "--json", env=env | wanted).stdout)
    said = {finding["message"]: finding["level"] for finding in report["findings"]}
    assert said[f"ink-ocr 1.2 in {tmp_path}/ink (setting)"] == "ok"
    assert said[f"{tmp_path} lacks ink.pt"] == "fault"
    assert any(message.startswith("example/plain-ocr: ") for message in said)


@pytest.mark.parametrize(("engine", "text"), [("plain", "stone"), ("ink", "There is ink")])
def test_a_batch_reads_with_them(env, tmp_path, engine, text):
    write_scan(tmp_path / "in/scan.pdf", ["paper and stone"])
    options = ("--engine", engine, "--workers", 1)
    done = podbake("batch", tmp_path / "in", tmp_path / "out", *options, env=env)
    assert done.returncode == 0, done.stderr
    [markdown] = (tmp_path / "out").rglob("scan*.md")
    assert text in markdown.read_text(encoding="utf-8")


def test_a_model_is_treated_as_one_whatever_its_record_says_it_returns(env, tmp_path):
    with pod_process(tmp_path, env) as pod:
        born_digital = pdf(written(LINES))
        read = pod.client.post("/v1/ocr", files={"file": born_digital}, data={"engine": "plain"})
        assert read.raise_for_status().json()["pages"][0]["source"] == "ocr"
