import socket
from contextlib import ExitStack

import pytest

from podbake.core.cache import Cache
from podbake.images.registry import transport
from tests.images.registry.servers import forward, serving
from tests.images.samples import new_name
from tests.support.registry import log_in, password_auth, registry_server


@pytest.fixture
def docker_config(tmp_path, monkeypatch):
    """An empty Docker configuration, no engine and no proxy: tests reach only what they start."""
    folder = tmp_path / "docker-config"
    folder.mkdir()
    monkeypatch.setenv("DOCKER_CONFIG", str(folder))
    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(folder / "config.json"))  # skopeo's
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    for name in ("https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
def loopback_only(docker_config, monkeypatch):
    look_up = socket.getaddrinfo

    def guarded(host, *arguments, **options):
        assert host in ("127.0.0.1", "localhost"), f"a test was about to reach {host}"
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setattr(transport, "PAUSES", (0,) * len(transport.PAUSES))


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


@pytest.fixture
def other_cache(tmp_path):
    """Another machine's."""
    return Cache(tmp_path / "other-cache")


@pytest.fixture
def engine(docker_config, docker_host, docker_client, monkeypatch):
    """The tests' Docker engine, as the one that podbake finds."""
    monkeypatch.setenv("DOCKER_HOST", docker_host)
    return docker_client


@pytest.fixture(scope="session")
def open_registry(tmp_path_factory):
    with registry_server(tmp_path_factory.mktemp("registry")) as registry:
        yield registry


@pytest.fixture(scope="session")
def locked_registry(tmp_path_factory):
    """With TLS and a password."""
    folder = tmp_path_factory.mktemp("registry")
    with registry_server(folder, tls=True, auth=password_auth(folder)) as registry:
        yield registry


@pytest.fixture
def secure_registry(locked_registry, docker_config):
    """The same, trusted and logged in to."""
    locked_registry.trust(docker_config)
    log_in(docker_config, locked_registry.address)
    return locked_registry


@pytest.fixture
def serve():
    with ExitStack() as servers:
        yield lambda answer: servers.enter_context(serving(answer))


@pytest.fixture
def relay(serve, open_registry):
    """In front of the open registry. Set its `answer` to make it misbehave."""
    return serve(lambda request: forward(request, open_registry))


@pytest.fixture
def name(relay):
    return f"{relay.address}/{new_name()}"


@pytest.fixture
def meddle(relay):
    """meddle(method, part, action, times): `action` answers such requests instead."""

    def install(method, part, action, times=1):
        left, usual = iter(range(times)), relay.answer

        def answer(request):
            chosen = request.command == method and part in request.path
            return (action if chosen and next(left, None) is not None else usual)(request)

        relay.answer = answer

    return install
