import json
import sys

import pytest

from podbake.runtime.doctor import diagnose
from podbake.runtime.settings import Settings
from tests.support import podbake
from tests.support.cards import CARD, nvml_environment


def venv_of(folder, package, cuda=None, libraries=True):
    """The files that the doctor reads, as torch's and NVIDIA's wheels lay them out."""
    packages = folder / "lib/python3.11/site-packages"
    for name in (f"{package}.dist-info", "torch", "nvidia/cu13/lib"):
        (packages / name).mkdir(parents=True)
    (packages / "torch/version.py").write_text(f"cuda: Optional[str] = {cuda!r}\n")
    if libraries:
        (packages / "nvidia/cu13/lib/libcudart.so.13").touch()
    (folder / "bin").mkdir()
    (folder / "bin/python").symlink_to(sys.executable)
    return folder


@pytest.fixture
def faults(tmp_path, monkeypatch):
    """faults(cards, section={...}): each fault as one line."""
    monkeypatch.setattr("pathlib.Path.home", lambda: tmp_path / "home")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    for name in ("CUDA_VISIBLE_DEVICES", "HF_HUB_OFFLINE", "CC"):
        monkeypatch.delenv(name, raising=False)

    def faults(cards=(CARD,), **values):
        monkeypatch.setattr("podbake.runtime.doctor.report.read_cards", lambda: list(cards))
        findings = diagnose(Settings(**{"data": tmp_path / "data"} | values))
        assert all(finding.fix for finding in findings if finding.level == "fault")
        return [f"{f.topic}: {f.message} | {f.fix}" for f in findings if f.level == "fault"]

    return faults


@pytest.fixture
def vllm(tmp_path):
    return {"model": "org/text", "venv": venv_of(tmp_path / "vllm", "vllm-0.27.1", "13.0")}


def test_a_sound_host_has_no_fault_with_or_without_a_card(faults, vllm):
    assert faults(cards=[]) == faults(vllm=vllm) == []


def test_a_model_to_serve_needs_a_card_and_a_venv(faults, monkeypatch):
    gpu, venv = faults(cards=[], vllm={"model": "org/text"})
    assert "--gpus all" in gpu and "podbake venv vllm vllm" in venv
    assert faults(cards=[], vllm={"model": "org/text", "server_url": "http://127.0.0.1:1"}) == []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    assert "CUDA_VISIBLE_DEVICES=3" in faults(vllm={"model": "org/text"})[0]


@pytest.mark.parametrize(
    ("variable", "value", "said"),
    [
        ("PATH", "/nowhere", "compiler: no C compiler"),
        ("CC", "gcc -nostdinc", "cannot compile Triton's stub"),
        ("HF_HUB_OFFLINE", "1", "data/models/text"),
    ],
)
def test_the_environment_is_examined(faults, vllm, monkeypatch, variable, value, said):
    faults()  # tesseract's library is looked up once, by programs on the path
    monkeypatch.setenv(variable, value)
    [fault] = faults(vllm=vllm)
    assert said in fault


def test_library_folders_are_examined(faults, tmp_path, monkeypatch):
    venv = venv_of(tmp_path / "doctr", "python_doctr-1.1.0", "12.9", libraries=False)
    (tmp_path / "stubs").mkdir()
    (tmp_path / "stubs/libcuda.so").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "stubs"))
    runtime, stub = faults(doctr={"venv": venv})
    assert "CUDA runtime" in runtime and "hides the driver's libcuda" in stub


def test_weights_are_found_in_a_folder_or_the_hubs_cache(faults, vllm, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    (snapshot := tmp_path / "hub/models--org--text/snapshots/abc").mkdir(parents=True)
    (snapshot / "config.json").touch()
    assert "lacks config.json or the weights" in faults(vllm=vllm | {"model": str(snapshot)})[0]
    (snapshot / "model.safetensors").touch()
    assert faults(vllm=vllm) == faults(vllm=vllm | {"model": str(snapshot)}) == []


@pytest.mark.parametrize(
    ("values", "advice"),
    [
        ({"vllm": {"model": "org/text"}}, "run `podbake weights pull vllm`, or put"),
        ({"default_engine": "granite"}, "run `podbake weights pull granite`, or put"),
    ],
)
def test_the_advised_pull_names_its_engine(faults, tmp_path, values, advice):
    assert any(advice in finding.fix for finding in diagnose(Settings(data=tmp_path, **values)))


def test_what_the_settings_ask_for_is_a_fault_when_missing(faults, tmp_path):
    venv = venv_of(tmp_path / "doctr", "python_doctr-1.1.0")
    assert "lacks det.pt" in faults(doctr={"venv": venv, "models": tmp_path})[0]
    assert "does not hold paddleocr" in faults(paddle={"venv": venv})[0]
    assert "/nowhere is not a venv" in faults(paddle={"venv": "/nowhere"})[0]
    assert "podbake venv ocr paddle" in faults(default_engine="paddle")[0]
    assert faults(default_engine="paddle", paddle={"auto_build": True}) == []
    assert "ACCEPT_LICENSE" in faults(default_engine="surya")[-1]
    assert "signature-yolo.pt" in faults(detect={"mode": "both"})[0]
    assert "cannot be written to" in faults(data=venv / "bin/python/data")[0]


def test_the_command_holds_the_driver_against_each_venvs_cuda_build(tmp_path, vllm):
    environment = nvml_environment(tmp_path) | {
        "HOME": tmp_path,
        "PODBAKE_VLLM_VENV": vllm["venv"],
        "PODBAKE_DOCTR_VENV": venv_of(tmp_path / "doctr", "python_doctr-1.1.0", "12.9"),
    }
    result = podbake("doctor", env=environment)
    assert result.returncode == 1
    assert "0: Test A10, 20.00 GB free of 24.00 GB, 61 C, driver 550.54" in result.stdout
    assert "ok     doctr      built for CUDA 12.9" in result.stdout
    assert "FAULT  vllm       built for CUDA 13.0, but driver 550.54" in result.stdout
    assert "driver 580 or newer" in result.stdout and result.stdout.endswith("1 fault.\n")

    del environment["PODBAKE_VLLM_VENV"]
    result = podbake("doctor", "--json", env=environment)
    assert (result.returncode, json.loads(result.stdout)["ok"]) == (0, True)
