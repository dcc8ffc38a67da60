"""PaddleOCR, 3.x or 2.x: whichever its venv holds."""

from typing import Any

from podbake.runtime.engines.base import PageOptions, WorkerSpec
from podbake.runtime.engines.languages import paddle_language
from podbake.runtime.engines.resident import VenvEngine, cache_environment
from podbake.runtime.outcomes import unless_auto


class PaddleEngine(VenvEngine):
    name = "paddle"

    def spec(self) -> WorkerSpec:
        root = self.context.settings
        return self.spec_with(
            config={"lang": paddle_language(root.lang or unless_auto(root.paddle.lang) or "it")},
            env={
                "PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK": "True",
                # Left alone, Paddle takes nine tenths of the card at its first allocation.
                "FLAGS_allocator_strategy": "auto_growth",
                **cache_environment(
                    root.data, PADDLE_PDX_CACHE_HOME="paddlex", PADDLE_OCR_BASE_DIR="paddleocr"
                ),
            },
        )

    def page_options(self, options: PageOptions) -> dict[str, Any]:
        return {"lang": paddle_language(options.lang) if options.lang else None}


ENGINE = PaddleEngine
