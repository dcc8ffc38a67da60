from pydantic import Field

from podbake.runtime.settings.engines import EngineKind, VenvEngineSettings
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
    )
    editable = f"{VenvEngineSettings.editable} lang"

    auto_build: AutoBuild = ships_lock("paddle")
    lang: str | None = Field(
        default=None, description="The language when a request names none; by default Italian."
    )
    vram_gb: Vram = 2.5
