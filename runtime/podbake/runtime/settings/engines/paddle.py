from pydantic import Field

from podbake.runtime.settings.engines import EngineKind, VenvEngineSettings
from podbake.runtime.settings.sections import AUTO_BUILD, VRAM, ships_lock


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

    auto_build: bool = Field(default=ships_lock("paddle"), description=AUTO_BUILD)
    lang: str | None = Field(
        default=None, description="The language when a request names none; by default Italian."
    )
    vram_gb: float = Field(default=2.5, ge=0, description=VRAM)
