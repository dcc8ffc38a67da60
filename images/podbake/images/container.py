"""Running a command in an image with Docker: the sandbox's counterpart."""

import os
import socket
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

from docker import DockerClient
from docker.errors import APIError, DockerException
from docker.models.containers import Container
from docker.types import DeviceRequest
from docker.types import Mount as DockerMount

from podbake.core.errors import PodbakeError
from podbake.core.manifest import DATA_PATH
from podbake.core.platform import Architecture
from podbake.core.progress import Progress
from podbake.images.daemon import explained, load
from podbake.images.image import Image
from podbake.images.launch import (
    HOSTNAME,
    Outcome,
    Running,
    RunOptions,
    forwarding_signals,
    relay_terminal,
)


def _settings(client: DockerClient, options: RunOptions, volume: str) -> dict[str, Any]:
    mounts = [
        DockerMount(mount.target, str(mount.source), "bind", not mount.writable)
        for mount in options.mounts
    ]
    if all(mount.target != DATA_PATH for mount in options.mounts):
        mounts.append(DockerMount(DATA_PATH, volume))
    settings: dict[str, Any] = {"mounts": mounts, "command": list(options.command) or None}
    if options.entrypoint is not None:
        settings["entrypoint"] = list(options.entrypoint) or [""]
    if options.interactive:
        settings |= {"stdin_open": True, "tty": os.isatty(0)}
    if options.gpus:
        settings["device_requests"] = [DeviceRequest(count=-1, capabilities=[["gpu"]])]
    if not any(network.name == "bridge" for network in client.networks.list()):
        return {**settings, "network_mode": "host", "environment": options.on_host_network}
    if options.image_port:
        published = {options.image_port: ("127.0.0.1", options.port)} if options.port else {}
        return {**settings, "ports": published, "environment": dict(options.env)}
    inside = options.env.get("PODBAKE_PORT", options.port)
    listen = {"PODBAKE_PORT": str(inside)} if options.port else {}
    ports = {f"{inside}/tcp": ("127.0.0.1", options.port)} if options.port else {}
    return {**settings, "ports": ports, "environment": {**options.env, **listen}}


@contextmanager
def _created(client: DockerClient, image: str, **settings: Any) -> Iterator[Container]:
    with explained():
        container = client.containers.create(image, **settings)
        try:
            yield container
        finally:
            container.remove(force=True, v=True)  # a named volume stays


def _feed(keys: Any) -> None:
    with suppress(OSError), socket.socket(fileno=os.dup(keys.fileno())) as channel:
        channel.setblocking(True)
        while data := os.read(0, 1 << 16):
            channel.sendall(data)
        channel.shutdown(socket.SHUT_WR)


def _on_terminal(container: Container) -> int:
    def resize(rows: int, columns: int) -> None:
        with suppress(DockerException):  # it has ended
            container.resize(rows, columns)

    channel: Any = container.attach_socket(
        params=dict.fromkeys(("stdin", "stdout", "stderr", "stream"), 1)
    )
    os.set_blocking(channel.fileno(), True)
    container.start()
    relay_terminal(channel.fileno(), resize)
    return int(container.wait()["StatusCode"])


def run_container(
    client: DockerClient,
    image_id: str,
    options: RunOptions,
    volume: str,
    output: IO[bytes] | None = None,
) -> int:
    """On this terminal, or into `output`. Gives the exit status."""

    def send(number: int) -> None:
        with suppress(DockerException):
            container.kill(number)

    streams = (output, output) if output else (sys.stdout.buffer, sys.stderr.buffer)
    with _created(client, image_id, **_settings(client, options, volume)) as container:
        if options.interactive and os.isatty(0):
            return _on_terminal(container)
        attached: Any = container.attach(stream=True, logs=True, demux=True)
        if options.interactive:
            keys = container.attach_socket(params={"stdin": 1, "stream": 1})
            threading.Thread(target=_feed, args=[keys], daemon=True).start()
        container.start()
        with forwarding_signals(send):
            for pieces in attached:
                for piece, stream in zip(pieces, streams, strict=True):
                    stream.write(piece or b"")
                    stream.flush()
            return int(container.wait()["StatusCode"])


class _Running:
    def __init__(self, container: Container) -> None:
        self._container, self._refusal = container, ""
        try:
            container.start()
        except APIError as error:
            container.reload()
            if container.attrs["State"]["ExitCode"] not in (126, 127):  # the engine's own fault
                raise
            self._refusal = str(error.explanation)

    def wait(self, timeout: float) -> int | None:
        if self._refusal:
            return int(self._container.attrs["State"]["ExitCode"])
        with suppress(OSError):  # how the SDK reports that the time is up
            return int(self._container.wait(timeout=timeout)["StatusCode"])
        return None

    def output(self) -> str:
        return self._refusal or self._container.logs(tail=50).decode(errors="replace")

    def signal(self, number: int) -> None:
        with suppress(APIError):  # it has ended
            self._container.kill(int(number))

    def execute(self, command: Sequence[str], timeout: float) -> Outcome:
        outcomes = [Outcome(None, "")]

        def run() -> None:
            try:
                result: Any = self._container.exec_run(list(command))
                outcomes.append(Outcome(result.exit_code, result.output.decode(errors="replace")))
            except (DockerException, OSError) as error:
                outcomes.append(Outcome(126, str(error)))

        # The engine cannot end such a command, which therefore ends with the container.
        (thread := threading.Thread(target=run, daemon=True)).start()
        thread.join(timeout)
        return outcomes[-1]


@contextmanager
def running(
    client: DockerClient,
    tag: str,
    empty_folders: Sequence[str],
    command: Sequence[str],
    env: Mapping[str, str],
) -> Iterator[Running]:
    """A container with no network but its own loopback, which is removed when the block ends."""
    with _created(
        client,
        tag,
        entrypoint=list(command[:1]),
        command=list(command[1:]),
        environment=dict(env),
        network_mode="none",
        hostname=HOSTNAME,
        extra_hosts={HOSTNAME: "127.0.0.1"},
        healthcheck={"test": ["NONE"]},
        tmpfs=dict.fromkeys(empty_folders, "exec,mode=1777"),
    ) as container:
        yield _Running(container)


def require_processor(client: DockerClient, tag: str, architecture: Architecture) -> None:
    """Refuse an image whose programs the engine can neither run nor emulate."""
    with explained():
        if client.info().get("Architecture") in (architecture.machine, architecture.name):
            return
    with running(client, tag, (), [architecture.loader, "--version"], {}) as container:
        if container.wait(60) and "exec format error" in container.output():
            raise PodbakeError(
                f"programs for {architecture} cannot run here without qemu",
                "Install qemu-user-static.",
            )


@contextmanager
def lent(client: DockerClient, image: Image, progress: Progress) -> Iterator[str]:
    """An unchecked image stays in Docker only for this block, and never under its name."""
    tag = f"podbake-check:{os.urandom(8).hex()}"
    load(image, tag, progress)
    try:
        yield tag
    finally:
        with suppress(DockerException, OSError):
            client.images.remove(tag)
