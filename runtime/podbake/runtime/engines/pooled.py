"""What the engines that read in a pool of workers have in common."""

from abc import ABC, abstractmethod
from typing import Any

from PIL.Image import Image
from pydantic import ValidationError

from podbake.runtime.engines.base import EngineContext, PageOptions
from podbake.runtime.engines.pool import WorkerPool
from podbake.runtime.engines.spec import WorkerSpec
from podbake.runtime.errors import PageFailed
from podbake.runtime.results import Page


def to_page(engine: str, result: dict[str, Any], bitmap: Image, index: int) -> Page:
    """A worker's result as a page. A shape that is not understood is an error, never no text."""
    try:
        page = Page(index=index, width=bitmap.width, height=bitmap.height, **result)
    except (ValidationError, TypeError) as error:
        raise PageFailed(f"{engine} gave a result of an unknown shape: {error}") from error
    if not {"text", "lines"} & result.keys():
        raise PageFailed(f"{engine} gave a result with neither text nor lines")
    if "text" not in result:
        page.text = "\n".join(line.text for line in page.lines)
    return page


class PooledEngine(ABC):
    name: str

    def __init__(self, context: EngineContext) -> None:
        self.context = context
        self._pool: WorkerPool | None = None

    @property
    @abstractmethod
    def instances(self) -> int: ...

    @abstractmethod
    def spec(self) -> WorkerSpec:
        """Asked at the first page, and until it stops raising: a venv may be built meanwhile."""

    def page_options(self, options: PageOptions) -> dict[str, Any]:
        """What the worker is told with each page."""
        return {}

    @property
    def slots(self) -> int:
        return self.instances

    @property
    def dpi(self) -> int | None:
        return None

    @property
    def pool(self) -> WorkerPool:
        self._pool = self._pool or WorkerPool(self.spec(), self.context.governor)
        return self._pool

    async def read(self, bitmap: Image, index: int, options: PageOptions) -> Page:
        result = await self.pool.run(bitmap, self.page_options(options))
        return to_page(self.name, result, bitmap, index)

    async def load(self) -> None:
        await self.pool.load()

    def describe(self) -> dict[str, Any]:
        if self._pool:
            return self._pool.describe()
        return {"state": "idle", "instances": self.instances, "running": 0, "vram": 0}

    async def close(self) -> None:
        if self._pool:
            await self._pool.close()
