"""Running an image in Docker, attached to this terminal."""

import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from docker import DockerClient
from docker.errors import DockerException
from docker.models.containers import Container
from docker.types import DeviceRequest
from docker.types import Mount as DockerMount

from podbake.core.errors import PodbakeError
from podbake.core.manifest import DATA_PATH
from podbake.images.sandbox import Mount


@dataclass(frozen=True)
class RunOptions:
    command: Sequence[str]
    env: Mapping[str, str]
    mounts: Sequence[Mount]
    port: int | None  # published on loopback
    gpus: bool = False

    @property
    def on_host_network(self) -> dict[str, str]:
        """The environment that keeps a pod on loopback when it shares the host's network."""
        listen = {"PODBAKE_HOST": "127.0.0.1", "PODBAKE_PORT": str(self.port)} if self.port else {}
        return {**listen, **self.env}


def _settings(client: DockerClient, options: RunOptions, volume: str) -> dict[str, Any]:
    mounts = [
        DockerMount(mount.target, str(mount.source), "bind", not mount.writable)
        for mount in options.mounts
    ]
    if all(mount.target != DATA_PATH for mount in options.mounts):
        mounts.append(DockerMount(DATA_PATH, volume))
    settings: dict[str, Any] = {"mounts": mounts, "command": list(options.command) or None}
    if options.gpus:
        settings["device_requests"] = [DeviceRequest(count=-1, capabilities=[["gpu"]])]
    if not any(network.name == "bridge" for network in client.networks.list()):
        return {**settings, "network_mode": "host", "environment": options.on_host_network}
    inside = options.env.get("PODBAKE_PORT", options.port)
    listen = {"PODBAKE_PORT": str(inside)} if options.port else {}
    ports = {f"{inside}/tcp": ("127.0.0.1", options.port)} if options.port else {}
    return {**settings, "ports": ports, "environment": {**options.env, **listen}}


def _attend(container: Container) -> int:
    received = 0

    def forward(number: int, _frame: object) -> None:
        # Process 1 ignores a signal that it has no handler for: a second one ends it.
        nonlocal received
        received += 1
        with suppress(DockerException):
            container.kill(number if received == 1 else signal.SIGKILL)

    output: Any = container.attach(stream=True, logs=True, demux=True)
    container.start()
    previous = {each: signal.signal(each, forward) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        for pieces in output:
            for piece, stream in zip(pieces, (sys.stdout, sys.stderr), strict=True):
                stream.buffer.write(piece or b"")
                stream.flush()
        return int(container.wait()["StatusCode"])
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def run_container(client: DockerClient, image_id: str, options: RunOptions, volume: str) -> int:
    """Returns the exit status. The container is removed; the data volume stays."""
    try:
        container = client.containers.create(image_id, **_settings(client, options, volume))
        try:
            return _attend(container)
        finally:
            container.remove(force=True)
    except DockerException as error:
        raise PodbakeError(f"Docker: {getattr(error, 'explanation', None) or error}") from None
