"""`from podbake import pipeline`, as docs/python.md shows it."""

import inspect
import re
import subprocess
import sys
import threading

import pytest

from podbake import pipeline
from podbake.core.cache import Cache
from podbake.core.errors import InputError
from podbake.core.progress import Progress
from podbake.images.housekeeping import prune
from podbake.pipeline._profiles import reloaded
from podbake.resolver.loader import load_profile
from tests.support import ROOT
from tests.support.profiles import TESSDATA_WAIVER, seed_base

PAGE = (ROOT / "docs/python.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["lock", "build", "check", "run"])
def test_the_page_describes_every_parameter(name):
    parameters = inspect.signature(getattr(pipeline, name)).parameters
    assert [each for each in parameters if f"`{each}`" not in PAGE] == []


def test_lock_writes_and_judges_locks(desk):
    desk.wheel("one")
    folder = desk.simple("one")
    assert not pipeline.lock(folder, check=True).passed
    assert pipeline.lock("app").locks[folder / "app.lock"] == ["+ one==1.0"]
    assert pipeline.lock(folder, check=True).passed
    with pytest.raises(InputError, match='no profile "ap"'):
        pipeline.build("ap")


@pytest.mark.parametrize(("given", "stages"), [({}, "own"), ({"MODE": "given"}, "given")])
def test_writing_a_lock_changes_no_argument_of_a_stage(desk, given, stages):
    desk.modern('args = { MODE = "own" }', name="assets")
    copy = 'files = [{ from = "assets", source = "/dist", destination = "/static" }]'
    desk.modern(f'args = {{ MODE = "app" }}\n{copy}')
    profile = load_profile("app", args=given)
    assert reloaded(profile) == profile
    assert profile.files[0].stage.args == {"MODE": stages}


@pytest.mark.image
def test_the_pages_example_passes(workshop):
    workshop.wheel("shop")
    workshop.simple("shop", name="shop", more=TESSDATA_WAIVER)
    (workshop.folder / "test_image.py").write_text(re.search(r"```python\n(.*?)```", PAGE, re.S)[1])
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout
    assert pipeline.check("shop").passed


@pytest.mark.image
def test_pruning_waits_for_a_running_pod(workshop, monkeypatch):
    cache = Cache(workshop.folder / "cache")
    seed_base(cache, workshop.cache)
    monkeypatch.setenv("HOME", str(workshop.folder))
    pipeline.build(workshop.simple(), check=False, cache=cache)
    (signals := workshop.folder / "signals").mkdir()
    script = "touch /s/up; until [ -e /s/go ]; do sleep 0.05; done; cat /etc/debian_version"

    class Releasing(Progress):
        def note(self, message):
            (signals / "go").touch()

    def prune_once_up():
        while not (signals / "up").exists():
            threading.Event().wait(0.05)
        prune(cache, Releasing(), everything=True)
        (signals / "go").touch()

    pruning = threading.Thread(target=prune_once_up, daemon=True)
    pruning.start()
    outcome = pipeline.run("app", ["sh", "-c", script], volumes=[f"{signals}:/s:rw"], cache=cache)
    assert (outcome.status, outcome.output[:3]) == (0, "12.")
    pruning.join()
    assert not list(cache.root.glob("rootfs/roots/*"))
