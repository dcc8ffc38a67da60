"""Pods as containers of this machine's Docker engine, each on a loopback port of its own."""

import asyncio
import io
import os
import random
import socket
import tarfile
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import docker
from docker.errors import APIError, DockerException, NotFound
from docker.types import DeviceRequest

from podbake.core.errors import InputError
from podbake.core.manifest import MANIFEST_PATH, ImageManifest, parse_manifest
from podbake.core.progress import Progress
from podbake.fleet.providers.base import (
    CALL_SECONDS,
    POD_PORT,
    Launch,
    ProviderError,
    Refused,
    Rented,
)
from podbake.fleet.spec import FleetSpec
from podbake.images.daemon import explained
from podbake.images.launch import split_volume
from podbake.images.registry.reference import names_a_registry

_PORT_LABEL = "podbake.fleet.port"
_GPU_LABEL = "podbake.fleet.gpu"
# Below the range of outgoing connections, one of which could take the port during the boot.
_PORTS = range(20000, 30000)
_THREADS = 32
_STOP_SECONDS = 10

_T = TypeVar("_T")


class DockerProvider:
    poll_seconds = 1.0
    settle_seconds = 2.0
    cuts_long_requests = False

    def __init__(self, spec: FleetSpec) -> None:
        if spec.option:
            raise InputError(f"--option {next(iter(spec.option))}: Docker takes no options")
        self._spec = spec
        self._binds = [_bind(volume) for volume in spec.volume]
        # The SDK blocks, so every call has a thread; one boot never waits for another.
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="docker")
        self._choosing = threading.Lock()
        self._creating: set[str] = set()
        try:
            client = docker.from_env(timeout=int(CALL_SECONDS), max_pool_size=_THREADS)
            engine_id = client.info()["ID"]
        except (DockerException, OSError) as error:
            raise ProviderError(
                "no Docker engine answers", "Start Docker, or set DOCKER_HOST to one that runs."
            ) from error
        self._api: Any = client.api  # its stubs are partial
        # Before Docker 23, the engines of one host share an id.
        address = os.environ.get("DOCKER_HOST") or "the default socket"
        self.place = f"the Docker engine at {address} (id {engine_id})"

    def resolve(self, progress: Progress) -> tuple[str, ImageManifest]:
        name, network = self._spec.image, self._spec.network or "bridge"
        with explained(ProviderError):
            if network == "none" or not any(n["Name"] == network for n in self._api.networks()):
                raise InputError(
                    f'Docker has no network "{network}" that pods can be reached on',
                    "Give --network host, or one that `docker network ls` lists.",
                )
            for source, _, _ in map(split_volume, self._binds):
                if source.startswith("/") and not Path(source).exists():
                    raise InputError(f"--volume: {source} does not exist", "Check the path.")
            try:
                image_id = self._api.inspect_image(name)["Id"]
            except APIError:
                image_id = self._pull(name, progress)
            return image_id, self._manifest(image_id)

    def _pull(self, name: str, progress: Progress) -> str:
        hint = "Load it with `podbake build PROFILE --load`, or name it with its registry."
        # A bare name would be looked for on Docker Hub, where it is a stranger's.
        if not names_a_registry(name):
            raise InputError(f'Docker has no image "{name}"', hint)
        try:
            with progress.step(f"Pulling {name}"):
                for event in self._api.pull(name, stream=True, decode=True):
                    if "error" in event:
                        raise InputError(f"{name}: {event['error']}", hint)
            return str(self._api.inspect_image(name)["Id"])
        except APIError as error:
            raise InputError(f"{name}: {error.explanation}", hint) from error

    def _manifest(self, image_id: str) -> ImageManifest:
        """Read from a container that never runs: saving the image would copy all of it."""
        container = self._api.create_container(image_id, ["true"], network_disabled=True)["Id"]
        try:
            archive = b"".join(self._api.get_archive(container, MANIFEST_PATH)[0])
        except NotFound as error:
            raise InputError(
                f"{self._spec.image} has no {MANIFEST_PATH}", "Use an image that podbake built."
            ) from error
        finally:
            self._api.remove_container(container, v=True)
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            member = tar.extractfile(tar.getmembers()[0])
            return parse_manifest(member.read() if member else b"", self._spec.image)

    async def pods(self, prefix: str) -> list[Rented]:
        return await self._call(lambda: self._pods(prefix))

    async def create(self, launch: Launch) -> Rented:
        self._creating.add(launch.name)
        try:
            return await self._call(lambda: self._create(launch))
        finally:
            self._creating.discard(launch.name)

    async def terminate(self, pod_id: str) -> None:
        await self._call(lambda: self._remove(pod_id))

    async def close(self) -> None:
        # A create in hand finishes, so that no container is left made but not started.
        await asyncio.to_thread(self._threads.shutdown, cancel_futures=True)
        self._api.close()

    async def _call(self, call: Callable[[], _T]) -> _T:
        with explained(ProviderError):
            return await asyncio.get_running_loop().run_in_executor(self._threads, call)

    def _containers(self) -> list[dict[str, Any]]:
        """Those of every fleet."""
        return list(self._api.containers(all=True, filters={"label": _PORT_LABEL}))

    def _pods(self, prefix: str) -> list[Rented]:
        return [
            Rented(one["Id"], name, _url(one["Labels"][_PORT_LABEL]), ended=self._ended(one, name))
            for one in self._containers()
            for name in (each.removeprefix("/") for each in one["Names"] or ())
            if name.startswith(prefix)
        ]

    def _ended(self, container: dict[str, Any], name: str) -> str:
        # Its controller died between the two calls; or is a sibling, whom this does no harm.
        if container["State"] == "created" and name not in self._creating:
            try:
                self._api.start(container["Id"])
            except APIError as error:
                return f"it could not be started: {error.explanation}"
        if container["State"] not in ("exited", "dead"):
            return ""
        why = str(container["Status"]).partition(")")[0].replace("Exited (", "exit status ")
        with suppress(APIError):
            log = self._api.logs(container["Id"], tail=3).decode(errors="replace")
            why += f"; its log ends: {' '.join(log.split())[-400:]}" if log.strip() else ""
        return why

    def _create(self, launch: Launch) -> Rented:
        # What is chosen shows in the labels, which the next choice reads.
        with self._choosing:
            labels = [one["Labels"] for one in self._containers()]
            port = _free_port({int(each[_PORT_LABEL]) for each in labels})
            load = Counter(each.get(_GPU_LABEL) for each in labels)
            gpu = min(self._spec.gpu, key=load.__getitem__, default="")
            try:
                container = self._api.create_container(**self._arguments(launch, port, gpu))["Id"]
            except APIError as error:
                if error.is_client_error() and error.status_code != 409:
                    raise Refused(f"Docker: {error.explanation}") from error
                raise
        try:
            self._api.start(container)
        except APIError as error:
            self._remove(container)
            raise Refused(f"Docker: {error.explanation}") from error
        return Rented(container, launch.name, _url(port))

    def _arguments(self, launch: Launch, port: int, gpu: str) -> dict[str, Any]:
        on_host = self._spec.network == "host"
        listen = {"PODBAKE_HOST": "127.0.0.1", "PODBAKE_PORT": str(port)} if on_host else {}
        chosen = {"count": -1} if gpu.lower() == "all" else {"device_ids": [gpu]}
        return {
            "image": launch.image,
            "name": launch.name,
            "environment": {**launch.env, **listen},
            "labels": {_PORT_LABEL: str(port), _GPU_LABEL: gpu},
            "ports": None if on_host else [POD_PORT],
            "host_config": self._api.create_host_config(
                network_mode=self._spec.network,
                port_bindings=None if on_host else {POD_PORT: ("127.0.0.1", port)},
                binds=self._binds,
                device_requests=[DeviceRequest(capabilities=[["gpu"]], **chosen)] if gpu else None,
                # vLLM's processes talk through shared memory, of which Docker gives 64 MB.
                shm_size="8g" if gpu else None,
            ),
        }

    def _remove(self, container: str) -> None:
        with suppress(NotFound):
            self._api.stop(container, timeout=_STOP_SECONDS)
            self._api.remove_container(container, v=True, force=True)


def _url(port: object) -> str:
    return f"http://127.0.0.1:{port}"


def _bind(volume: str) -> str:
    source, _, _ = split_volume(volume)
    if "/" in source and not source.startswith("/"):
        raise InputError(f'--volume: "{source}" is neither a volume\'s name nor an absolute path')
    return volume


def _free_port(taken: set[int]) -> int:
    for port in random.SystemRandom().sample(_PORTS, 200):
        with suppress(OSError), socket.socket() as probe:
            if port not in taken:
                probe.bind(("127.0.0.1", port))
                return port
    raise Refused(f"no loopback port from {_PORTS.start} to {_PORTS.stop - 1} is free")
