from pathlib import Path

from pydantic import Field

from podbake.runtime.settings.engines import EngineKind, EngineSettings
from podbake.runtime.settings.sections import WorkerSettings


class TesseractSettings(EngineSettings, WorkerSettings):
    kind = EngineKind(
        "tesseract",
        language_aware=True,
        returns=("boxes", "regions"),
        library="tesseract",
        package="tesseract-ocr tesseract-ocr-ita",
        cores=1,
        gpu=False,
    )
    editable = "enabled instances lang psm page_timeout_s"

    instances: int = Field(
        default=0,
        ge=0,
        le=256,
        description="The most workers to start. With 0 there is one for each core, up to 16.",
    )
    lang: str | None = Field(
        default=None,
        description="The languages when neither the request nor the pod names any. By default "
        "they are Italian and English, as far as those are installed.",
    )
    psm: int = Field(default=3, ge=3, le=13, description="Tesseract's page segmentation mode.")
    tessdata: Path | None = Field(
        default=None, description="A folder of .traineddata files, instead of the system's."
    )
