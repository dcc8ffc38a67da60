"""What the engines that read through a model server have in common."""

import asyncio
import base64
import io
import logging
import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, cast

from PIL.Image import Image

from podbake.runtime.engines.base import EngineContext, PageOptions
from podbake.runtime.engines.worker import probe_bitmap
from podbake.runtime.errors import PageFailed, Unavailable
from podbake.runtime.results import REPEATED, Page
from podbake.runtime.serving import Endpoint, ModelSpec, ServerDied
from podbake.runtime.settings.engines import RepairingSettings, ServedModelSettings
from podbake.runtime.workers.completion import complete

_log = logging.getLogger(__name__)


def server_fields(endpoint: Endpoint) -> dict[str, Any]:
    """What a worker is told of a server."""
    names = ("url", "address", "name", "headers", "external")
    return {name: getattr(endpoint, name) for name in names}


def _data_url(bitmap: Image) -> str:
    bitmap.save(buffer := io.BytesIO(), format="PNG", compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(buffer.getbuffer()).decode()}"


class ServedEngine(ABC):
    name: str

    def __init__(self, context: EngineContext, settings: ServedModelSettings | None = None) -> None:
        self.context = context
        self._served = settings or cast(ServedModelSettings, context.settings.section(self.name))
        self._pages: set[asyncio.Future[None]] = set()
        self._proven = False

    @abstractmethod
    async def read_at(
        self, endpoint: Endpoint, bitmap: Image, index: int, options: PageOptions
    ) -> Page: ...

    async def prepare(self) -> None:
        """Load what runs beside the server, so that a fault there costs no server start."""
        return

    @property
    def slots(self) -> int:
        # The pages beyond the server's lanes wait there, encoded, so that no lane stands empty.
        return math.ceil(self._served.lanes * 1.25)

    @property
    def dpi(self) -> int:
        return self._served.dpi

    @property
    def model(self) -> ModelSpec:
        served = self._served
        return self.context.servers.spec_for(served.model, served.server_url, served.api_key)

    async def read(self, bitmap: Image, index: int, options: PageOptions) -> Page:
        self._pages.add(done := asyncio.get_running_loop().create_future())
        try:
            await self.prepare()
            try:
                return await self._attempt(bitmap, index, options)
            except ServerDied as error:
                _log.warning("Reading page %d again: %s", index + 1, error.message.split("\n")[0])
            return await self._attempt(bitmap, index, options)
        finally:
            self._pages.remove(done)
            done.set_result(None)

    def limits(self, options: PageOptions) -> tuple[int, int]:
        """The most tokens in a reply, and how often a cut-off one is resumed."""
        resumes = options.max_continuations
        resumes = self._served.max_continuations if resumes is None else resumes
        return options.max_tokens or self._served.max_tokens, resumes

    async def ask(
        self, endpoint: Endpoint, bitmap: Image, prompt: str, options: PageOptions, **sampling: Any
    ) -> tuple[str, dict[str, Any]]:
        """The model's reply to a page, and the facts of it that `build_page` takes."""
        content = [
            {"type": "image_url", "image_url": {"url": await asyncio.to_thread(_data_url, bitmap)}},
            {"type": "text", "text": prompt},
        ]
        max_tokens, resumes = self.limits(options)
        body = {"messages": [{"role": "user", "content": content}], "max_tokens": max_tokens}
        reply = await complete(endpoint, sampling | body, resumes)
        attempts = {
            "calls": reply.calls,
            "tokens": reply.tokens,
            "resumed": reply.resumed,
            "truncated": reply.truncated,
            "complete": not reply.truncated,
        }
        return reply.text, {"model_attempts": attempts}

    async def _attempt(self, bitmap: Image, index: int, options: PageOptions) -> Page:
        async with self.context.servers.use(self.model) as endpoint:
            try:
                async with asyncio.timeout(self._served.page_timeout_s):
                    page = await self.read_at(endpoint, bitmap, index, options)
            except TimeoutError:
                raise PageFailed(
                    f"{self.name} did not finish the page within {self._served.page_timeout_s:g} s",
                    "Lower its max_tokens or lanes, or raise its page_timeout_s.",
                ) from None
        self._proven = True
        return page

    async def load(self) -> None:
        # Once is enough: a readiness probe must not bring back a server that was evicted.
        if not self._proven:
            try:
                await self.read(probe_bitmap(), 0, PageOptions())
            except PageFailed as error:
                raise Unavailable(
                    f"{self.name} failed to load: {error.message}", error.hint
                ) from None

    def describe(self) -> dict[str, Any]:
        server = self.context.servers.status(self.model)
        states = {"ready": "ready", "starting": "loading", "failed": "failed"}
        state = states.get(server["state"], "idle")
        return {
            "state": state,
            "instances": 1,
            "lanes": self._served.lanes,
            "pages": len(self._pages),
            "vram": server.get("vram", 0) if state in ("ready", "loading") else 0,
            "error": server.get("error"),
            "server": server,
        }

    async def close(self) -> None:
        """Its server may serve others too, so that is ModelServers' to stop."""
        if self._pages:
            await asyncio.wait(self._pages)


class RepairingEngine(ServedEngine):
    """Reads a page that loops once more, with `options.repair` set. It has `RepairingSettings`."""

    @abstractmethod
    async def read_once(
        self, endpoint: Endpoint, bitmap: Image, index: int, options: PageOptions
    ) -> Page: ...

    async def read_at(
        self, endpoint: Endpoint, bitmap: Image, index: int, options: PageOptions
    ) -> Page:
        page = await self.read_once(endpoint, bitmap, index, options)
        may_repair = cast(RepairingSettings, self._served).repair and not options.repair
        if may_repair and page.noted(REPEATED):
            again = await self.read_once(endpoint, bitmap, index, replace(options, repair=True))
            if again.text and not again.noted(REPEATED):
                again.meta["repaired"] = True
                return again
        return page
