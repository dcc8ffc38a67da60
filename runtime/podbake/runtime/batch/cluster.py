"""Workers on a Ray cluster. Each actor runs the same worker process, and relays for it.

Documents travel as bytes and results as messages, so the nodes share no files with the driver.
"""

import asyncio
import logging
import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

import ray

from podbake.core.errors import InputError, PodbakeError
from podbake.core.version import __version__
from podbake.runtime.batch import messages
from podbake.runtime.batch.local import run_local
from podbake.runtime.batch.messages import Emit, Event, Finished, Lost, Task, WorkerConfig

_CHUNK = 8 << 20
_ADDRESS_HINT = "Give HOST:PORT of the cluster's head, as `ray start --head` prints it."


@contextmanager
def joined(address: str) -> Iterator[dict[str, float]]:
    """Join a running cluster, and yield its resources."""
    if address != "auto":
        _check_address(address)
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise PodbakeError(
            f"cannot join the Ray cluster at {address}: {error}",
            "Run podbake on one of the cluster's nodes, with the same Ray and Python versions.",
        ) from error
    try:
        yield ray.cluster_resources()
    finally:
        ray.shutdown()


def _check_address(address: str) -> None:
    """Ray itself retries a wrong address for minutes."""
    try:
        parts = urlsplit(address if "//" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not (host and port):
        raise InputError(f'--ray: "{address}" is not an address', _ADDRESS_HINT)
    try:
        socket.create_connection((host, port), timeout=10).close()
    except OSError as error:
        reason = error.strerror or error
        raise InputError(
            f"--ray: nothing answers at {address} ({reason})", _ADDRESS_HINT
        ) from error


async def run_on_ray(
    config: WorkerConfig, resources: dict[str, float], tasks: asyncio.Queue[Task], emit: Emit
) -> Lost:
    actor: Any = ray.remote(WorkerActor).options(**resources).remote()
    forwarding = asyncio.create_task(_forward(actor, tasks, emit))
    started = False
    try:
        await actor.start.remote(config.model_dump_json(), __version__)
        started = True
        while True:
            for event in map(messages.EVENT.validate_json, await actor.events.remote()):
                if isinstance(event, Lost):
                    return event
                emit(event)
    except ray.exceptions.RayError as error:
        return _lost(error)
    finally:
        await messages.end_task(forwarding)
        if started:
            with suppress(ray.exceptions.RayError, TimeoutError):
                await asyncio.wait_for(actor.stop.remote(), 15)
        ray.kill(actor)


def _lost(error: Exception) -> Lost:
    cause = str(error).strip().rpartition("\n")[2].strip()
    return Lost(reason=f"its Ray actor was lost ({cause})")


async def _forward(actor: Any, tasks: asyncio.Queue[Task], emit: Emit) -> None:
    while True:
        task = await tasks.get()
        try:
            if not await actor.holds.remote(task.sha256):
                with task.path.open("rb") as stream:
                    while chunk := await asyncio.to_thread(stream.read, _CHUNK):
                        await actor.append.remote(chunk)
            await actor.take.remote(task.model_dump_json())
        except ray.exceptions.RayError as error:
            emit(_lost(error))
            return
        except OSError as error:
            emit(Finished(item=task.item, error=f"cannot open it: {error.strerror}", final=True))


class WorkerActor:
    """The actor. It keeps the documents in hand in nameless files, which die with it."""

    def __init__(self) -> None:
        self._tasks: asyncio.Queue[Task] = asyncio.Queue()
        self._events: asyncio.Queue[str] = asyncio.Queue()
        self._files: dict[str, IO[bytes]] = {}
        self._in_hand: dict[int, str] = {}
        self._arriving: IO[bytes] | None = None

    async def start(self, brief: str, version: str) -> None:
        if version != __version__:
            raise RuntimeError(f"the node has podbake {__version__}, and the driver {version}")
        transport = partial(run_local, WorkerConfig.model_validate_json(brief), {})
        self._work = asyncio.create_task(messages.run_transport(transport, self._tasks, self._emit))

    async def holds(self, sha256: str) -> bool:
        """If not, `append` is to bring it."""
        for idle in self._files.keys() - {sha256, *self._in_hand.values()}:
            self._files.pop(idle).close()
        self._arriving = None if sha256 in self._files else tempfile.TemporaryFile()  # noqa: SIM115
        return self._arriving is None

    async def append(self, chunk: bytes) -> None:
        assert self._arriving is not None
        self._arriving.write(chunk)
        self._arriving.flush()

    async def take(self, encoded: str) -> None:
        task = Task.model_validate_json(encoded)
        if self._arriving is not None:
            self._files[task.sha256], self._arriving = self._arriving, None
        self._in_hand[task.item] = task.sha256
        descriptor = self._files[task.sha256].fileno()
        self._tasks.put_nowait(task.at(Path(f"/proc/{os.getpid()}/fd/{descriptor}")))

    async def events(self) -> list[str]:
        first = await self._events.get()
        return [first, *(self._events.get_nowait() for _ in range(self._events.qsize()))]

    async def stop(self) -> None:
        await messages.end_task(self._work)

    def _emit(self, event: Event) -> None:
        if isinstance(event, Finished):
            del self._in_hand[event.item]
        elif isinstance(event, messages.Ready):
            event.facts["ray_node"] = ray.get_runtime_context().get_node_id()
        self._events.put_nowait(event.model_dump_json())
