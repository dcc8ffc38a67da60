import subprocess
import sys

import pytest
from uv import find_uv_bin

from podbake.core.errors import InputError
from podbake.core.files import sha256_of
from podbake.resolver.lock import parse_lock, read_lock
from tests.support import CASES, EXPECTED
from tests.support.profiles import make_wheel

HASH = "--hash=sha256:" + "a" * 64


def versions(folder):
    return {name: pin.version for name, pin in read_lock(folder / "app.lock").pins.items()}


@pytest.fixture
def locked(desk):
    desk.wheel("alpha", requires=["beta"])
    desk.wheel("beta")
    folder = desk.simple("alpha")
    assert "+ alpha==1.0\n  + beta==1.0" in desk.run("lock").out
    return folder


def test_pins_stay_until_they_are_asked_to_move(desk, locked):
    desk.wheel("alpha", "2.0", requires=["beta"])
    desk.wheel("beta", "2.0")
    before = (locked / "app.lock").read_bytes()
    assert "up to date" in desk.run("lock").out
    assert (locked / "app.lock").read_bytes() == before
    assert "~ beta 1.0 -> 2.0" in desk.run("lock", "--upgrade-package", "Beta").out
    assert versions(locked) == {"alpha": "1.0", "beta": "2.0"}
    assert "~ alpha 1.0 -> 2.0" in desk.run("lock", "--upgrade").out
    assert "pins btea" in desk.run("lock", "-P", "btea").err


def test_hashes_survive_and_new_ones_come_only_when_asked(desk, locked):
    first = read_lock(locked / "app.lock").pins["beta"].hashes
    other = sha256_of(desk.wheel("beta", files={"beta.py": "changed"}))
    desk.run("lock")
    assert read_lock(locked / "app.lock").pins["beta"].hashes == first
    assert "hashes +1 -0" in desk.run("lock", "-P", "beta").out
    assert read_lock(locked / "app.lock").pins["beta"].hashes == first | {other}


@pytest.mark.parametrize(
    ("requirements", "more"),
    [(["alpha>=1"], ""), (["alpha", "beta"], ""), ([], ""), (["alpha"], 'exclude = ["beta"]')],
)
def test_a_changed_profile_outdates_its_lock(desk, locked, requirements, more):
    assert desk.run("lock", "--check").status == 0
    desk.simple(*requirements, more=more)
    checked, built = desk.run("lock", "--check"), desk.run("build", "app")
    assert (checked.status, built.status) == (1, 2)
    assert "out of date" in checked.out
    assert "podbake lock" in built.err
    desk.run("lock")
    assert desk.run("lock", "--check").status == 0


def test_sources_spelling_and_line_ends_outdate_nothing(desk, locked):
    lock = locked / "app.lock"
    clean = read_lock(lock)
    lock.write_bytes(lock.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    desk.simple("ALPHA", more='imports = ["alpha"]', links=["../../wheels", "."])
    assert desk.run("lock", "--check").status == 0
    assert read_lock(lock) == clean


def test_check_fails_on_a_missing_lock_and_writes_none(desk):
    folder = desk.simple("alpha")
    assert desk.run("lock", "--check").status == 1
    assert not (folder / "app.lock").exists()


def test_pip_and_uv_install_a_lock(desk, locked):
    options = ["--no-deps", "--no-index", "-f", "wheels", "-r", locked / "app.lock", "--target"]
    for tool, command in {
        "uv": [find_uv_bin(), "pip", "install", "-p", sys.executable],
        "pip": [sys.executable, "-m", "pip", "install"],
    }.items():
        subprocess.run([*command, "--require-hashes", *options, tool], check=True)
        assert (desk.folder / tool / "beta/__init__.py").exists()


def test_a_conflict_names_the_venv_and_the_requirements(desk):
    desk.wheel("alpha", requires=["gamma<2"])
    desk.wheel("beta", requires=["gamma>=2"])
    desk.wheel("gamma")
    desk.wheel("gamma", "2.0")
    desk.simple("alpha", "beta")
    result = desk.run("lock")
    assert result.status == 2
    assert all(part in result.err for part in ("venv app", "gamma<2", "gamma>=2"))


def test_no_wheel_for_the_image_says_how_to_supply_one(desk):
    desk.wheel("alpha", tag="cp311-cp311-win_amd64")
    desk.simple("alpha")
    result = desk.run("lock")
    assert result.status == 2
    assert 'find-links = ["wheels"]' in result.err


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("torch_cuda", "torch/version.py has cuda"),
        ("torch_cpu_with_nvidia", "case-detector -> nvidia-case-cu13"),
        ("torchvision_mismatch", "torchvision/version.py has cuda"),
    ],
)
def test_cuda_in_a_cpu_venv_is_refused(desk, name, said):
    case = EXPECTED["wheels"][name]
    folder = desk.simple(*case["install"], more='torch = "cpu"', links=[CASES / case["find_links"]])
    result = desk.run("lock")
    assert (result.status, (folder / "app.lock").exists()) == (2, False)
    assert said in result.err
    if "nvidia" in name:
        assert not (desk.cache.root / "wheels/blobs").exists(), "refused before any download"


@pytest.mark.parametrize(("build", "version"), [("cpu", "2.99.0+cpu"), ("cuda", "2.99.0")])
def test_torch_is_bound_to_the_build_asked_for(desk, build, version):
    if build == "cpu":
        desk.wheel("torch", "3.0", {"torch/version.py": "cuda = '13.0'"})
    links = ["../../wheels", CASES / "wheels/torch_cpu", CASES / "wheels/torch_cuda"]
    folder = desk.simple("torch", more=f'torch = "{build}"', links=links)
    assert desk.run("lock").status == 0
    assert versions(folder) == {"torch": version}


def test_a_borrowed_pin_is_upgraded_in_its_owner(desk, locked):
    desk.profile("borrower", '[venv.app]\nfrom = "app"')
    assert "pinned by app" in desk.run("lock", "borrower", "-P", "beta").err
    assert desk.run("lock", "borrower").status == 0
    assert [path.name for path in desk.folder.glob("profiles/borrower/*.lock")] == ["base.lock"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "empty"),
        ("# podbake-lock: 2", "format 2"),
        (f"alpha>=1 {HASH}", "not name==version"),
        (f"alpha==1 {HASH}\nAlpha==2 {HASH}", "pinned twice"),
        (f"alpha==1 {HASH[:-9]}", "not a sha256"),
        (f"<<<<<<< HEAD\nalpha==1 {HASH}", ":1:"),
    ],
)
def test_a_damaged_lock_is_refused(text, said):
    with pytest.raises(InputError, match=said):
        parse_lock(text, "app.lock")


def test_a_host_venv_follows_its_lock(desk, locked):
    into = desk.folder / "a venv"
    show = [into / "bin/python", "-c", "import alpha, beta; print(beta.VERSION)"]
    assert "built" in desk.run("venv", "app", "app", "--into", into).out
    assert "up to date" in desk.run("venv", "app", "app", "--into", into).out
    desk.wheel("beta", "2.0")
    desk.run("lock", "-P", "beta")
    desk.wheel("beta", "2.0", {"beta.py": "other bytes"})
    assert "does not match its hash" in desk.run("venv", "app", "app", "--into", into).err
    assert subprocess.check_output(show, text=True) == "1.0\n"
    desk.wheel("beta", "2.0")
    desk.run("venv", "app", "app", "--into", into)
    assert subprocess.check_output(show, text=True) == "2.0\n"


def test_a_host_venv_replaces_no_one_elses_folder(desk, locked):
    assert "did not build it" in desk.run("venv", "app", "app", "--into", "wheels").err
    assert len(list((desk.folder / "wheels").iterdir())) == 2


def test_a_failed_lock_says_nothing_of_scratch_files(desk):
    desk.simple("absent")
    result = desk.run("lock", "app")
    assert (result.status, "absent" in result.err) == (2, True)
    assert "warning" not in result.err.lower()


@pytest.mark.parametrize("name", ["MyTool", "my.tool"])
def test_a_wheel_given_by_path_builds_a_venv_however_it_is_spelt(desk, name):
    wheel = make_wheel(desk.folder / "vendor", name, files={"mytool.py": ""})
    desk.simple(str(wheel))
    result = desk.run("venv", "app", "app", "--into", "made")
    assert result.status == 0, result.err
    assert list((desk.folder / "made").glob("lib/*/site-packages/mytool.py"))
