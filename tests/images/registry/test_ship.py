"""`podbake build --push`, as a user runs it, and the benchmark that measures it."""

import json
import shutil
import subprocess
import sys
import xml.etree.ElementTree as ElementTree
from contextlib import closing
from dataclasses import replace

import docker
import pytest

from benchmarks.build.wheels import next_version
from benchmarks.build.workspace import Workspace, write_pins
from podbake.core.cache import Cache
from podbake.core.files import sha256_of
from podbake.core.progress import SILENT
from podbake.images.contents import read_manifest
from podbake.images.registry import pull
from podbake.resolver.fetch import wheels_of
from podbake.resolver.freshness import require_current
from podbake.resolver.loader import BUILT_IN, load_profile
from tests.images.samples import new_name
from tests.support import CASES, ROOT, podbake
from tests.support.docker import docker_engine
from tests.support.registry import PASSWORD, USER, log_in

pytestmark = pytest.mark.image


@pytest.fixture(autouse=True)
def loopback_only():
    """Lifted: where the cache is cold, these builds fetch their wheels."""


def build(profile, *options, **env):
    done = podbake("build", profile, "--json", *options, env=env)
    assert done.returncode == 0, done.stderr
    assert PASSWORD not in done.stdout + done.stderr
    return json.loads(done.stdout)


def test_ocr_goes_through_a_registry_reads_a_page_and_is_bumped(secure_registry, tmp_path, cache):
    name = f"{secure_registry.address}/{new_name()}"
    first = build(BUILT_IN / "ocr", "--no-check", "--push", name)

    # An empty engine, so that every layer really comes from the registry.
    with (
        docker_engine() as engine,
        closing(docker.DockerClient(engine.host, timeout=600)) as client,
    ):
        pulled = client.images.pull(name, auth_config={"username": USER, "password": PASSWORD})
        assert pulled.attrs["RepoDigests"] == [f"{name}@{first['digest']}"]
        text = client.containers.run(
            pulled,
            ["podbake", "ocr", "/documents/clean_scan.pdf", "--lang", "it"],
            volumes={str(CASES / "documents"): {"bind": "/documents", "mode": "ro"}},
            network_mode="none",
            remove=True,
        )
    truth = (CASES / "documents" / "ground_truth.txt").read_text(encoding="utf-8")
    assert text.decode().split() == truth.split()

    profile = shutil.copytree(BUILT_IN, tmp_path / "profiles") / "ocr"
    surya = load_profile(profile).venvs["surya"]
    wheels = wheels_of(surya, require_current(surya), Cache.default(), SILENT)
    old = next(wheel for wheel in wheels if wheel.name == "distro")
    path = next_version(old, version := f"{old.version}.post1", tmp_path)
    write_pins(profile, {"surya": [replace(old, version=version, sha256=sha256_of(path))]})
    second = build(profile, "--no-check", "--push", name, PIP_FIND_LINKS=tmp_path)
    shutil.rmtree(second["layout"])  # or the cache would keep this last build for good

    image = pull(name, cache)
    bumped = next(one for one in read_manifest(image).venvs["surya"].wheels if one.name == "distro")
    assert bumped.version == version
    assert second["pushed"]["layers"] == [bumped.layer, image.layers[-1].digest]


def test_a_failed_check_or_login_leaves_the_tag_alone(
    secure_registry, docker_config, tmp_path, cache
):
    workspace, name = Workspace(tmp_path / "work"), f"{secure_registry.address}/{new_name()}"
    workspace.warm(profile := workspace.generated_profile(2))
    env = {"PODBAKE_CACHE": workspace.cache.root}
    good = build(profile, "--push", name, **env)["digest"]

    settings = profile / "profile.toml"
    settings.write_text(f'max-size = "1 MB"\nworkdir = "/tmp"\n{settings.read_text()}')
    assert podbake("build", profile, "--push", name, env=env).returncode == 1
    assert pull(name, cache).digest == good

    log_in(docker_config, secure_registry.address, "wrong-password")
    refused = podbake("build", profile, "--no-check", "--push", name, env=env)
    assert refused.returncode == 1
    assert "docker login" in refused.stderr
    assert "Traceback" not in refused.stderr
    assert "wrong-password" not in refused.stderr


def test_the_benchmark_computes_what_real_bumps_move(tmp_path):
    profile = Workspace(tmp_path / "work").generated_profile(6, venvs=2)
    command = [sys.executable, "-m", "benchmarks.build", "compare", "--no-debian"]
    command += ["--profile", profile]
    done = subprocess.run([*command, "--out", tmp_path], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    results = json.loads((tmp_path / "results.json").read_text())["compare"]
    for builder in ("podbake", "tuned", "plain"):
        assert results[builder]["above_base"] == pytest.approx(
            6e6, rel=4 if builder == "plain" else 0.1
        )
        for bump in results[builder]["bumps"]:
            assert bump["pushed"] == pytest.approx(bump["expected"]["pushed"], rel=0.03)
    for bump in results["podbake"]["bumps"]:
        assert bump["pulled"] == pytest.approx(bump["expected"]["pulled"], rel=0.03)
    assert "median over all pins" in done.stdout
    assert ElementTree.parse(tmp_path / "chart.svg").findall("{*}rect")
