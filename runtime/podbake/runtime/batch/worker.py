"""A worker: its loop, its kinds of task, and its process, which holds no state of the run."""

import asyncio
import io
import os
import signal
import socket
import sys
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, Protocol

from PIL import Image, ImageDraw

from podbake.core.version import __version__
from podbake.runtime.batch import messages
from podbake.runtime.batch.messages import Emit, Finished, Lost, Reading, Ready, Task, WorkerConfig
from podbake.runtime.channel import parent_socket
from podbake.runtime.engines.hub import Engines
from podbake.runtime.errors import BadRequest, OcrError, Unavailable
from podbake.runtime.extraction import Extractor, failure_of
from podbake.runtime.outcomes import ReadOptions
from podbake.runtime.pages import Source
from podbake.runtime.reader import Reader
from podbake.runtime.results import Document, Page
from podbake.runtime.settings import Settings, keys, load_settings

_THUMBNAIL = 256
_DARKER_THAN = 235
_DOCUMENTS_AT_ONCE = 8


class TaskHandler(Protocol):
    """A kind of work."""

    async def prove(self) -> Ready:
        """Do a small real job, or raise."""

    async def perform(self, task: Task, emit: Emit) -> Finished:
        """Raises only when the worker, and not the task, is at fault."""

    async def alive(self) -> bool: ...


async def handle_tasks(
    handler: TaskHandler, beat_seconds: float, tasks: asyncio.Queue[Task], emit: Emit
) -> NoReturn:
    async def beat() -> None:
        while True:
            if await handler.alive():
                emit(messages.Beat())
            await asyncio.sleep(beat_seconds)

    async def perform(task: Task) -> None:
        emit(await handler.perform(task, emit))

    async with asyncio.TaskGroup() as group:
        group.create_task(beat())
        emit(await handler.prove())
        while True:
            group.create_task(perform(await tasks.get()))


class PageReader(Protocol):
    def readings(
        self, source: Path | bytes, pages: list[int], *, repair: bool
    ) -> AsyncGenerator[Reading, None]: ...

    async def describe(self) -> Ready: ...

    async def alive(self) -> bool: ...


class ReadingHandler:
    def __init__(self, reader: PageReader) -> None:
        self._reader = reader

    async def alive(self) -> bool:
        return await self._reader.alive()

    async def prove(self) -> Ready:
        async with aclosing(self._reader.readings(_sample_page(), [0], repair=False)) as readings:
            reading = await anext(readings)
        if reading.outcome == "failed":
            raise Unavailable(f"a sample page could not be read: {reading.why}")
        return await self._reader.describe()

    async def perform(self, task: Task, emit: Emit) -> Finished:
        failed, refusal = False, None
        try:
            readings = self._reader.readings(task.path, task.pages, repair=task.repair)
            async with aclosing(readings):
                async for reading in readings:
                    failed |= reading.outcome == "failed"
                    emit(messages.PageRead(item=task.item, reading=reading))
        except BadRequest as error:
            refusal = error.detail
        if failed or refusal:
            # If it is the engine that broke, the rest of the corpus must not be marked as failed.
            await self.prove()
        return Finished(item=task.item, error=refusal, final=refusal is not None)


def _sample_page() -> bytes:
    page, png = Image.new("L", (320, 96), 255), io.BytesIO()
    ImageDraw.Draw(page).text((24, 24), "Page one", fill=0, font_size=40)
    page.save(png, "PNG")
    return png.getvalue()


def process_facts() -> dict[str, Any]:
    return {
        "hostname": socket.gethostname(),
        "pid": os.getpid(),
        "podbake": __version__,
        "cuda_visible_devices": os.environ.get("CUDA_VISIBLE_DEVICES"),
    }


def dark_ratios(bitmap: Image.Image) -> dict[str, float]:
    """The share of dark pixels in each band of a thumbnail, as GlossAPI's metrics give it."""
    small = bitmap.reduce(-(-max(bitmap.size) // _THUMBNAIL)).convert("L")

    def band(part: int, parts: int) -> float:
        top, bottom = small.height * part // parts, small.height * (part + 1) // parts
        counts = small.crop((0, top, small.width, bottom)).histogram()
        return round(sum(counts[:_DARKER_THAN]) / max(1, sum(counts)), 6)

    return {
        "top": band(0, 2),
        "bottom": band(1, 2),
        "top_third": band(0, 3),
        "middle_third": band(1, 3),
        "bottom_third": band(2, 3),
        "overall": band(0, 1),
    }


class EngineReader:
    def __init__(self, settings: Settings, engines: Engines, recipe: messages.ReadSettings) -> None:
        self._settings = settings
        self._options = ReadOptions(**recipe.model_dump(), detect="off")
        self._reader = Reader(settings, engines, measure=dark_ratios)

    async def alive(self) -> bool:
        return True

    async def describe(self) -> Ready:
        engine = self._reader.engine(self._options)
        slots = min(engine.slots, self._settings.max_concurrency or engine.slots)
        return Ready(slots=slots, facts={"engine": engine.name, **process_facts()})

    async def readings(
        self, source: Source, pages: list[int], *, repair: bool
    ) -> AsyncGenerator[Reading, None]:
        options = replace(self._options, repair=repair)
        engine = self._reader.engine(options).name
        async with aclosing(self._reader.pages(source, options, pages)) as outcomes:
            async for outcome in outcomes:
                yield messages.to_reading(outcome, engine)

    def close(self) -> None:
        self._reader.close()


class ExtractionHandler:
    def __init__(self, extractor: Extractor, schema_field: str) -> None:
        self._extractor = extractor
        self._schema = extractor.resolve(schema_field)

    async def alive(self) -> bool:
        return True

    async def prove(self) -> Ready:
        page = Page(index=0, text="Page one", width=320, height=96)
        sample = Document(engine="", num_pages=1, text=page.text, pages=[page])
        await self._extractor.extract(sample, self._schema)
        facts = {"schema": self._schema.name, **process_facts()}
        return Ready(slots=_DOCUMENTS_AT_ONCE, facts=facts)

    async def perform(self, task: Task, emit: Emit) -> Finished:
        assert task.document is not None
        try:
            structured = await self._extractor.extract(task.document, self._schema)
        except OcrError as error:
            await self.prove()  # a model that is down is no fault of this document
            return Finished(item=task.item, error=error.detail)
        # The extractor has already asked again with the errors.
        error_text = failure_of(structured)
        return Finished(item=task.item, structured=structured, error=error_text, final=True)


async def _work(
    config: WorkerConfig, cleanup: AsyncExitStack, tasks: asyncio.Queue[Task], emit: Emit
) -> Lost:
    language = {"lang": config.recipe.lang} if config.recipe.lang else {}
    # The run has a worker for each core, and a queue of its own for repairs.
    no_repairs = {key: False for key in keys.fields() if key.endswith(".repair")}
    settings = load_settings({"tesseract.instances": 1, **no_repairs, **language})
    engines = Engines(settings)
    cleanup.push_async_callback(engines.close)
    handler: TaskHandler
    if config.schema_field is None:
        reader = EngineReader(settings, engines, config.recipe)
        cleanup.callback(reader.close)
        handler = ReadingHandler(reader)
    else:
        handler = ExtractionHandler(Extractor(settings, engines.servers), config.schema_field)
    await handle_tasks(handler, config.beat_seconds, tasks, emit)


async def _serve(descriptor: int) -> None:
    reader, writer = await asyncio.open_connection(sock=parent_socket(descriptor))
    # The driver stops a worker by closing the channel first, and then signals its group.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, writer.transport.abort)
    tasks: asyncio.Queue[Task] = asyncio.Queue()
    emit = partial(messages.send, writer)
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        config = WorkerConfig.model_validate_json(await messages.receive(reader))
        async with AsyncExitStack() as cleanup:
            transport = partial(_work, config, cleanup)
            working = asyncio.create_task(messages.run_transport(transport, tasks, emit))
            try:
                while True:
                    tasks.put_nowait(Task.model_validate_json(await messages.receive(reader)))
            finally:
                await messages.end_task(working)


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1])))
