import functools
import os

import pytest
from hypothesis import settings

from podbake.cli.main import run
from podbake.core.cache import Cache
from podbake.images import daemon
from podbake.images.bake import bake
from podbake.images.layout import default_tag, record_build
from podbake.resolver.hostvenv import build_profile_venv
from podbake.resolver.loader import BUILT_IN, load_profile
from tests.support import KEPT
from tests.support.docker import docker_engine
from tests.support.handmade import Bench
from tests.support.profiles import Workshop, seed_base

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1", RAY_USAGE_STATS_ENABLED="0")
# The user's own cache, so that what `make image` built is not built again.
SHARED_CACHE = Cache.default()


@pytest.fixture(scope="session")
def engine_venv():
    """engine_venv("surya" | "paddle" | "doctr"): that venv of the `ocr` profile, on this host."""

    @functools.cache
    def build(name):
        folder = KEPT / "locked-venvs" / name
        build_profile_venv(load_profile(BUILT_IN / "ocr").venvs[name], folder, SHARED_CACHE)
        return folder

    return build


@pytest.fixture(scope="session")
def built_image():
    """built_image("lite" | "ocr"): the image of that built-in profile, with today's code."""

    @functools.cache
    def build(name):
        profile = load_profile(BUILT_IN / name)
        with SHARED_CACHE.lock(f"tests-{name}"):
            image = bake(profile, SHARED_CACHE)
            record_build(image, profile, SHARED_CACHE, default_tag(profile))
        return image

    return build


@pytest.fixture(scope="session")
def docker_host():
    """The address of an engine with no bridge: $PODBAKE_TEST_DOCKER, or one started now."""
    if running := os.environ.get("PODBAKE_TEST_DOCKER"):
        yield running
    else:
        with docker_engine() as engine:
            yield engine.host


@pytest.fixture(scope="session")
def docker_client(docker_host):
    import docker

    client = docker.DockerClient(docker_host, timeout=600)
    yield client
    client.close()


@pytest.fixture(scope="session")
def loaded_image(built_image, docker_host):
    """loaded_image("lite" | "ocr"): its tag in the tests' engine."""

    @functools.cache
    def load(name):
        image = built_image(name)
        tag = f"podbake-{name}:{image.digest[7:19]}"
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("DOCKER_HOST", docker_host)
            daemon.load(image, tag)
        return tag

    return load


@pytest.fixture
def desk(tmp_path, monkeypatch, capfd):
    """An empty folder and cache, with none of this machine's pip or uv settings."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    # No test reaches the public index by accident.
    (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {(tmp_path / 'index').as_uri()}")
    (tmp_path / "index").mkdir()
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv-cache"))
    monkeypatch.setenv("PODBAKE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")
    # Nor Debian's archive: this one is empty.
    (tmp_path / "debian/dists/bookworm-security").mkdir(parents=True)
    (tmp_path / "debian/dists/bookworm-security/InRelease").touch()
    for name in ("PODBAKE_DEBIAN_MIRROR", "PODBAKE_DEBIAN_SNAPSHOTS"):
        monkeypatch.setenv(name, (tmp_path / "debian").as_uri())
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return Workshop(tmp_path / "work", Cache(tmp_path / "cache"), capfd)


@pytest.fixture(scope="session")
def seeded_cache(tmp_path_factory):
    cache = Cache(tmp_path_factory.mktemp("cache"))
    seed_base(cache, SHARED_CACHE)
    return cache


@pytest.fixture
def workshop(desk, seeded_cache, monkeypatch):
    """A `desk` that can bake: its cache, shared with other tests, holds a Debian base."""
    monkeypatch.setenv("PODBAKE_CACHE", str(seeded_cache.root))
    desk.cache = seeded_cache
    return desk


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PODBAKE_CACHE", str(tmp_path / "cache"))
    return Bench(tmp_path)


@pytest.fixture
def command(bench, capsys):
    """Runs podbake in the bench. Returns its status, and its stdout or else its stderr."""

    def call(*arguments):
        status = run([str(each) for each in arguments])
        captured = capsys.readouterr()
        return status, captured.out or captured.err

    return call
