"""docTR's detector and recogniser, on torch."""

from typing import Any

from podbake.runtime.engines.base import PageOptions
from podbake.runtime.engines.devices import on_gpu
from podbake.runtime.engines.languages import tesseract_languages
from podbake.runtime.engines.pooled import PooledEngine
from podbake.runtime.engines.spec import WorkerSpec
from podbake.runtime.engines.weights import cache_environment, mounted_folder, usual_folder
from podbake.runtime.processes import usable_cores


class DoctrEngine(PooledEngine):
    name = "doctr"

    @property
    def instances(self) -> int:
        return self.context.settings.doctr.instances

    def spec(self) -> WorkerSpec:
        root, settings = self.context.settings, self.context.settings.doctr
        venv = self.context.venvs.require(self.name, root)
        gpu = on_gpu(self.name, settings.device, venv, self.context.governor)
        return WorkerSpec(
            name=self.name,
            module="doctr",
            venv=venv,
            config={
                "det_arch": settings.det_arch,
                "reco_arch": settings.reco_arch,
                "models": mounted_folder(
                    self.name, settings.models, root.data, "det.pt and reco.pt"
                ),
                "usual_folder": usual_folder(self.name, root.data),
                "gpu": gpu,
                "threads": max(1, usable_cores() // self.instances),
            },
            env={
                "DOCTR_MULTIPROCESSING_DISABLE": "TRUE",
                **cache_environment(root.data, DOCTR_CACHE_DIR="doctr"),
            },
            instances=self.instances,
            vram=round(settings.vram_gb * 1e9) if gpu else 0,
            page_timeout=settings.page_timeout_s,
            load_timeout=settings.load_timeout_s,
        )

    def page_options(self, options: PageOptions) -> dict[str, Any]:
        return {"italian": bool(options.lang and "ita" in tesseract_languages(options.lang))}


ENGINE = DoctrEngine
