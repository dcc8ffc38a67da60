"""The pod's engines, with the GPU, model servers, venvs and detector that they share."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import suppress
from ctypes.util import find_library
from dataclasses import dataclass
from functools import cache
from typing import Any

from PIL.Image import Image

from podbake.runtime.engines.base import Engine, EngineContext, ManagedEngine, PageOptions
from podbake.runtime.engines.detection import Detection
from podbake.runtime.errors import BadRequest, OcrError, Unavailable
from podbake.runtime.gpu.governor import Governor
from podbake.runtime.results import DetectMode, Mark, Page
from podbake.runtime.serving import ModelServers
from podbake.runtime.settings import KINDS, EngineKind, Settings, kind_in
from podbake.runtime.settings.engines import ServedModelSettings
from podbake.runtime.tasks import BackgroundTasks
from podbake.runtime.venvs import Venvs, find_venv

log = logging.getLogger(__name__)

# A reload answers by then; an outdated pool that is still reading ends when it has finished.
_RELOAD_PATIENCE_S = 30


@cache
def library_installed(library: str = "tesseract") -> bool:
    return find_library(library) is not None


def is_installed(kind: EngineKind, settings: Settings) -> bool:
    """Whether this pod has what the engine reads with: its venv, a server, or its library."""
    if kind.venv:
        return find_venv(kind.venv, settings) is not None
    if isinstance(section := settings.section(kind.name), ServedModelSettings):
        return bool(section.server_url or settings.vllm.command or find_venv("vllm", settings))
    return kind.library is None or library_installed(kind.library)


def _inputs(kind: EngineKind, settings: Settings) -> tuple[object, ...]:
    """The settings that an engine's workers are made from."""
    return (
        settings.section(kind.name),
        settings.data,
        settings.vllm if kind.served else None,
        settings.lang if kind.language_aware else None,
    )


class Engines:
    def __init__(self, settings: Settings, governor: Governor | None = None) -> None:
        self.settings = settings
        self.governor = governor or Governor(settings.gpu)
        self._venvs = Venvs()
        self.servers = ModelServers(settings, self.governor, self._venvs)
        self._detection = Detection(settings, self.governor)
        self._engines: dict[EngineKind, ManagedEngine] = {}
        self._proven: ManagedEngine | None = None
        self._proving: tuple[ManagedEngine, asyncio.Task[None]] | None = None
        self._warming = BackgroundTasks()
        self._retiring = BackgroundTasks()
        self._was_ready = asyncio.Event()
        self._closed = False

    def get(self, name: str | None = None) -> Engine:
        """An engine by its name or alias; it stays good across reloads."""
        kind = kind_in(self.settings, name or self.settings.default_engine)
        self._current(kind)
        return _Handle(kind.name, kind, self)

    async def detect(self, bitmap: Image, page: Page, mode: DetectMode) -> list[Mark]:
        return await self._detection.find(bitmap, page, mode)

    async def check_detect(self, mode: DetectMode) -> None:
        """Raise now what `detect` would raise on every page, before any is read for nothing."""
        await self._detection.check(mode)

    async def start(self) -> None:
        """Begin loading the default engine and any model that is to be served from boot."""
        await self.servers.start()
        self._warming.start(self._warm())

    async def ready(self) -> None:
        """Return once the default engine has made a prediction, or raise what prevents it."""
        kind = kind_in(self.settings, self.settings.default_engine)
        # A pod that holds no engine is there to serve its model.
        if is_installed(kind, self.settings) or not self.settings.vllm.model:
            engine = self._current(kind)
            # Asking again after an eviction would take the GPU back at every probe.
            if engine is not self._proven or engine.describe()["state"] == "failed":
                await asyncio.shield(self._proof(engine))
        if not self.servers.ready():
            raise Unavailable("The model server is not answering yet", retry_after=5)
        self._was_ready.set()

    async def obstacles(self) -> AsyncIterator[OcrError]:
        """Each new reason why the pod is not ready. It ends once the pod has been ready."""
        said = None
        while not self._was_ready.is_set():
            try:
                await self.ready()
            except OcrError as error:
                if error.detail != said:
                    said = error.detail
                    yield error
                # A fault that names no wait is not tried again here: a probe may find it mended.
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._was_ready.wait(), error.retry_after or None)

    def describe(self) -> dict[str, Any]:
        return {
            "default": self.settings.default_engine,
            "default_engine": self.settings.default_engine,
            "engines": {kind.name: self._describe(kind) for kind in KINDS},
            "detection": self._detection.describe(),
            "servers": self.servers.describe(),
        }

    def build_venv(self, name: str) -> dict[str, Any]:
        return self._venvs.build(name, self.settings)

    def build_log(self, name: str) -> dict[str, Any]:
        return self._venvs.status(name, self.settings)

    async def reload(self, settings: Settings) -> None:
        """Use `settings` from the next page on, and end the pools that they outdate."""
        before, self.settings = self.settings, settings
        self.governor.settings = settings.gpu
        for kind in list(self._engines):
            if _inputs(kind, before) != _inputs(kind, settings):
                self._retiring.start(self._engines.pop(kind).close())
        self._retiring.start(self._detection.reload(settings))
        self._retiring.start(self.servers.reload(settings))
        await asyncio.wait(self._retiring, timeout=_RELOAD_PATIENCE_S)

    async def close(self) -> None:
        self._closed = True
        await self._warming.cancel()
        closing = [engine.close() for engine in self._engines.values()]
        self._engines.clear()
        try:
            await asyncio.gather(
                *closing, *self._retiring, self._detection.close(), self._venvs.close()
            )
        finally:
            await self.servers.close()

    def _current(self, kind: EngineKind) -> ManagedEngine:
        if self._closed:
            raise Unavailable("The pod is shutting down", "Try again.", retry_after=1)
        section = self.settings.section(kind.name)
        if not section.enabled:
            raise BadRequest(
                f"The {kind.name} engine is disabled",
                f"Enable it under the console's settings, or set PODBAKE_{kind.name.upper()}"
                "_ENABLED=true (a value saved in the console wins over that), or choose another "
                "engine.",
            )
        if refusal := section.refusal():
            raise refusal
        if kind not in self._engines:
            context = EngineContext(self.settings, self.governor, self.servers, self._venvs)
            self._engines[kind] = kind.create(context)
        return self._engines[kind]

    def _proof(self, engine: ManagedEngine) -> "asyncio.Task[None]":
        """One for all who ask, or each probe of a loading model would queue a page of its own."""
        if not self._proving or self._proving[0] is not engine or self._proving[1].done():
            self._proving = engine, self._warming.start(self._prove(engine))
        return self._proving[1]

    async def _prove(self, engine: ManagedEngine) -> None:
        await engine.load()
        self._proven = engine

    async def _warm(self) -> None:
        try:
            await self.ready()
        except OcrError as error:
            log.log(logging.INFO if error.retry_after else logging.WARNING, "%s", error.detail)

    def _describe(self, kind: EngineKind) -> dict[str, Any]:
        state: dict[str, Any]
        try:
            state = {"enabled": True, "reason": None, **self._current(kind).describe()}
        except OcrError as error:
            state = {"enabled": False, "reason": error.detail, "state": "disabled"}
        venv = self.build_log(kind.venv) if kind.venv else None
        if state["state"] == "idle" and not is_installed(kind, self.settings):
            state["state"] = "building" if venv and venv["state"] == "building" else "missing"
        return {
            "kind": "model" if kind.served else "pipeline",
            "aliases": list(kind.aliases),
            "language_aware": kind.language_aware,
            "returns": {key: key in kind.returns for key in ("boxes", "regions", "tables", "meta")},
            "instances": 0,
            "vram": 0,
            **state,
            "venv": venv and {key: value for key, value in venv.items() if key != "log"},
        }


@dataclass
class _Handle:
    """Looks the engine up for each page, so that a document goes on through a reload."""

    name: str
    kind: EngineKind
    hub: Engines

    @property
    def slots(self) -> int:
        return self.hub._current(self.kind).slots

    @property
    def dpi(self) -> int | None:
        return self.hub._current(self.kind).dpi

    async def read(self, bitmap: Image, index: int, options: PageOptions) -> Page:
        return await self.hub._current(self.kind).read(bitmap, index, options)

    async def close(self) -> None:
        if engine := self.hub._engines.pop(self.kind, None):
            await engine.close()
