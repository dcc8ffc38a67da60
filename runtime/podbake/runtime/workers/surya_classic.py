"""Classic surya (0.6): a line detector and a recogniser, both in this process."""

import math
from importlib.metadata import version

from surya.languages import CODE_TO_LANGUAGE
from surya.model.detection import model as detection
from surya.model.recognition import model as recognition
from surya.model.recognition import processor as recognition_processor
from surya.ocr import run_ocr
from surya.settings import settings

from podbake.runtime.workers.protocol import Job, Json, WorkerError


class _ClassicSurya:
    def __init__(self, config: Json) -> None:
        self.info = {"version": version("surya-ocr"), "device": settings.TORCH_DEVICE_MODEL}
        try:
            self._models = (
                detection.load_model(),
                detection.load_processor(),
                recognition.load_model(),
                recognition_processor.load_processor(),
            )
        except (OSError, ValueError) as error:
            raise WorkerError(
                f"Classic surya's weights cannot be loaded: {str(error).splitlines()[0]}",
                "Put the detector's files in {} and the recogniser's in {}, or let the pod reach "
                "Hugging Face.".format(*config["folders"]),
                "unavailable",
            ) from error

    def read(self, job: Job) -> Json:
        languages = job.options.get("languages")
        if unknown := set(languages or ()) - CODE_TO_LANGUAGE.keys():
            raise WorkerError(f"surya does not know the language {min(unknown)}", "", "request")
        [result] = run_ocr([job.image().convert("RGB")], [languages], *self._models)
        lines = [
            {"text": line.text, "bbox": line.bbox, "conf": _confidence(line.confidence)}
            for line in result.text_lines
            if line.text.strip()
        ]
        return {"lines": lines, "meta": {"lang": "+".join(languages)} if languages else {}}


def _confidence(value: float | None) -> float | None:
    return None if value is None or math.isnan(value) else round(value, 4)


load = _ClassicSurya
