"""Tesseract, from the system's library, kept loaded in a worker for each core."""

from typing import Any

from PIL.Image import Image

from podbake.core.platform import usable_cores
from podbake.runtime.engines.base import PageOptions, WorkerSpec
from podbake.runtime.engines.languages import tesseract_languages
from podbake.runtime.engines.resident import PooledEngine
from podbake.runtime.outcomes import unless_auto
from podbake.runtime.results import Page


class TesseractEngine(PooledEngine):
    name = "tesseract"

    @property
    def instances(self) -> int:
        return self.context.settings.tesseract.instances or min(usable_cores(), 16)

    def spec(self) -> WorkerSpec:
        settings = self.context.settings.tesseract
        lang = self.context.settings.lang or unless_auto(settings.lang)
        return WorkerSpec(
            name=self.name,
            module="tesseract",
            config={
                "languages": tesseract_languages(lang) if lang else None,
                "tessdata": settings.tessdata,
                "psm": settings.psm,
            },
            # Its threads spin more than they help; processes use the cores better.
            env={"OMP_THREAD_LIMIT": "1"},
            instances=self.instances,
            page_timeout=settings.page_timeout_s,
            load_timeout=settings.load_timeout_s,
        )

    def page_options(self, options: PageOptions) -> dict[str, Any]:
        languages = tesseract_languages(options.lang) if options.lang else None
        return {"languages": languages, "plain": options.repair}

    async def read(self, bitmap: Image, index: int, options: PageOptions) -> Page:
        # Its recogniser sees only grey, and one channel is a third of the work before that.
        grey = bitmap if bitmap.mode == "L" else bitmap.convert("L")
        return await super().read(grey, index, options)


ENGINE = TesseractEngine
