"""The workflow that docs/ci.md shows."""

import os
import re
import subprocess
import sys
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import pytest
import yaml

from podbake.images.contents import read_manifest
from podbake.images.registry import pull
from tests.conftest import SHARED_CACHE
from tests.support import ROOT
from tests.support.profiles import seed_base
from tests.support.programs import conda_programs
from tests.support.registry import PASSWORD, USER

(WORKFLOW,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/ci.md").read_text("utf-8"), re.DOTALL)


@pytest.mark.slow
def test_actionlint_accepts_it():
    def lint(text):
        command = [conda_programs("actionlint 1.*") / "actionlint", "-"]
        return subprocess.run(command, input=text, capture_output=True, text=True).stdout

    assert lint(WORKFLOW) == ""
    assert "event_nam" in lint(WORKFLOW.replace("event_name", "event_nam"))


@pytest.mark.image
def test_its_scripts_check_compare_and_push(desk, secure_registry, cache, tmp_path):
    def git(*arguments):
        author = ["-c", "user.name=test", "-c", "user.email=test@example.test"]
        subprocess.run(["git", *author, *arguments], check=True, capture_output=True)

    seed_base(desk.cache, SHARED_CACHE)  # a cache of its own, as the workflow prunes it
    git("init")
    for version in ("1.0", "1.1"):
        desk.wheel("till", version)
        desk.simple(f"till=={version}", name="shop", base="")
        assert desk.run("lock", "shop").status == 0
        git("add", ".")
        git("commit", "-m", version)

    workflow, summary = yaml.safe_load(WORKFLOW), tmp_path / "summary.md"
    secure_registry.trust(tmp_path / "login")
    env = {**os.environ, **workflow["env"], "REGISTRY": secure_registry.address}
    env |= {"RUNNER_TEMP": str(tmp_path), "GITHUB_STEP_SUMMARY": str(summary), "GITHUB_SHA": "c0"}
    env |= {"LOGIN": f"{USER}:{PASSWORD}", "PATH": f"{Path(sys.executable).parent}:{env['PATH']}"}
    _install, *scripts = (s["run"] for s in workflow["jobs"]["image"]["steps"] if "run" in s)
    for script in scripts:
        done = subprocess.run(["bash", "-ec", script], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    assert "no-secrets" in {
        case.get("name") for case in ElementTree.parse(tmp_path / "checks.xml").iter("testcase")
    }
    rows = [line for line in summary.read_text().splitlines() if line.startswith("| ")]
    assert rows[1:] == ["| app | till | 1.0 | 1.1 | 0 B |"] and "A pull" in summary.read_text()
    pushed = pull(f"{secure_registry.address}/team/shop:c0", cache)
    assert read_manifest(pushed).venvs["app"].wheels[0].version == "1.1"
