"""What the engines that read in a pool of resident workers have in common."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from PIL.Image import Image
from pydantic import ValidationError

from podbake.core.platform import usable_cores
from podbake.runtime.engines.base import EngineContext, PageOptions, WorkerSpec
from podbake.runtime.engines.pool import WorkerPool
from podbake.runtime.errors import PageFailed, Unavailable
from podbake.runtime.results import Page
from podbake.runtime.settings.engines import VenvEngineSettings
from podbake.runtime.venvs import on_gpu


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


class VenvEngine(PooledEngine):
    """Runs its model itself, in its own venv, with weights that are mounted or downloaded."""

    @property
    def section(self) -> VenvEngineSettings:
        return cast(VenvEngineSettings, self.context.settings.section(self.name))

    @property
    def instances(self) -> int:
        return self.section.instances

    def spec_with(self, config: Mapping[str, Any], env: Mapping[str, str]) -> WorkerSpec:
        """For the worker of its own name, which is also told of its weights and its device."""
        section, data = self.section, self.context.settings.data
        venv = self.context.venvs.require(self.name, self.context.settings)
        gpu = on_gpu(self.name, section.device, venv, self.context.governor)
        holds = " and ".join(section.kind.weights)
        return WorkerSpec(
            name=self.name,
            module=self.name,
            venv=venv,
            config={
                "models": mounted_folder(self.name, section.models, data, holds),
                "usual_folder": usual_folder(self.name, data),
                "gpu": gpu,
                "threads": max(1, usable_cores() // self.instances),
                **config,
            },
            env=env,
            instances=self.instances,
            vram=round(section.vram_gb * 1e9) if gpu else 0,
            page_timeout=section.page_timeout_s,
            load_timeout=section.load_timeout_s,
        )


def usual_folder(engine: str, data: Path) -> Path:
    return data / "models" / engine


def mounted_folder(engine: str, configured: Path | None, data: Path, holds: str) -> Path | None:
    """None when the weights are to come from their hub. `holds` says what belongs in it."""
    if configured is None:
        usual = usual_folder(engine, data)
        return usual if usual.is_dir() and any(usual.iterdir()) else None
    folder = configured.expanduser().absolute()
    if not folder.is_dir():
        raise Unavailable(
            f"{engine} has no weights: {folder} is not a folder",
            f"Mount a folder that holds {holds} there, or unset PODBAKE_{engine.upper()}_MODELS.",
        )
    return folder


def cache_environment(data: Path, **folders: str) -> dict[str, str]:
    """Variables that keep downloads in the data folder, unless the user has set them."""
    return {
        variable: os.environ.get(variable) or str(data / "downloads" / folder)
        for variable, folder in folders.items()
    }
