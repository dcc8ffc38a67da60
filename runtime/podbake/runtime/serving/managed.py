"""One model server that the pod owns: started on demand, watched, and ended with its group."""

import asyncio
import logging
import re
import secrets
import shlex
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from podbake.runtime.errors import PageFailed, Unavailable
from podbake.runtime.gpu import Governor
from podbake.runtime.openai import Endpoint, http_client, probe
from podbake.runtime.processes import Child, child_environment, describe_exit, start_child
from podbake.runtime.serving.specs import (
    ENVIRONMENT_DEFAULTS,
    ModelSpec,
    command_line,
    is_folder,
    weights_folder,
    weights_source,
)

_log = logging.getLogger(__name__)
_NO_WEIGHTS = re.compile(
    r"huggingface|hf_hub|LocalEntryNotFound|Invalid repository ID|config\.json|gated repo", re.I
)
_NO_MEMORY = re.compile(r"out of memory|free memory|KV cache|cache blocks", re.I)


class ServerDied(PageFailed):
    """The server ended under a request. The next request starts another."""


@dataclass(frozen=True)
class Launch:
    """How servers are started: `command`, or else vLLM from the venv that `find_venv` gives."""

    command: str
    find_venv: Callable[[], Path | None]
    data: Path
    timeout_s: float


class ManagedServer:
    def __init__(self, spec: ModelSpec, launch: Launch, governor: Governor) -> None:
        self.spec = spec
        self._launch = launch
        self._governor = governor
        card = governor.card()
        vram = round(spec.gpu_share * card.total) if card else 0
        self._tenant = governor.register(f"vllm:{spec.name}", vram, self.stop)
        self._life: asyncio.Task[None] | None = None
        self._ready: asyncio.Future[tuple[Child, Endpoint]] | None = None
        self._child: Child | None = None
        self._state = "stopped"
        self._error: str | None = None
        self._users = 0
        self._idle = asyncio.Event()
        self._idle.set()
        self._closed = False

    @property
    def idle(self) -> bool:
        return self._idle.is_set()

    def describe(self) -> dict[str, Any]:
        return {
            "model": self.spec.model,
            "name": self.spec.name,
            "state": self._state,
            "pid": self._child and self._child.pid,
            "requests": self._users,
            "vram": self._tenant.vram,
            "error": self._error,
        }

    @asynccontextmanager
    async def use(self) -> AsyncIterator[Endpoint]:
        self._users += 1
        self._idle.clear()
        try:
            # Nothing is evicted for a server that cannot start.
            if self._state != "ready":
                self._check()
            async with self._governor.hold(self._tenant):
                child, endpoint = await self._running()
                try:
                    yield endpoint
                except Exception as error:
                    await self._blame(child, endpoint, error)
                    raise
        finally:
            self._users -= 1
            if not self._users:
                self._idle.set()

    async def stop(self) -> None:
        """End it now, loading or not, and return once its whole group is gone."""
        if life := self._life:
            if not life.cancelling():
                life.cancel()
            await asyncio.wait([life])

    async def close(self, *, drain: bool = False) -> None:
        if drain:
            await self._idle.wait()
        self._closed = True
        await self.stop()
        self._governor.unregister(self._tenant)

    def _check(self) -> Path | None:
        folder = weights_folder(self.spec.model, self._launch.data)
        venv = self._launch.find_venv()
        if is_folder(self.spec.model) and not folder.exists():
            raise Unavailable(f"No weights at {folder}", "Mount the model's files there.")
        return venv

    async def _running(self) -> tuple[Child, Endpoint]:
        while self._life and self._has_ended():
            await asyncio.wait([self._life])
        if self._closed:
            raise Unavailable(f"The server of {self.spec.name} has been shut down")
        if self._life is None or self._ready is None:
            self._ready = asyncio.get_running_loop().create_future()
            self._state, self._tenant.resident = "starting", True
            self._life = asyncio.create_task(self._live(self._ready))
            self._life.add_done_callback(self._after_life)
        return await asyncio.shield(self._ready)

    def _has_ended(self) -> bool:
        exited = self._child is not None and self._child.returncode is not None
        return self._state != "starting" and (exited or self._state != "ready")

    async def _live(self, ready: asyncio.Future[tuple[Child, Endpoint]]) -> None:
        try:
            child, endpoint = await self._spawn(self._check())
            self._child = child
            try:
                endpoint = await self._await_models(child, endpoint)
                self._state, self._error = "ready", None
                _log.info("%s is served at %s", self.spec.name, endpoint.url)
                ready.set_result((child, endpoint))
                await child.wait()
                self._error = self._last_words(child, describe_exit(child.returncode))
                _log.error("%s", self._error)
            finally:
                self._state = "stopping" if ready.done() else "starting"
                await child.end()
        except Unavailable as error:
            self._error = error.detail
            ready.set_exception(error)

    def _after_life(self, life: asyncio.Task[None]) -> None:
        if self._ready:
            if not self._ready.done():
                stopped = Unavailable(f"The server of {self.spec.name} was stopped as it loaded")
                self._ready.set_exception((not life.cancelled() and life.exception()) or stopped)
            self._ready.exception()  # seen, even if nobody waits any more
        self._state = "failed" if self._error and not life.cancelled() else "stopped"
        self._life = self._ready = self._child = None
        self._tenant.resident = False

    async def _spawn(self, venv: Path | None) -> tuple[Child, Endpoint]:
        with socket.socket() as vacancy:
            vacancy.bind(("127.0.0.1", 0))
            port = vacancy.getsockname()[1]
        endpoint = Endpoint(f"http://127.0.0.1:{port}/v1", self.spec.name, secrets.token_hex(24))
        program = shlex.split(self._launch.command) or [f"{venv}/bin/vllm", "serve"]
        weights = weights_source(self.spec.model, self._launch.data)
        command = command_line(program, self.spec, weights, port, self._governor.card())
        kept = child_environment("library", venv)
        environment = ENVIRONMENT_DEFAULTS | kept | {"VLLM_API_KEY": endpoint.key}
        _log.info("Starting the server of %s", self.spec.name)
        try:
            child = await start_child(
                command, env=environment, on_line=partial(_log.debug, "vllm: %s")
            )
        except OSError as error:
            raise Unavailable(
                f"Cannot run {command[0]}: {error.strerror}",
                "Correct PODBAKE_VLLM_VENV or PODBAKE_VLLM_COMMAND.",
            ) from error
        return child, endpoint

    async def _await_models(self, child: Child, endpoint: Endpoint) -> Endpoint:
        """While vLLM loads, its port refuses connections: only its exit tells of a failure."""
        pause = 0.05
        with suppress(TimeoutError):
            async with asyncio.timeout(self._launch.timeout_s):
                while child.returncode is None:
                    with suppress(Unavailable):
                        return await probe(endpoint)
                    await asyncio.sleep(pause := min(pause * 1.3, 1))
        timed_out = child.returncode is None
        await child.end()
        if timed_out:
            fate = f"did not answer within {self._launch.timeout_s:g} s"
            hint = "Raise PODBAKE_VLLM_START_TIMEOUT_S if it was still downloading or loading."
        else:
            fate, hint = f"{describe_exit(child.returncode)} as it loaded", self._advice(child)
        raise Unavailable(self._last_words(child, fate), hint)

    def _advice(self, child: Child) -> str:
        log = child.log_tail(60)
        if _NO_MEMORY.search(log):
            return "Change its gpu_share setting, or lower its lanes or its context."
        if _NO_WEIGHTS.search(log):
            folder = weights_folder(self.spec.model, self._launch.data)
            return f"Put the model's files in {folder}, or let the pod reach Hugging Face."
        return "`podbake doctor` checks the driver, the compiler and the venv."

    def _last_words(self, child: Child, fate: str) -> str:
        # vLLM's parent ends with a long traceback of its own, well after its child's cause.
        lines = child.log_tail(200).splitlines()
        causes = [line for line in lines[:-20] if re.search(r"\w+Error: ", line)][:3]
        log = "\n".join([*causes, *lines[-20:]]) or "(nothing)"
        return f"The server of {self.spec.name} {fate}. Its last lines:\n{log}"

    async def _blame(self, child: Child, endpoint: Endpoint, error: Exception) -> None:
        """Raise ServerDied if the server is what failed; its exit may be noticed a little later."""
        if child.returncode is None and not await _is_dead(endpoint):
            return
        if self._child is child and self._state == "ready":
            self._state = "stopping"
        with suppress(TimeoutError):
            await asyncio.wait_for(child.wait(), 1)
        fate = "stopped answering" if child.returncode is None else describe_exit(child.returncode)
        await child.end()
        raise ServerDied(self._last_words(child, fate), "The next request restarts it.") from error


async def _is_dead(endpoint: Endpoint) -> bool:
    """vLLM outlives its engine for some seconds, and says so at /health. Slow is not dead."""
    import httpx

    try:
        async with http_client(external=False) as client:
            reply = await client.get(f"{endpoint.url.removesuffix('/v1')}/health", timeout=5)
    except httpx.HTTPError as error:
        return not isinstance(error, httpx.TimeoutException)
    return reply.status_code == 503
