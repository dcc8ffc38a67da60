"""Every model server of a pod, by model and served name."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Any

from podbake.runtime.errors import OcrError, Unavailable
from podbake.runtime.gpu import Governor
from podbake.runtime.openai import Endpoint, probe
from podbake.runtime.serving.managed import Launch, ManagedServer
from podbake.runtime.serving.specs import ModelSpec, offered_specs, spec_for
from podbake.runtime.settings import Settings
from podbake.runtime.tasks import BackgroundTasks
from podbake.runtime.venvs import Venvs

_log = logging.getLogger(__name__)
_PAUSE_AFTER_FAILURE_S = 30


class ModelServers:
    def __init__(self, settings: Settings, governor: Governor, venvs: Venvs | None = None) -> None:
        self._settings = settings
        self._governor = governor
        self._venvs = venvs or Venvs()
        self._managed: dict[tuple[str, str], ManagedServer] = {}
        self._retired: set[ManagedServer] = set()
        self._external: dict[ModelSpec, Endpoint] = {}
        self._tasks = BackgroundTasks()
        self._preloading: asyncio.Task[None] | None = None
        self._preloaded: ModelSpec | None = None
        self._started = self._closed = False

    def spec_for(self, model: str, url: str = "", key: str = "") -> ModelSpec:
        return spec_for(self._settings, model, url, key)

    def specs(self) -> list[ModelSpec]:
        """What this pod offers for chat, the default first."""
        return offered_specs(self._settings)

    def default(self, name: str | None = None) -> AbstractAsyncContextManager[Endpoint]:
        """The offered model of that name, or else the default. A request starts no other."""
        specs = self.specs()
        if not specs:
            raise Unavailable(
                "This pod serves no model",
                "Set PODBAKE_VLLM_MODEL to a model or its folder, or PODBAKE_VLLM_SERVER_URL.",
            )
        return self.use(next((spec for spec in specs if spec.name == name), specs[0]))

    @asynccontextmanager
    async def use(self, spec: ModelSpec) -> AsyncIterator[Endpoint]:
        """A server that answers, and is not evicted before the block ends."""
        if not spec.url:
            async with self._server(spec).use() as endpoint:
                yield endpoint
            return
        if spec not in self._external:
            self._external[spec] = await probe(Endpoint(spec.url, spec.name, spec.key))
        try:
            yield self._external[spec]
        except Exception:
            self._external.pop(spec, None)
            raise

    async def start(self) -> None:
        """Begin to load the default model, if the settings ask for that at boot."""
        self._started = True
        self.ready()

    def ready(self) -> bool:
        """False until the model that is to be served from boot answers; an evicted one counts.

        A pod that is not ready gets no request that would restart its server, so this does.
        """
        if not self._settings.vllm.preload:
            return True
        if specs := self.specs():
            state = self.status(specs[0])["state"]
            if state == "ready" or (state == "stopped" and self._preloaded == specs[0]):
                return True
        if not self._closed and (self._preloading is None or self._preloading.done()):
            self._preloading = self._tasks.start(self._preload())
        return False

    async def stop(self, model: str, name: str | None = None) -> bool:
        """Stop that one server now. It returns at its next request."""
        server = self._managed.get((model, name or self.spec_for(model).name))
        if server is None or server.describe()["state"] in ("stopped", "failed"):
            return False
        await server.stop()
        return True

    def status(self, spec: ModelSpec) -> dict[str, Any]:
        if spec.url:
            state = "ready" if spec in self._external else "external"
            address = Endpoint(spec.url, spec.name).address
            return {"model": spec.model, "name": spec.name, "state": state, "url": address}
        if server := self._managed.get((spec.model, spec.name)):
            return server.describe()
        return {"model": spec.model, "name": spec.name, "state": "stopped"}

    def describe(self) -> list[dict[str, Any]]:
        known = [*self.specs(), *(server.spec for server in self._managed.values())]
        return [self.status(spec) for spec in dict.fromkeys([*known, *self._external])]

    async def reload(self, settings: Settings) -> None:
        """Servers that the settings outdate finish their requests and go; the others stay."""
        relaunch = _launch_settings(settings) != _launch_settings(self._settings)
        withdrawn = set(self.specs()) - set(offered_specs(settings))
        self._settings = settings
        self._external.clear()
        for key, server in list(self._managed.items()):
            spec = server.spec
            if relaunch or spec in withdrawn or spec != self.spec_for(spec.model):
                idle, closing = server.idle, self._retire(key)
                if idle:
                    await asyncio.shield(closing)
        if self._preloading:
            self._preloading.cancel()
            self._preloading = None
        if self._started:
            await self.start()

    async def close(self) -> None:
        self._closed = True
        await self._tasks.cancel()
        servers = [*self._managed.values(), *self._retired]
        await asyncio.gather(*(server.close() for server in servers))

    def _server(self, spec: ModelSpec) -> ManagedServer:
        if self._closed:
            raise Unavailable("The pod is shutting down", "Try again.", retry_after=1)
        key = (spec.model, spec.name)
        if key not in self._managed:
            vllm = self._settings.vllm
            launch = Launch(
                vllm.command, self._find_venv, self._settings.data, vllm.start_timeout_s
            )
            self._managed[key] = ManagedServer(spec, launch, self._governor)
        return self._managed[key]

    def _find_venv(self) -> Path | None:
        vllm = self._settings.vllm
        if vllm.command and not vllm.venv:
            return None
        return self._venvs.require("vllm", self._settings)

    def _retire(self, key: tuple[str, str]) -> "asyncio.Task[None]":
        async def close() -> None:
            await server.close(drain=True)
            self._retired.remove(server)

        self._retired.add(server := self._managed.pop(key))
        return self._tasks.start(close())

    async def _preload(self) -> None:
        try:
            async with self.default():
                self._preloaded = self.specs()[0]
        except OcrError as error:
            _log.error("The model was not started at boot: %s", error.detail)
            await asyncio.sleep(error.retry_after or _PAUSE_AFTER_FAILURE_S)


def _launch_settings(settings: Settings) -> object:
    return settings.data, settings.vllm.command, settings.vllm.venv, settings.vllm.start_timeout_s
