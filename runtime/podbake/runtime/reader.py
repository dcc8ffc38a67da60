"""The page pipeline: prepare pages ahead of the engine, skip blank pages, read, find stamps."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar

from PIL.Image import Image

from podbake.runtime.engines.base import Engine, PageOptions
from podbake.runtime.errors import BadRequest, OcrError, PageFailed, TimedOut
from podbake.runtime.outcomes import PageOutcome, ReadOptions, assemble, outcomes_of, selected_pages
from podbake.runtime.pages import Rasteriser, Rendered, Source, as_file
from podbake.runtime.pages.notes import file_notes
from podbake.runtime.pages.reading import PageReading
from podbake.runtime.results import NO_PRINT, NO_TEXT, DetectMode, Document, Note, Page
from podbake.runtime.settings import Settings, kind_in

if TYPE_CHECKING:
    from podbake.runtime.engines.hub import Engines

__all__ = ["DocumentReader", "PageOutcome", "ReadOptions", "Reader", "assemble", "outcomes_of"]

DEFAULT_DPI = 200
_INK = "page_ink"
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


@dataclass(frozen=True)
class _PageJob:
    path: Path
    index: int
    dpi: int
    options: ReadOptions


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
        job = _PageJob(path, index, dpi, options)
        async with self._gate(engine).rendered:
            outcome = await self._read_with(engine.name, job)
            if outcome.unread and outcome.dpi:  # it was rendered, so another engine may do better
                outcome = await self._fall_back(outcome, job)
            mode = options.detect or self._settings.detect.mode
            if mode != "off" and outcome.dpi and not outcome.page.meta.get(_INK, {}).get("blank"):
                await self._find_marks(outcome, job, mode)
        return outcome.completed()

    async def _find_marks(self, outcome: PageOutcome, job: _PageJob, mode: DetectMode) -> None:
        try:
            # The page that was read may have been turned, or have lost its colours.
            shown = await self.rasteriser.render(job.path, job.index, job.dpi)
            outcome.marks = await self._engines.detect(shown.bitmap, outcome.page, mode)
        except (PageFailed, TimedOut) as error:
            message = f"Stamps and signatures were not sought: {error.detail}"
            outcome.page.warn("detection_failed", message)

    async def _fall_back(self, failed: PageOutcome, job: _PageJob) -> PageOutcome:
        for name in self._settings.fallback_engines:
            try:
                if self._engines.get(name).name == self.engine(job.options).name:
                    continue
                outcome = await self._read_with(name, job)
            except OcrError as error:
                failed.page.warn("fallback_failed", f"The fallback {name} failed: {error.detail}")
                continue
            if outcome.page.text.strip():
                outcome.recovered = True
                outcome.page.warn("read_by_fallback", f"Read by {name}, after: {failed.unread}")
                return outcome
        return failed

    async def _read_with(self, name: str, job: _PageJob) -> PageOutcome:
        options, index = job.options, job.index
        kind = kind_in(self._settings, name)
        lines_only = not (kind.served or "tables" in kind.returns)
        prepare = partial(self.rasteriser.prepare, job.path, index, job.dpi, lines_only=lines_only)
        layer = lines_only and (options.text_layer or self._settings.text_layer) == "auto"
        started = time.monotonic()
        try:
            rendered = await prepare(text_layer=layer)
        except PageFailed as error:
            return PageOutcome.failed(index, error.detail)
        render_s, spent = time.monotonic() - started, list[float]()

        async def see(bitmap: Image, plain: bool) -> Page:
            lang, repair = options.lang or self._settings.lang, options.repair or plain
            asked = PageOptions(lang, options.max_tokens, options.max_continuations, repair)
            async with self._gate(self._engines.get(name)).reading:
                began = time.monotonic()
                try:
                    return await self._engines.get(name).read(bitmap, index, asked)
                finally:
                    spent.append(time.monotonic() - began)

        reading = PageReading(see, lambda turn: prepare(text_layer=False, turn=turn), lines_only)
        outcome = await _outcome(reading, rendered, index, name)
        if outcome.blank or outcome.unread:
            outcome.page.meta[_INK] = rendered.ink
        outcome.page.source = outcome.page.source or "ocr"
        outcome.page.notes += file_notes(rendered.layout)
        outcome.render_s, outcome.read_s, outcome.dpi = render_s, sum(spent), job.dpi
        outcome.measures = self._measure(rendered.bitmap) if self._measure else {}
        return outcome


async def _outcome(reading: PageReading, rendered: Rendered, index: int, name: str) -> PageOutcome:
    width, height = rendered.layout["frame"]
    if rendered.ink["blank"]:
        return PageOutcome(page=Page(index=index, width=width, height=height), blank=True)
    read = reading.from_layer if "lines" in rendered.layout else reading.from_pixels
    try:
        page = await read(rendered, index)
    except (PageFailed, TimedOut) as error:
        return PageOutcome.failed(index, error.detail, width, height)
    outcome = PageOutcome(page=page, blank=page.noted(NO_PRINT))
    if not (outcome.blank or page.text.strip()):
        outcome.unread = f"The page has ink, but {name} found no text on it"
        page.notes.append(Note(code=NO_TEXT, message=outcome.unread))
        page.meta[NO_TEXT] = True  # for clients that know no notes
    return outcome
