"""The page pipeline: render ahead of the engine, skip blank pages, read, find stamps."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from PIL.Image import Image

from podbake.runtime.engines.base import Engine, PageOptions
from podbake.runtime.errors import BadRequest, OcrError, PageFailed, TimedOut
from podbake.runtime.outcomes import PageOutcome, ReadOptions, assemble, outcomes_of
from podbake.runtime.pages import Rasteriser, Source, as_file
from podbake.runtime.results import Document, Page
from podbake.runtime.settings import Settings

if TYPE_CHECKING:
    from podbake.runtime.engines.hub import Engines

__all__ = ["DocumentReader", "PageOutcome", "ReadOptions", "Reader", "assemble", "outcomes_of"]

DEFAULT_DPI = 200
OnPage = Callable[[PageOutcome], None]


class DocumentReader(Protocol):
    """What the API asks of whatever reads its documents."""

    async def count_pages(self, source: Source) -> int: ...

    async def read(
        self, source: Source, options: ReadOptions, on_page: OnPage | None = None
    ) -> Document: ...


class _Gate:
    """Bounds one engine's pages across all documents: those rendered, and those being read."""

    def __init__(self, slots: int, window: int) -> None:
        self.slots, self.window = slots, window
        self.rendered = asyncio.Semaphore(window)
        self.reading = asyncio.Semaphore(slots)


class Reader:
    def __init__(self, settings: Settings, engines: "Engines") -> None:
        self._settings, self._engines = settings, engines
        self._gates: dict[str, _Gate] = {}
        self.rasteriser = Rasteriser(settings)

    def reload(self, settings: Settings) -> None:
        self._settings = settings
        self.rasteriser.reload(settings)

    def close(self) -> None:
        """End the rendering processes. The engines are their owner's to close."""
        self.rasteriser.close()

    async def count_pages(self, source: Source) -> int:
        return await self.rasteriser.count(source)

    async def read(
        self, source: Source, options: ReadOptions, on_page: OnPage | None = None
    ) -> Document:
        name, outcomes = self.engine(options).name, []
        async with aclosing(self.pages(source, options)) as pages:
            async for outcome in pages:
                outcomes.append(outcome)
                if on_page:
                    on_page(outcome)
        return assemble(name, outcomes, options.lang or self._settings.lang)

    async def pages(
        self, source: Source, options: ReadOptions, indices: Iterable[int] | None = None
    ) -> AsyncGenerator[PageOutcome, None]:
        """Each page's outcome, as it is finished. Closing this gives up the others."""
        window = self._gate(self.engine(options)).window
        finished: asyncio.Queue[PageOutcome | Exception] = asyncio.Queue()

        async def lane(path: Path, waiting: Iterator[int]) -> None:
            try:
                for index in waiting:
                    finished.put_nowait(await self._page(path, index, options))
            except Exception as error:
                finished.put_nowait(error)

        if (mode := options.detect or self._settings.detect.mode) != "off":
            await self._engines.check_detect(mode)
        with as_file(source) as path:
            wanted = list(range(await self.count_pages(path)) if indices is None else indices)
            waiting = iter(wanted)
            lanes = [asyncio.create_task(lane(path, waiting)) for _ in wanted[:window]]
            try:
                for _ in wanted:
                    outcome = await finished.get()
                    if isinstance(outcome, Exception):
                        raise outcome
                    yield outcome
            finally:
                for task in lanes:
                    task.cancel()
                await asyncio.gather(*lanes, return_exceptions=True)

    def engine(self, options: ReadOptions) -> Engine:
        """Looked up for each page, so that a document in hand follows a settings reload."""
        if not self._settings.enabled:
            raise BadRequest("OCR is disabled on this pod", "Set PODBAKE_ENABLED=true.")
        return self._engines.get(options.engine or self._settings.default_engine)

    def _gate(self, engine: Engine) -> _Gate:
        slots = min(engine.slots, self._settings.max_concurrency or engine.slots)
        window = self._settings.page_window or slots + max(2, slots // 4)
        gate = self._gates.get(engine.name)
        if gate is None or (gate.slots, gate.window) != (slots, window):
            gate = self._gates[engine.name] = _Gate(slots, window)
        return gate

    async def _page(self, path: Path, index: int, options: ReadOptions) -> PageOutcome:
        engine = self.engine(options)
        dpi = options.dpi or self._settings.dpi or engine.dpi or DEFAULT_DPI
        gate = self._gate(engine)
        async with gate.rendered:
            started = time.monotonic()
            try:
                rendered = await self.rasteriser.render(path, index, dpi)
            except PageFailed as error:
                return PageOutcome(page=Page(index=index, width=0, height=0), unread=error.detail)
            bitmap, render_s = rendered.bitmap, time.monotonic() - started
            if rendered.ink["blank"]:
                outcome = PageOutcome(page=_empty_page(bitmap, index), blank=True)
            else:
                outcome = await self._read_inked(bitmap, index, options)
        if outcome.blank or outcome.unread:
            outcome.page.meta["page_ink"] = rendered.ink
        outcome.render_s = render_s
        return outcome

    async def _read_inked(self, bitmap: Image, index: int, options: ReadOptions) -> PageOutcome:
        outcome = await self._infer(self.engine(options).name, bitmap, index, options)
        if outcome.unread:
            outcome = await self._fall_back(outcome, bitmap, options)
        mode = options.detect or self._settings.detect.mode
        if mode != "off":
            try:
                outcome.marks = await self._engines.detect(bitmap, outcome.page, mode)
            except (PageFailed, TimedOut) as error:
                outcome.warnings.append(f"Stamps and signatures were not sought: {error.detail}")
        outcome.warnings += outcome.page.meta.pop("warnings", [])
        return outcome

    async def _fall_back(
        self, failed: PageOutcome, bitmap: Image, options: ReadOptions
    ) -> PageOutcome:
        for name in self._settings.fallback_engines:
            try:
                if self._engines.get(name).name == self.engine(options).name:
                    continue
                outcome = await self._infer(name, bitmap, failed.page.index, options)
            except OcrError as error:
                failed.warnings.append(f"The fallback {name} failed: {error.detail}")
                continue
            if not outcome.unread:
                outcome.recovered = True
                outcome.warnings.append(f"Read by {name}, after: {failed.unread}")
                return outcome
        return failed

    async def _infer(
        self, name: str, bitmap: Image, index: int, options: ReadOptions
    ) -> PageOutcome:
        lang = options.lang or self._settings.lang
        asked = PageOptions(lang, options.max_tokens, options.max_continuations, options.repair)
        async with self._gate(self._engines.get(name)).reading:
            started = time.monotonic()
            try:
                page = await self._engines.get(name).read(bitmap, index, asked)
            except (PageFailed, TimedOut) as error:
                outcome = PageOutcome(page=_empty_page(bitmap, index), unread=error.detail)
            else:
                outcome = PageOutcome(page=page)
                if not page.text.strip():
                    page.meta["engine_empty"] = True
                    outcome.unread = f"The page has ink, but {name} found no text on it"
        outcome.read_s = time.monotonic() - started
        return outcome


def _empty_page(bitmap: Image, index: int) -> Page:
    return Page(index=index, width=bitmap.width, height=bitmap.height)
