"""Runs the detector where ultralytics is: in this process, or in a worker of a venv that has it."""

import asyncio
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from PIL.Image import Image

from podbake.runtime.channel import Json
from podbake.runtime.engines.base import WorkerSpec
from podbake.runtime.engines.marks import detector_marks, layout_marks, without_duplicates
from podbake.runtime.engines.pool import WorkerPool
from podbake.runtime.engines.worker import probe_bitmap
from podbake.runtime.errors import BadRequest, OcrError, PageFailed, Unavailable
from podbake.runtime.gpu.governor import Governor
from podbake.runtime.results import DetectMode, Mark, Page, Region
from podbake.runtime.settings import KINDS, Settings
from podbake.runtime.venvs import find_venv, has_module, on_gpu
from podbake.runtime.workers import yolo
from podbake.runtime.workers.protocol import Job

_WEIGHTS = "signature-yolo.pt"
_NO_LAYOUT = "This engine gives no layout, so detect=layout finds nothing: use detect=detector."


def find_weights(settings: Settings) -> Path:
    usual = [settings.data / "models" / _WEIGHTS, Path.home() / ".podbake" / "models" / _WEIGHTS]
    configured = settings.detect.model_path
    places = [configured.expanduser().absolute()] if configured else usual
    if found := next((place for place in places if place.is_file()), None):
        return found
    raise BadRequest(
        "The stamp and signature detector has no weights",
        f"Put a YOLO model at {places[0]}, or set PODBAKE_DETECT_MODEL_PATH.",
    )


def find_host(settings: Settings) -> Path | None:
    """The venv to run the detector in; None for this process."""
    if configured := settings.detect.venv:
        venvs = [configured.expanduser().absolute()]
    elif find_spec("ultralytics"):
        return None
    else:
        # From the last, as the generative engines' venvs are the likeliest to hold it.
        names = [*(kind.venv for kind in reversed(KINDS) if kind.venv), "vllm"]
        venvs = [found.path for name in names if (found := find_venv(name, settings))]
    if host := next((venv for venv in venvs if has_module(venv, "ultralytics")), None):
        return host
    raise Unavailable(
        "The stamp and signature detector needs ultralytics, which is "
        + (f"not in {configured}" if configured else "in no venv here"),
        "Use the `ocr` image, run `podbake venv ocr surya`, or use detect=layout.",
    )


class InProcess:
    """Stands where a `WorkerPool` would, and saves a second copy of torch.

    A thread cannot be killed, so a late page is only left.
    """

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


class Detection:
    def __init__(self, settings: Settings, governor: Governor) -> None:
        self._settings = settings
        self._governor = governor
        self._runner: WorkerPool | InProcess | None = None

    async def find(self, bitmap: Image, page: Page, mode: DetectMode) -> list[Mark]:
        marks = layout_marks(page.regions, page.index) if mode in ("layout", "both") else []
        if mode == "layout" and page.text and not page.regions:
            page.warn("no_layout", _NO_LAYOUT)
        if mode in ("detector", "both"):
            result = await self._current().run(bitmap, {"conf": self._settings.detect.conf})
            marks += detector_marks(map(Region.model_validate, result["regions"]), page.index)
        return without_duplicates(marks)

    async def check(self, mode: DetectMode) -> None:
        if mode in ("detector", "both"):
            await self._current().load()

    def describe(self) -> dict[str, Any]:
        chosen = {"mode": self._settings.detect.mode, "conf": self._settings.detect.conf}
        try:
            runner = self._current()
        except OcrError as error:
            return {**chosen, "state": "missing", "error": error.detail}
        where = str(runner.spec.venv or "in process")
        weights = str(runner.spec.config["weights"])
        return {**chosen, **runner.describe(), "venv": where, "weights": weights}

    async def reload(self, settings: Settings) -> None:
        self._settings = settings
        try:
            outdated = self._runner is not None and self._runner.spec != self._spec()
        except OcrError:
            outdated = True
        if outdated:
            await self.close()

    async def close(self) -> None:
        runner, self._runner = self._runner, None
        if runner:
            await runner.close()

    def _current(self) -> WorkerPool | InProcess:
        if self._runner is None:
            spec = self._spec()
            self._runner = (WorkerPool if spec.venv else InProcess)(spec, self._governor)
        return self._runner

    def _spec(self) -> WorkerSpec:
        settings = self._settings.detect
        venv, weights = find_host(self._settings), find_weights(self._settings)
        gpu = on_gpu("detect", settings.device, venv or Path(sys.prefix), self._governor)
        return WorkerSpec(
            name="detector",
            module="yolo",
            venv=venv,
            config={
                "weights": weights,
                "modified": weights.stat().st_mtime_ns,  # so that a reload picks up new weights
                "gpu": gpu,
                "state": self._settings.data / "ultralytics",
            },
            vram=round(settings.vram_gb * 1e9) if gpu else 0,
            page_timeout=settings.page_timeout_s,
            load_timeout=settings.load_timeout_s,
            probe={"conf": 0.25},
        )
