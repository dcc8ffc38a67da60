from contextlib import contextmanager

import pytest
import testinfra

from tests.runtime.image.containers import logged
from tests.support import free_port
from tests.support.pod import Client


@pytest.fixture(scope="module")
def started(docker_client, docker_host, loaded_image):
    """started(built-in profile or tag, ...): a running container, and testinfra's view of it."""

    @contextmanager
    def start(image, **options):
        options.setdefault("network_mode", "none")
        tag = image if ":" in image else loaded_image(image)
        container = docker_client.containers.run(tag, detach=True, **options)
        try:
            yield container, testinfra.get_host(f"docker://{container.id}")
        finally:
            container.remove(force=True, v=True)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DOCKER_HOST", docker_host)
        yield start


@pytest.fixture(scope="module")
def serving(started):
    """The same, on this host's loopback, with a client."""

    @contextmanager
    def serve(image, environment=None, **options):
        port = free_port()
        own = {"PODBAKE_HOST": "127.0.0.1", "PODBAKE_PORT": port, "PODBAKE_API_TOKEN": "secret"}
        options |= {"network_mode": "host", "environment": own | (environment or {})}
        with (
            started(image, **options) as (container, host),
            Client(f"http://127.0.0.1:{port}", "secret") as client,
        ):
            logged(container, "listening on")
            yield container, host, client

    return serve
