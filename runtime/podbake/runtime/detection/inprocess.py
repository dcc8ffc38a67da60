"""The detector on a thread of this process, which saves a second copy of torch."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from PIL.Image import Image

from podbake.runtime.engines.spec import WorkerSpec
from podbake.runtime.engines.worker import probe_bitmap
from podbake.runtime.errors import PageFailed, Unavailable
from podbake.runtime.gpu.governor import Governor
from podbake.runtime.workers import yolo
from podbake.runtime.workers.protocol import Job, Json


class InProcess:
    """Stands where a `WorkerPool` would. A thread cannot be killed, so a late page is only left."""

    def __init__(self, spec: WorkerSpec, governor: Governor) -> None:
        self.spec = spec
        self._governor = governor
        self._tenant = governor.register(spec.name, spec.vram, self._evict)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix=spec.name)
        self._turn = asyncio.Lock()
        self._model: yolo.Detector | None = None

    async def run(self, bitmap: Image, options: Mapping[str, Any]) -> Json:
        async with self._governor.hold(self._tenant), self._turn:
            model = await self._loaded()
            try:
                async with asyncio.timeout(self.spec.page_timeout):
                    return await asyncio.wrap_future(
                        self._thread.submit(model.read, _job(bitmap, options))
                    )
            except Exception as error:
                raise PageFailed(f"The detector failed on this page: {error!r}") from error

    async def load(self) -> None:
        if self._model is None:
            async with self._governor.hold(self._tenant), self._turn:
                await self._loaded()

    def describe(self) -> Json:
        if self._model is None:
            return {"state": "loading" if self._turn.locked() else "idle", "vram": 0}
        return {"state": "ready", "vram": self.spec.vram, **self._model.info}

    async def close(self) -> None:
        async with self._turn:
            await self._evict()
            self._governor.unregister(self._tenant)

    async def _loaded(self) -> yolo.Detector:
        if self._model is None:
            try:
                async with asyncio.timeout(self.spec.load_timeout):
                    self._model = await asyncio.wrap_future(self._thread.submit(self._load))
            except Exception as error:
                self._tenant.resident = False
                raise Unavailable(
                    f"The detector failed to load: {str(error) or repr(error)}",
                    getattr(error, "hint", ""),
                ) from error
        return self._model

    def _load(self) -> yolo.Detector:
        model = yolo.load(dict(self.spec.config))
        model.read(_job(probe_bitmap(), self.spec.probe or {}))
        return model

    async def _evict(self) -> None:
        model, self._model = self._model, None
        if model:
            await asyncio.wrap_future(self._thread.submit(model.unload))


def _job(bitmap: Image, options: Mapping[str, Any]) -> Job:
    return Job(bitmap.mode, bitmap.width, bitmap.height, bitmap.tobytes(), dict(options))
