import json
from pathlib import Path

from pydantic import Field

from podbake.runtime.errors import BadRequest
from podbake.runtime.settings.engines import (
    Dpi,
    EngineKind,
    ModelName,
    Resumptions,
    ServedModelSettings,
)
from podbake.runtime.settings.sections import AutoBuild, WorkerSettings, ships_lock

LICENCE_HINT = (
    "The weights are free only for research, personal use and small companies. Read the licence "
    "at https://huggingface.co/datalab-to/surya-ocr-2, then set PODBAKE_SURYA_ACCEPT_LICENSE=true."
)
# The flags that surya itself starts vLLM with.
_ARGUMENTS = (
    *("--max-model-len", "18000", "--max-num-batched-tokens", "8192", "--enable-prefix-caching"),
    *("--mm-processor-kwargs", json.dumps({"min_pixels": 3136, "max_pixels": 6291456})),
    *("--speculative-config", json.dumps({"method": "mtp", "num_speculative_tokens": 2})),
)
_CODERAI_KEYS = """enabled accept_license venv auto_build server_url dpi max_tokens
max_continuations max_retries instances lanes repair_accents"""


def is_classic(venv: Path) -> bool:
    return any(venv.glob("lib/python*/site-packages/surya/ocr.py"))


class SuryaSettings(ServedModelSettings, WorkerSettings):
    kind = EngineKind(
        "surya",
        ("surya2", "surya-ocr", "surya-ocr-2", "datalab-to/surya-ocr-2"),
        venv="surya",
        served=True,
        returns=("boxes", "regions", "tables", "meta"),
        package="surya-ocr",
        server_arguments=_ARGUMENTS,
        stands_in=True,
    )
    editable = ServedModelSettings.editable
    editable += " accept_license auto_build instances max_retries repair_accents"
    coderai = "CODERAI_OCR_SURYA", _CODERAI_KEYS

    model: ModelName = "datalab-to/surya-ocr-2"
    accept_license: bool = Field(
        default=False, description="Accept the licence of Surya's weights."
    )
    venv: Path | None = Field(default=None, description="The venv that holds surya-ocr.")
    auto_build: AutoBuild = ships_lock("surya")
    instances: int = Field(
        default=1, ge=1, le=64, description="The number of worker processes, which share the lanes."
    )
    dpi: Dpi = 192
    max_tokens: int = Field(
        default=0,
        ge=0,
        description="The most tokens in a reply. With 0, surya uses its own 12,288.",
    )
    max_continuations: Resumptions = 8
    max_retries: int = Field(
        default=1, ge=0, le=3, description="How often a request that fails or loops is sent again."
    )
    repair_accents: bool = Field(
        default=True, description="Restore lost accents from the reply's token ids."
    )
    tokenizer: Path | None = Field(
        default=None,
        description="The tokenizer.json that restores accents, if the model's files are elsewhere.",
    )
    detection_model: str = Field(
        default="vikp/surya_det3", description="Classic surya's detector: its name or its folder."
    )
    recognition_model: str = Field(
        default="vikp/surya_rec2", description="Classic surya's recogniser: its name or its folder."
    )
    vram_gb: float = Field(
        default=2.5, ge=0, description="The GPU memory of one worker of classic surya, in GB."
    )

    @property
    def offered(self) -> bool:
        return self.enabled and self.accept_license

    def refusal(self) -> BadRequest | None:
        if self.accept_license:
            return None
        return BadRequest("The licence of Surya's weights has not been accepted", LICENCE_HINT)

    def own_models(self, venv: Path) -> tuple[str, ...]:
        return (self.detection_model, self.recognition_model) if is_classic(venv) else ()
