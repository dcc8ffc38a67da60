"""Each of examples/, built, checked and used as its README says."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from podbake.resolver.sources import user_sources
from podbake.resolver.uvtool import run_uv
from tests.support import ROOT, free_port, podbake
from tests.support.docker import stop, wait_until

pytestmark = pytest.mark.image


@pytest.fixture
def example(tmp_path, monkeypatch):
    """example(NAME) enters a copy of it. `run` uses the sandbox, and the shared cache is used."""
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")
    layouts = set()

    def enter(name):
        monkeypatch.chdir(shutil.copytree(ROOT / "examples" / name, tmp_path / name))
        return build

    def build(*options):
        done = podbake("build", "--json", *options)
        assert done.returncode == 0, done.stdout + done.stderr
        result = json.loads(done.stdout)
        layouts.add(result["layout"])
        return result

    yield enter
    for layout in layouts:  # or the cache would keep these last builds for good
        shutil.rmtree(layout)


@contextmanager
def serving(port, path, *arguments):
    def answers():
        with suppress(httpx.TransportError):
            return client.get(path).is_success

    log = Path.cwd().parent / "log"
    command = [sys.executable, "-m", "podbake.cli", "run", *arguments]
    with (
        log.open("wb") as output,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):
        process = subprocess.Popen(command, stdout=output, stderr=output)
        try:
            wait_until(answers, process, log)
            yield client
        finally:
            stop(process)


def in_image(script):
    done = podbake("run", "--entrypoint", "sh", "--", "-c", script)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_web_service_counts_words_with_the_pins_of_its_uv_lock(example):
    build = example("web-service")
    run_uv(["lock", "--python", sys.executable, "--project", os.getcwd()], user_sources())
    assert build()["checks"]["passed"]
    assert not os.path.exists("main.lock")
    installed = in_image("ls /opt/podbake/venvs/main/lib/*/site-packages").split()
    assert "uvicorn" in installed
    assert "pytest" not in installed
    port = free_port()
    with serving(port, "/health", "-eUVICORN_HOST=127.0.0.1", f"-eUVICORN_PORT={port}") as client:
        counted = client.post("/count", content="To be or not to be").json()
    assert counted == {"to": 2, "be": 2, "or": 1, "not": 1}


def test_the_compiled_program_reads_what_its_step_wrote(example):
    assert example("compiled")()["checks"]["passed"]
    found = podbake("run", "--", r"CN=laser\2C a3, OU=second floor, DC=example, DC=com")
    assert found.stdout == "Colour, duplex, up to A3\n", found.stderr
    assert in_image("command -v gcc; ls").split() == ["directory.py", "index.json", "printers.ldif"]


def test_the_stage_leaves_its_bundle_and_none_of_its_tools(example):
    assert example("stage")()["checks"]["passed"]
    assert in_image("command -v esbuild; test ! -e /src") == ""
    port = free_port()
    server = ["python3", "-m", "http.server", "--bind", "127.0.0.1", str(port)]
    with serving(port, "/", "--", *server) as client:
        assert 'src="static/main.js"' in client.get("/").text
        bundle = client.get("/static/main.js").text
    assert "25.4" in bundle
    assert ": number" not in bundle
