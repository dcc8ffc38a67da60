"""Named indexes, CUDA flavours, the keys that overrule packages, and what a failed lock says."""

import re

import pytest

from podbake.core.progress import SILENT
from podbake.resolver.fetch import wheels_of
from podbake.resolver.freshness import require_current
from podbake.resolver.loader import load_profile
from podbake.resolver.resolve import lock_venv
from tests.support import ROOT
from tests.support.index import package_index, served_folder
from tests.support.profiles import make_wheel
from tests.support.projects import declare, locked, pins, refusal, wheels, write


@pytest.fixture
def own(desk):
    make_wheel(desk.folder / "own", "kernels", "1.0+cu129", requires=["beta"])
    make_wheel(desk.folder / "own", "beta", "9.0")
    desk.wheel("kernels", "9.0")
    desk.wheel("beta")
    desk.wheel("alpha", requires=["kernels"])
    with package_index(desk.folder / "own") as server:
        yield server


def bind(desk, server, requirement, more=""):
    keys = f'requirements = ["{requirement}"]\nsources.kernels = "my-own"\n{more}'
    return declare(desk, keys, f'index.my-own.url = "{server.url}"')


@pytest.mark.parametrize("asked", ["kernels", "alpha", "beta"])
def test_a_named_index_serves_what_is_bound_to_it_and_nothing_else(desk, index, own, asked):
    bind(desk, own, asked)
    locked(desk)
    expected = {asked: "1.0", "beta": "1.0"} | ({} if asked == "beta" else {"kernels": "1.0+cu129"})
    assert {name: wheel.version for name, wheel in wheels(desk).items()} == expected
    assert not any("kernels" in path for path, _ in index.requests)


def test_its_login_comes_from_the_environment(desk, index, own, monkeypatch):
    own.login = "me:hush"
    folder = bind(desk, own, "alpha")
    assert "UV_INDEX_MY_OWN_PASSWORD" in refusal(desk)
    monkeypatch.setenv("UV_INDEX_MY_OWN_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_MY_OWN_PASSWORD", "hush")
    locked(desk)
    assert wheels(desk)["kernels"].version == "1.0+cu129"
    assert {header for _, header in index.requests} == {None}
    assert not re.search("hush|127.0.0.1", (folder / "app.lock").read_text())


def torch_family(folder, local, cuda, version="2.13.0"):
    runtime = f"nvidia-cublas-cu{cuda[:2]}"
    make_wheel(folder, "torch", version + local, {"torch/version.py": f"cuda = '{cuda}'"},
               requires=[runtime])  # fmt: skip
    for name in ("torchvision", "torchaudio"):
        make_wheel(folder, name, version + local, requires=[f"torch=={version}"])


@pytest.fixture
def pytorch(desk, index, monkeypatch):
    """The default index has CUDA 13 builds, and newer ones than PyTorch's for CUDA 12.9."""
    for version in ("2.13.0", "2.14.0"):
        torch_family(index.folder, "", "13.0", version)
    for name in ("nvidia-cublas-cu12", "nvidia-cublas-cu13"):
        desk.wheel(name)
    for flavour, cuda in (("cu126", "12.6"), ("cu129", "12.9")):
        folder = desk.folder / "whl" / flavour
        torch_family(folder / "files", f"+{flavour}", cuda)
        for name in ("torch", "torchvision", "torchaudio"):
            file = next((folder / "files").glob(f"{name}-*")).name.replace("+", "%2B")
            write(folder, {f"{name}/index.html": f'<a href="../files/{file}">{file}</a>'})
    with served_folder(desk.folder / "whl") as root:
        monkeypatch.setenv("PODBAKE_TORCH_INDEX", f"{root}/cpu")
        yield


@pytest.mark.parametrize("flavour", ["cu126", "cu129"])
def test_a_flavour_binds_torchs_family(desk, pytorch, flavour):
    declare(desk, f'requirements = ["torchvision"]\ntorch = "{flavour}"')
    locked(desk)
    family = dict.fromkeys(("torch", "torchvision"), f"2.13.0+{flavour}")
    found = {name: wheel.version for name, wheel in wheels(desk).items()}
    assert found == {**family, "nvidia-cublas-cu12": "1.0"}


def test_a_limit_that_podbake_added_is_not_blamed_on_the_user(desk, pytorch):
    declare(desk, 'requirements = ["torch==2.14.0"]\ntorch = "cu129"')
    said = refusal(desk)
    assert 'podbake added torch>=2.13.0,<=2.13.0, as torch = "cu129"' in said
    assert "venv of its own" not in said


def test_another_cuda_is_refused_where_the_flavours_index_is_out_of_reach(desk, pytorch):
    declare(desk, 'requirements = ["torch"]\ntorch = "cu118"')
    assert "is built for cu130" in refusal(desk)


def test_the_documented_cuda_12_vllm(desk, index, pytorch):
    needs = ["torch==2.13.0", "torchvision", "torchaudio", "transformers"]
    desk.wheel("vllm", "0.27.1", requires=needs)
    make_wheel(desk.folder / "vllm", "vllm", "0.27.1+cu129", requires=needs)
    desk.wheel("transformers", "5.15.0")
    index.dates = {file.name: "2026-08-01" for file in index.folder.iterdir()}
    index.dates[desk.wheel("transformers", "5.27.1").name] = "2026-12-01"
    page = (ROOT / "docs/projects.md").read_text(encoding="utf-8")
    text = re.search(r"# profiles/vllm-cu12/profile.toml\n(.*?)```", page, re.DOTALL)[1]
    with package_index(desk.folder / "vllm") as vllm:
        text = re.sub(r"https://wheels.example.com[^\"]*", vllm.url, text)
        write(desk.folder, {"profiles/vllm-cu12/profile.toml": text})
        venv = load_profile("vllm-cu12").venvs["vllm"]
        lock_venv(venv, desk.cache)
        found = wheels_of(venv, require_current(venv), desk.cache, SILENT)
    family = dict.fromkeys(("torch", "torchvision", "torchaudio"), "2.13.0+cu129")
    others = {"vllm": "0.27.1+cu129", "transformers": "5.15.0", "nvidia-cublas-cu12": "1.0"}
    assert {wheel.name: wheel.version for wheel in found} == family | others


@pytest.mark.image
@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ('overrides = ["beta==2.0"]', {"alpha": "1.0", "beta": "2.0"}),
        ('no-deps = ["Alpha"]', {"alpha": "1.0"}),
    ],
)
def test_what_a_package_asks_for_can_be_overruled(workshop, index, keys, expected):
    workshop.wheel("alpha", requires=["beta==1.0"])
    workshop.wheel("beta")
    workshop.wheel("beta", "2.0")
    declare(workshop, 'requirements = ["alpha"]')
    locked(workshop)
    declare(workshop, f'requirements = ["alpha"]\n{keys}')
    assert workshop.run("lock", "--check").status == 1
    locked(workshop)
    assert pins() == expected
    workshop.bake()  # which holds each wheel's needs against the lock


def test_released_before(desk, index, own):
    days = {"1.0": "2026-01-01", "2.0": "2026-08-12", "3.0": "2026-08-13"}
    index.dates = {desk.wheel("beta", version).name: day for version, day in days.items()}
    bind(desk, own, "kernels", "released-before = 2026-08-13")
    locked(desk)
    assert pins() == {"kernels": "1.0+cu129", "beta": "2.0"}
    bind(desk, own, "kernels", "released-before = 2026-02-01")
    assert "2.0 -> 1.0" in locked(desk).out
    bind(desk, own, "kernels", "released-before = 2025-01-01")
    assert "move that date" in refusal(desk)
    bind(desk, own, "alpha", "released-before = 2026-08-13")
    assert "needs upload dates" in refusal(desk)


@pytest.mark.parametrize(
    ("requirements", "hint"),
    [
        ('"absent"', "Check the spelling of absent"),
        ('"beta==7"', "`pip index versions beta`"),
        ('"newer"', "Set `python` under [base]"),
        ('"binary"', "no wheel for Python 3.11"),
        ('"alpha", "beta==2"', "move one of them to a venv of its own"),
    ],
)
def test_a_failed_lock_names_its_cause(desk, index, requirements, hint):
    desk.wheel("alpha", requires=["beta<2"])
    desk.wheel("beta")
    desk.wheel("beta", "2.0")
    desk.wheel("newer", requires=["beta\nRequires-Python: >=3.13"])
    desk.wheel("binary", tag="cp313-cp313-manylinux_2_17_x86_64")
    declare(desk, f"requirements = [{requirements}]")
    said = refusal(desk)
    assert hint in said.rpartition("hint: ")[2]
    assert ("venv of its own" in said) == ("alpha" in requirements)
    assert "warning" not in said


def test_two_opencvs_are_warned_of(desk, index):
    desk.wheel("detector", requires=["opencv-python"])
    desk.wheel("opencv-python")
    desk.wheel("opencv-python-headless")
    asked = 'requirements = ["detector", "opencv-python-headless"]\n'
    declare(desk, asked)
    said = locked(desk).err
    assert "detector -> opencv-python" in said
    declare(desk, asked + re.search(r"exclude = \[.*\]", said)[0])
    assert "OpenCV" not in locked(desk).err
