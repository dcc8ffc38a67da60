from pathlib import Path

from pydantic import Field

from podbake.runtime.settings.engines import EngineKind, VenvEngineSettings, WeightsSource
from podbake.runtime.settings.sections import AutoBuild, Vram, ships_lock


class PaddleSettings(VenvEngineSettings):
    kind = EngineKind(
        "paddle",
        ("paddleocr",),
        venv="paddle",
        language_aware=True,
        package="paddleocr",
        weights=("det/", "rec/"),
        cores=4,
        stands_in=True,
    )
    editable = f"{VenvEngineSettings.editable} lang"

    auto_build: AutoBuild = ships_lock("paddle")
    lang: str | None = Field(
        default=None, description="The language when a request names none; by default Italian."
    )
    models: Path | None = Field(
        default=None,
        description="A folder that holds det/ and rec/; by default <data>/models/paddle if it "
        "exists, else they are downloaded.",
    )
    vram_gb: Vram = 2.5

    def weights_sources(self, venv: Path | None) -> tuple[WeightsSource, ...]:
        """The pair that PaddleOCR 3.7 chooses for Italian and English."""
        return tuple(
            WeightsSource(f"PaddlePaddle/PP-OCRv6_medium_{part}", f"paddle/{part}")
            for part in ("det", "rec")
        )
