"""docTR's detector and recogniser, on torch."""

from typing import Any

from podbake.runtime.engines.base import PageOptions, WorkerSpec
from podbake.runtime.engines.languages import tesseract_languages
from podbake.runtime.engines.resident import VenvEngine, cache_environment


class DoctrEngine(VenvEngine):
    name = "doctr"

    def spec(self) -> WorkerSpec:
        root = self.context.settings
        caches = cache_environment(root.data, DOCTR_CACHE_DIR="doctr")
        return self.spec_with(
            config={"det_arch": root.doctr.det_arch, "reco_arch": root.doctr.reco_arch},
            env={"DOCTR_MULTIPROCESSING_DISABLE": "TRUE", **caches},
        )

    def page_options(self, options: PageOptions) -> dict[str, Any]:
        return {"italian": bool(options.lang and "ita" in tesseract_languages(options.lang))}


ENGINE = DoctrEngine
