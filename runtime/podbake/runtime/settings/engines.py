"""Settings of the engines that run in the pod's own workers, and of stamp detection."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from podbake.core.manifest import LOCKS_PATH
from podbake.runtime.results import DetectMode

_Folded = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Device = Annotated[Literal["auto", "cpu", "gpu"], _Folded]
_DEVICE = "auto uses the GPU where the venv can and the host has one; gpu fails without."
_VRAM = "GPU memory that one worker is counted for, in GB."
AUTO_BUILD = "Build a missing venv at the first request; on by default if the image ships its lock."


def ships_lock(venv: str) -> bool:
    """An image holds a venv's lock only in order that the pod builds it."""
    return Path(LOCKS_PATH, f"{venv}.lock").exists()


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    page_timeout_s: float = Field(
        default=300, gt=0, description="Seconds that one page may take before it is given up."
    )
    load_timeout_s: float = Field(
        default=900, gt=0, description="Seconds that a worker may take to load, downloads included."
    )


class _VenvEngine(_Section):
    enabled: bool = Field(default=True, description="Whether requests may use this engine.")
    venv: Path | None = Field(default=None, description="Its venv, if not in a usual place.")
    instances: int = Field(default=1, ge=1, le=64, description="The most workers to start.")
    device: Device = Field(default="auto", description=_DEVICE)


class TesseractSettings(_Section):
    enabled: bool = Field(default=True, description="Whether requests may use this engine.")
    instances: int = Field(
        default=0, ge=0, le=256, description="The most workers to start; 0 is one a core, up to 16."
    )
    lang: str | None = Field(
        default=None,
        description="Languages when a request names none; by default ita+eng, as far as installed.",
    )
    psm: int = Field(default=3, ge=3, le=13, description="Tesseract's page segmentation mode.")
    tessdata: Path | None = Field(
        default=None, description="A folder of .traineddata files, instead of the system's."
    )


class PaddleSettings(_VenvEngine):
    auto_build: bool = Field(default=ships_lock("paddle"), description=AUTO_BUILD)
    lang: str | None = Field(
        default=None, description="The language when a request names none; by default Italian."
    )
    models: Path | None = Field(
        default=None,
        description="A folder that holds det/ and rec/ models; by default <data>/models/paddle "
        "if it exists, else they are downloaded.",
    )
    vram_gb: float = Field(default=2.5, ge=0, description=_VRAM)


class DoctrSettings(_VenvEngine):
    auto_build: bool = Field(default=ships_lock("doctr"), description=AUTO_BUILD)
    det_arch: str = Field(
        default="db_resnet50", pattern=r"^\w+$", description="The text detector's architecture."
    )
    reco_arch: str = Field(
        default="crnn_vgg16_bn",
        pattern=r"^[\w.-]+(/[\w.-]+)?$",
        description="The recogniser's architecture, or a docTR model on Hugging Face (owner/name).",
    )
    models: Path | None = Field(
        default=None,
        description="A folder that holds det.pt and reco.pt; by default <data>/models/doctr "
        "if it exists, else they are downloaded.",
    )
    vram_gb: float = Field(default=0.7, ge=0, description=_VRAM)


class DetectSettings(_Section):
    mode: Annotated[DetectMode, _Folded] = Field(
        default="off", description="How stamps and signatures are found when a request is silent."
    )
    conf: float = Field(
        default=0.35, ge=0, le=1, description="The least confidence of a detector's finding."
    )
    model_path: Path | None = Field(
        default=None,
        description="The detector's YOLO weights; by default <data>/models/signature-yolo.pt.",
    )
    venv: Path | None = Field(
        default=None, description="A venv with ultralytics; by default the first engine's with it."
    )
    device: Device = Field(default="auto", description=_DEVICE)
    vram_gb: float = Field(default=0.7, ge=0, description=_VRAM)


CODERAI_ALIASES = {
    "CODERAI_OCR_DETECT_MODE": "detect.mode",
    "CODERAI_OCR_DETECT_MODEL_PATH": "detect.model_path",
    "CODERAI_OCR_DETECT_CONF": "detect.conf",
}

EDITABLE = frozenset(
    f"{section}.{key}"
    for section, keys in {
        "tesseract": "enabled instances lang psm page_timeout_s",
        "paddle": "enabled instances lang device auto_build page_timeout_s",
        "doctr": "enabled instances device auto_build page_timeout_s",
        "detect": "mode conf",
    }.items()
    for key in keys.split()
)
