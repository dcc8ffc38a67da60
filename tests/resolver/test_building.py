"""Sdists and local projects. The backend lies in the project, so nothing is downloaded."""

import shutil
import subprocess
import tarfile

import pytest

from podbake.resolver.lock import read_lock
from tests.resolver.test_sources import fetched

BACKEND = """
import os, tarfile, zipfile
TAG = {tag!r}
def build_sdist(folder, config_settings=None):
    with tarfile.open(f"{{folder}}/mine-1.0.tar.gz", "w:gz") as archive:
        archive.add(".", "mine-1.0")
    return "mine-1.0.tar.gz"
def build_wheel(folder, config_settings=None, metadata_directory=None):
    name = f"mine-1.0-{{TAG}}.whl"
    with zipfile.ZipFile(f"{{folder}}/{{name}}", "w", zipfile.ZIP_DEFLATED) as wheel:
        wheel.comment = os.urandom(8).hex().encode()
        wheel.write("mine.py")
        wheel.writestr("mine-1.0.dist-info/METADATA",
            "Metadata-Version: 2.1\\nName: mine\\nVersion: 1.0\\nRequires-Dist: beta\\n")
        wheel.writestr("mine-1.0.dist-info/WHEEL",
            f"Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: {{TAG}}\\n")
        wheel.writestr("mine-1.0.dist-info/RECORD", "")
    return name
"""


def project(desk, tag="py3-none-any"):
    folder = desk.folder / "mine"
    folder.mkdir()
    (folder / "mine.py").write_text("ANSWER = 1")
    (folder / "backend.py").write_text(BACKEND.format(tag=tag))
    (folder / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    )
    desk.wheel("beta")
    return folder


def sdist(desk, tag="py3-none-any"):
    folder = project(desk, tag)
    with tarfile.open(desk.folder / "wheels/mine-1.0.tar.gz", "w:gz") as archive:
        archive.add(folder, "mine-1.0")


@pytest.mark.slow
@pytest.mark.parametrize("requirement", ["mine", "../../mine"])
def test_a_pure_project_is_built_the_same_anywhere(desk, requirement):
    (sdist if requirement == "mine" else project)(desk)
    lock = desk.simple(requirement) / "app.lock"
    result = desk.run("lock")
    assert (result.status, "Building" in result.err) == (0, True), result.err
    assert "/" not in lock.read_text()
    assert list(read_lock(lock).built) == ["mine"]
    assert "up to date" in desk.run("lock").out
    is_built_again = "Building" in desk.run("venv", "app", "app", "--into", "venv").err
    assert is_built_again == (requirement != "mine"), "a folder's own backend may read anything"
    subprocess.run(["venv/bin/python", "-c", "import mine, beta"], check=True)
    shutil.rmtree(desk.cache.root)
    assert fetched(desk) == ["beta 1.0", "mine 1.0"]


def test_editing_a_local_project_needs_no_relock(desk):
    folder = project(desk)
    desk.simple("../../mine")
    desk.run("lock")
    (folder / "build").mkdir()
    (folder / "build/left-behind").touch()
    assert desk.run("lock", "--check").status == 0
    (folder / "mine.py").write_text("ANSWER = 2")
    assert desk.run("lock", "--check").status == 0
    assert "up to date" in desk.run("lock").out


def test_a_compiled_sdist_is_refused_with_how_to_supply_a_wheel(desk):
    sdist(desk, "py3-none-linux_x86_64")
    desk.simple("mine")
    result = desk.run("lock")
    assert result.status == 2
    assert "not pure Python" in result.err
    assert "find-links" in result.err
