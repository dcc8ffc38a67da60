"""A worker's loop: prove that it can work, then run tasks side by side, beating all the while."""

import asyncio
import io
from collections.abc import AsyncGenerator
from contextlib import aclosing
from pathlib import Path
from typing import NoReturn, Protocol

from PIL import Image, ImageDraw

from podbake.runtime.batch.messages import Beat, Emit, Finished, PageRead, Ready, Task
from podbake.runtime.batch.readings import Reading
from podbake.runtime.errors import BadRequest, Unavailable
from podbake.runtime.outcomes import PageOutcome
from podbake.runtime.quality import find_cutoff


class Trade(Protocol):
    """A kind of work."""

    async def prove(self) -> Ready:
        """Do a small real job, or raise."""

    async def perform(self, task: Task, emit: Emit) -> Finished:
        """Raises only when the worker, and not the task, is at fault."""

    async def alive(self) -> bool: ...


async def execute(
    trade: Trade, beat_seconds: float, tasks: asyncio.Queue[Task], emit: Emit
) -> NoReturn:
    async def beat() -> None:
        while True:
            if await trade.alive():
                emit(Beat())
            await asyncio.sleep(beat_seconds)

    async def perform(task: Task) -> None:
        emit(await trade.perform(task, emit))

    async with asyncio.TaskGroup() as group:
        group.create_task(beat())
        emit(await trade.prove())
        while True:
            group.create_task(perform(await tasks.get()))


class PageReader(Protocol):
    def readings(
        self, source: Path | bytes, pages: list[int], *, repair: bool
    ) -> AsyncGenerator[Reading, None]: ...

    async def describe(self) -> Ready: ...

    async def alive(self) -> bool: ...


class ReadingTrade:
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
                    emit(PageRead(item=task.item, reading=reading))
        except BadRequest as error:
            refusal = error.detail
        if failed or refusal:
            # If it is the engine that broke, the rest of the corpus must not be marked as failed.
            await self.prove()
        return Finished(item=task.item, error=refusal, final=refusal is not None)


def to_reading(outcome: PageOutcome, engine: str) -> Reading:
    page = outcome.page
    page.meta["warnings"] = outcome.warnings
    reading = Reading(
        index=page.index,
        engine=engine,
        outcome="blank" if outcome.blank else "text",
        page=page,
        why=outcome.unread,
        render_sec=outcome.render_s,
        infer_sec=outcome.read_s,
    )
    if outcome.unread:
        reading.outcome = "empty" if page.meta.get("engine_empty") else "failed"
    if cutoff := find_cutoff(page.text):
        reading.cutoff = cutoff.at
    elif page.meta.get("repeat_detected"):  # the engine has cut it already
        reading.cutoff = len(page.text)
    return reading


def _sample_page() -> bytes:
    page, png = Image.new("L", (320, 96), 255), io.BytesIO()
    ImageDraw.Draw(page).text((24, 24), "Page one", fill=0, font_size=40)
    page.save(png, "PNG")
    return png.getvalue()
