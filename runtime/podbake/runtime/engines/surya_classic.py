"""Classic surya (0.6), which runs its own torch models in each worker."""

from typing import Any

from podbake.runtime.engines.base import PageOptions, WorkerSpec
from podbake.runtime.engines.languages import iso_languages
from podbake.runtime.engines.resident import PooledEngine
from podbake.runtime.serving.specs import weights_folder, weights_source
from podbake.runtime.venvs import on_gpu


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
