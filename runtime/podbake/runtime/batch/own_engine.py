"""Reading with this process's own engines, through the runtime's page pipeline."""

import os
import socket
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from PIL import Image

from podbake.core.version import __version__
from podbake.runtime.batch.execute import to_reading
from podbake.runtime.batch.messages import Ready, Recipe
from podbake.runtime.batch.readings import Reading
from podbake.runtime.engines.hub import Engines
from podbake.runtime.outcomes import ReadOptions
from podbake.runtime.pages import Rasteriser, Rendered, Source
from podbake.runtime.reader import Reader
from podbake.runtime.settings import Settings

_THUMBNAIL = 256
_DARKER_THAN = 235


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


class _Measuring(Rasteriser):
    """Keeps what the metrics want to know of a bitmap, until its page has been read."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.measured: dict[tuple[Source, int], tuple[int, dict[str, float]]] = {}

    async def render(
        self, source: Source, index: int, dpi: int, pixels: int | None = None
    ) -> Rendered:
        rendered = await super().render(source, index, dpi, pixels)
        self.measured[source, index] = dpi, dark_ratios(rendered.bitmap)
        return rendered


class OwnEngine:
    def __init__(self, settings: Settings, engines: Engines, recipe: Recipe) -> None:
        self._settings = settings
        self._options = ReadOptions(**recipe.model_dump(), detect="off")
        self._reader = Reader(settings, engines)
        self._reader.rasteriser = self._rasteriser = _Measuring(settings)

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
                reading = to_reading(outcome, engine)
                if measured := self._rasteriser.measured.pop((source, reading.index), None):
                    reading.dpi, reading.dark_ratios = measured
                yield reading

    def close(self) -> None:
        self._reader.close()
