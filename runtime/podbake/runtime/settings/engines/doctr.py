from pydantic import Field

from podbake.runtime.settings.engines import EngineKind, VenvEngineSettings
from podbake.runtime.settings.sections import AutoBuild, Vram, ships_lock


class DoctrSettings(VenvEngineSettings):
    kind = EngineKind(
        "doctr",
        ("python-doctr",),
        venv="doctr",
        package="python-doctr",
        weights=("det.pt", "reco.pt"),
        cores=4,
    )

    auto_build: AutoBuild = ships_lock("doctr")
    det_arch: str = Field(
        default="db_resnet50", pattern=r"^\w+$", description="The text detector's architecture."
    )
    reco_arch: str = Field(
        default="crnn_vgg16_bn",
        pattern=r"^[\w.-]+(/[\w.-]+)?$",
        description="The recogniser's architecture, or a docTR model on Hugging Face (owner/name).",
    )
    vram_gb: Vram = 0.7
