"""podbake installed outside its checkout."""

import json
import shutil
import subprocess
import sys

import pytest

from podbake.resolver.sources import user_sources
from podbake.resolver.uvtool import run_uv
from tests.support import ROOT

pytestmark = pytest.mark.image


def git(folder, *arguments):
    who = ["-c", "user.name=tests", "-c", "user.email=tests@example.invalid"]
    return subprocess.check_output(["git", *who, *arguments], cwd=folder, text=True)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as it stands, committed elsewhere."""
    folder = tmp_path_factory.mktemp("repository")
    for name in git(ROOT, "ls-files", "-zco", "--exclude-standard", ":!tests").split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Everything"]):
        git(folder, *step)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_podbake_builds_the_same_lite(source, repository, built_image, tmp_path):
    sources, venv = user_sources(), tmp_path / "venv"
    requirement = f"git+{repository.as_uri()}"
    if source == "wheel":
        run_uv(["build", "--out-dir", tmp_path, repository], sources)  # by way of the sdist
        requirement = next(tmp_path.glob("*.whl"))
    run_uv(["venv", "--python", sys.executable, venv], sources)
    run_uv(["pip", "install", "--python", venv, requirement], sources)

    def installed(*arguments):
        command = [venv / "bin/podbake", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    done = installed("build", "lite", "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    build = json.loads(done.stdout)
    shutil.rmtree(build["layout"])  # or the cache would keep this last build for good
    assert build["digest"] == built_image("lite").digest
    assert "read-only" in installed("lock", "lite", "--upgrade").stderr
