"""Surya: version 2 as a client of a model server, or the classic one, by what its venv holds."""

import math
from pathlib import Path
from typing import Any

from PIL.Image import Image

from podbake.core.platform import usable_cores
from podbake.runtime.engines.base import EngineContext, ManagedEngine, PageOptions, WorkerSpec
from podbake.runtime.engines.blocks import Block, build_page, html_to_text
from podbake.runtime.engines.languages import iso_languages
from podbake.runtime.engines.pool import WorkerPool
from podbake.runtime.engines.resident import PooledEngine
from podbake.runtime.engines.served import ServedEngine, server_fields
from podbake.runtime.errors import Unavailable
from podbake.runtime.results import Page
from podbake.runtime.serving import Endpoint
from podbake.runtime.serving.specs import weights_folder, weights_source
from podbake.runtime.settings.engines.surya import is_classic
from podbake.runtime.venvs import find_venv, has_module, installed_version, on_gpu


class SuryaEngine:
    """Chooses at the first page, as the venv may be built only then."""

    name = "surya"

    def __init__(self, context: EngineContext) -> None:
        if refusal := context.settings.surya.refusal():
            raise refusal
        self._context = context
        found = find_venv(self.name, context.settings)
        self._engine = self._for(found.path if found else None)

    def _for(self, venv: Path | None) -> ManagedEngine:
        classic = venv is not None and is_classic(venv)
        self._settled = venv is not None
        return ClassicSuryaEngine(self._context) if classic else Surya2Engine(self._context)

    def _chosen(self) -> ManagedEngine:
        if not self._settled:
            self._engine = self._for(self._context.venvs.require(self.name, self._context.settings))
        return self._engine

    @property
    def slots(self) -> int:
        return self._engine.slots

    @property
    def dpi(self) -> int:
        return self._context.settings.surya.dpi

    async def read(self, bitmap: Image, index: int, options: PageOptions) -> Page:
        return await self._chosen().read(bitmap, index, options)

    async def load(self) -> None:
        await self._chosen().load()

    def describe(self) -> dict[str, Any]:
        return self._engine.describe()

    async def close(self) -> None:
        await self._engine.close()


class Surya2Engine(ServedEngine):
    name = "surya"

    def __init__(self, context: EngineContext) -> None:
        self._settings = context.settings.surya
        self._pool: WorkerPool | None = None
        super().__init__(context)

    @property
    def pool(self) -> WorkerPool:
        self._pool = self._pool or WorkerPool(self._spec(), self.context.governor)
        return self._pool

    def _spec(self) -> WorkerSpec:
        settings = self._settings
        venv = self.context.venvs.require(self.name, self.context.settings)
        if not has_module(venv, "surya/inference"):
            version = installed_version(venv, "surya-ocr")
            raise Unavailable(
                f"{venv} holds {f'surya-ocr {version}' if version else 'no surya-ocr'}",
                "podbake reads with 0.22 or 0.6; `podbake venv ocr surya` builds the first.",
            )
        return WorkerSpec(
            name=self.name,
            module="surya",
            venv=venv,
            config={
                "max_retries": settings.max_retries,
                "repair_accents": settings.repair_accents,
                "tokenizer": settings.tokenizer,
                "weights": weights_source(settings.model, self.context.settings.data),
                "encoders": usable_cores(),
            },
            # The client runs no model: it must start no server, and keep off the GPU.
            env={
                "SURYA_INFERENCE_AUTOSTART": "false",
                "CUDA_VISIBLE_DEVICES": "",
                "OMP_NUM_THREADS": "1",
                # Each thread's own arena would keep the bitmaps that it has freed.
                "MALLOC_ARENA_MAX": "2",
            },
            instances=settings.instances,
            lanes=math.ceil(self.slots / settings.instances),
            # The engine's own deadline comes first; this one is for a worker that ignores it.
            page_timeout=settings.page_timeout_s + 60,
            load_timeout=settings.load_timeout_s,
            probe=None,
        )

    async def prepare(self) -> None:
        await self.pool.load()

    async def read_at(
        self, endpoint: Endpoint, bitmap: Image, index: int, options: PageOptions
    ) -> Page:
        max_tokens, resumes = self.limits(options)
        request = {
            "server": server_fields(endpoint),
            "max_tokens": max_tokens,
            "continuations": resumes,
            "by_blocks": options.repair,
        }
        result = await self.pool.run(bitmap, request)
        blocks = [_block(**block) for block in result["blocks"]]
        return build_page(blocks, bitmap, index, result["facts"])

    def describe(self) -> dict[str, Any]:
        served = super().describe() | {"instances": self._settings.instances}
        workers = self._pool.describe() if self._pool else {}
        if workers.get("state") in ("loading", "failed"):
            served |= {"state": workers["state"], "error": workers["error"]}
        return workers | served

    async def close(self) -> None:
        try:
            await super().close()
        finally:
            if self._pool:
                await self._pool.close()


class ClassicSuryaEngine(PooledEngine):
    name = "surya"

    @property
    def instances(self) -> int:
        return self.context.settings.surya.instances

    def spec(self) -> WorkerSpec:
        settings, data = self.context.settings.surya, self.context.settings.data
        venv = self.context.venvs.require(self.name, self.context.settings)
        gpu = on_gpu(self.name, "auto", venv, self.context.governor)
        models = (settings.detection_model, settings.recognition_model)
        return WorkerSpec(
            name=self.name,
            module="surya_classic",
            venv=venv,
            config={"folders": [weights_folder(model, data) for model in models]},
            # It reads these once, as it is imported. Its own batch sizes need over 16 GB of GPU.
            env={
                "DETECTOR_MODEL_CHECKPOINT": weights_source(settings.detection_model, data),
                "RECOGNITION_MODEL_CHECKPOINT": weights_source(settings.recognition_model, data),
                "TORCH_DEVICE": "cuda" if gpu else "cpu",
                "DETECTOR_BATCH_SIZE": "2",
                "RECOGNITION_BATCH_SIZE": "16",
                "TQDM_DISABLE": "1",
            },
            instances=self.instances,
            vram=round(settings.vram_gb * 1e9) if gpu else 0,
            page_timeout=settings.page_timeout_s,
            load_timeout=settings.load_timeout_s,
        )

    def page_options(self, options: PageOptions) -> dict[str, Any]:
        return {"languages": iso_languages(options.lang) if options.lang else None}


def _block(label: str, polygon: list[list[float]], html: str, conf: float | None) -> Block:
    xs, ys = zip(*polygon, strict=True)
    return Block(label, (min(xs), min(ys), max(xs), max(ys)), html_to_text(html), html, conf)


ENGINE = SuryaEngine
