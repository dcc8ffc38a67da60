import pytest

from podbake.images.cache import Cache


@pytest.fixture(autouse=True)
def docker_config(tmp_path, monkeypatch):
    """An empty Docker configuration, no engine and no proxy: tests reach only what they start."""
    folder = tmp_path / "docker-config"
    folder.mkdir()
    monkeypatch.setenv("DOCKER_CONFIG", str(folder))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    for name in ("https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


@pytest.fixture
def engine(docker_config, docker_host, docker_client, monkeypatch):
    """The tests' Docker engine, as the one that podbake finds."""
    monkeypatch.setenv("DOCKER_HOST", docker_host)
    return docker_client
