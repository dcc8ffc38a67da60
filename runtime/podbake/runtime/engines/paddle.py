"""PaddleOCR, 3.x or 2.x: whichever its venv holds."""

from typing import Any

from podbake.runtime.engines.base import PageOptions
from podbake.runtime.engines.devices import on_gpu
from podbake.runtime.engines.languages import paddle_language
from podbake.runtime.engines.pooled import PooledEngine
from podbake.runtime.engines.spec import WorkerSpec
from podbake.runtime.engines.weights import cache_environment, mounted_folder, usual_folder
from podbake.runtime.processes import usable_cores


class PaddleEngine(PooledEngine):
    name = "paddle"

    @property
    def instances(self) -> int:
        return self.context.settings.paddle.instances

    def spec(self) -> WorkerSpec:
        root, settings = self.context.settings, self.context.settings.paddle
        venv = self.context.venvs.require(self.name, root)
        gpu = on_gpu(self.name, settings.device, venv, self.context.governor)
        return WorkerSpec(
            name=self.name,
            module="paddle",
            venv=venv,
            config={
                "lang": paddle_language(root.lang or settings.lang or "it"),
                "models": mounted_folder(self.name, settings.models, root.data, "det/ and rec/"),
                "usual_folder": usual_folder(self.name, root.data),
                "gpu": gpu,
                "threads": max(1, usable_cores() // self.instances),
            },
            env={
                "PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK": "True",
                # Left alone, Paddle takes nine tenths of the card at its first allocation.
                "FLAGS_allocator_strategy": "auto_growth",
                **cache_environment(
                    root.data, PADDLE_PDX_CACHE_HOME="paddlex", PADDLE_OCR_BASE_DIR="paddleocr"
                ),
            },
            instances=self.instances,
            vram=round(settings.vram_gb * 1e9) if gpu else 0,
            page_timeout=settings.page_timeout_s,
            load_timeout=settings.load_timeout_s,
        )

    def page_options(self, options: PageOptions) -> dict[str, Any]:
        return {"lang": paddle_language(options.lang) if options.lang else None}


ENGINE = PaddleEngine
