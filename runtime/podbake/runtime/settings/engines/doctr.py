from pathlib import Path

from pydantic import Field

from podbake.runtime.errors import BadRequest
from podbake.runtime.settings.engines import EngineKind, VenvEngineSettings, WeightsSource
from podbake.runtime.settings.sections import AutoBuild, Vram, ships_lock

# As docTR 1.1 publishes them: the release, and the start of the file's sha256.
_PUBLISHED = {"db_resnet50": ("v0.7.0", "79bd7d70"), "crnn_vgg16_bn": ("v0.12.0", "0417f351")}
_ADDRESS = "https://doctr-static.mindee.com/models?id={}/{}-{}.pt&src=0"


class DoctrSettings(VenvEngineSettings):
    kind = EngineKind(
        "doctr",
        ("python-doctr",),
        venv="doctr",
        package="python-doctr",
        weights=("det.pt", "reco.pt"),
        cores=4,
        stands_in=True,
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
    models: Path | None = Field(
        default=None,
        description="A folder that holds det.pt and reco.pt; by default <data>/models/doctr if it "
        "exists, else they are downloaded.",
    )
    vram_gb: Vram = 0.7

    def weights_sources(self, venv: Path | None) -> tuple[WeightsSource, ...]:
        sources = []
        for part, name in (("det", self.det_arch), ("reco", self.reco_arch)):
            if name not in _PUBLISHED:
                raise BadRequest(
                    f"Of docTR's models, only {' and '.join(_PUBLISHED)} can be pulled, not {name}",
                    "Read one page with doctr on this volume, and docTR downloads it there.",
                )
            release, sha256 = _PUBLISHED[name]
            address = _ADDRESS.format(release, name, sha256)
            sources.append(WeightsSource(address, f"doctr/{part}.pt", sha256))
        return tuple(sources)
