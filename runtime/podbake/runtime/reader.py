"""The page pipeline: render ahead of the engine, skip blank pages, read, find stamps."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar

from PIL.Image import Image

from podbake.runtime.engines.base import Engine, PageOptions
from podbake.runtime.errors import BadRequest, OcrError, PageFailed, TimedOut
from podbake.runtime.outcomes import PageOutcome, ReadOptions, assemble, outcomes_of, selected_pages
from podbake.runtime.pages import Rasteriser, Source, as_file
from podbake.runtime.results import NO_TEXT, Document, Note, Page
from podbake.runtime.settings import Settings

if TYPE_CHECKING:
    from podbake.runtime.engines.hub import Engines

__all__ = ["DocumentReader", "PageOutcome", "ReadOptions", "Reader", "assemble", "outcomes_of"]

DEFAULT_DPI = 200
OnPage = Callable[[PageOutcome], None]
Measure = Callable[[Image], dict[str, float]]
T = TypeVar("T")


class DocumentReader(Protocol):
    """What the API asks of whatever reads its documents."""

    async def count_pages(self, source: Source) -> int: ...

    async def read(
        self, source: Source, options: ReadOptions, on_page: OnPage | None = None
    ) -> Document: ...


async def read_in_lanes(
    read: Callable[[int], Awaitable[T]], indices: Sequence[int], width: int
) -> AsyncGenerator[T, None]:
    """Read `width` pages at a time, yielding each as it ends. Closing this gives up the others."""
    finished: asyncio.Queue[T | Exception] = asyncio.Queue()
    waiting = iter(indices)

    async def lane() -> None:
        try:
            for index in waiting:
                finished.put_nowait(await read(index))
        except Exception as error:
            finished.put_nowait(error)

    lanes = [asyncio.create_task(lane()) for _ in indices[:width]]
    try:
        for _ in indices:
            if isinstance(result := await finished.get(), Exception):
                raise result
            yield result
    finally:
        for task in lanes:
            task.cancel()
        await asyncio.gather(*lanes, return_exceptions=True)


class _Gate:
    """Bounds one engine's pages across all documents: those rendered, and those being read."""

    def __init__(self, slots: int, window: int) -> None:
        self.slots, self.window = slots, window
        self.rendered = asyncio.Semaphore(window)
        self.reading = asyncio.Semaphore(slots)


class Reader:
    def __init__(
        self, settings: Settings, engines: "Engines", measure: Measure | None = None
    ) -> None:
        self._settings, self._engines, self._measure = settings, engines, measure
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
        if (mode := options.detect or self._settings.detect.mode) != "off":
            await self._engines.check_detect(mode)
        with as_file(source) as path:
            if indices is None:
                indices = selected_pages(options.pages, await self.count_pages(path))
            lanes = read_in_lanes(partial(self._page, path, options), list(indices), window)
            async with aclosing(lanes):
                async for outcome in lanes:
                    yield outcome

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

    async def _page(self, path: Path, options: ReadOptions, index: int) -> PageOutcome:
        engine = self.engine(options)
        dpi = options.dpi or self._settings.dpi or engine.dpi or DEFAULT_DPI
        gate = self._gate(engine)
        async with gate.rendered:
            started = time.monotonic()
            try:
                rendered = await self.rasteriser.render(path, index, dpi)
            except PageFailed as error:
                return PageOutcome.failed(index, error.detail)
            bitmap, render_s = rendered.bitmap, time.monotonic() - started
            if rendered.ink["blank"]:
                page = Page(index=index, width=bitmap.width, height=bitmap.height)
                outcome = PageOutcome(page=page, blank=True)
            else:
                outcome = await self._read_inked(bitmap, index, options)
        if outcome.blank or outcome.unread:
            outcome.page.meta["page_ink"] = rendered.ink
        outcome.render_s, outcome.dpi, outcome.page.source = render_s, dpi, "ocr"
        outcome.measures = self._measure(bitmap) if self._measure else {}
        return outcome.completed()

    async def _read_inked(self, bitmap: Image, index: int, options: ReadOptions) -> PageOutcome:
        outcome = await self._infer(self.engine(options).name, bitmap, index, options)
        if outcome.unread:
            outcome = await self._fall_back(outcome, bitmap, options)
        mode = options.detect or self._settings.detect.mode
        if mode != "off":
            try:
                outcome.marks = await self._engines.detect(bitmap, outcome.page, mode)
            except (PageFailed, TimedOut) as error:
                message = f"Stamps and signatures were not sought: {error.detail}"
                outcome.page.warn("detection_failed", message)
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
                failed.page.warn("fallback_failed", f"The fallback {name} failed: {error.detail}")
                continue
            if not outcome.unread:
                outcome.recovered = True
                outcome.page.warn("read_by_fallback", f"Read by {name}, after: {failed.unread}")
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
                outcome = PageOutcome.failed(index, error.detail, *bitmap.size)
            else:
                outcome = PageOutcome(page=page)
                if not page.text.strip():
                    outcome.unread = f"The page has ink, but {name} found no text on it"
                    page.notes.append(Note(code=NO_TEXT, message=outcome.unread))
                    page.meta[NO_TEXT] = True  # for clients that know no notes
        outcome.read_s = time.monotonic() - started
        return outcome
