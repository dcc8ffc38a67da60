"""Settings of the engines that are served models, of their servers, and of the GPU."""

import json
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from podbake.core.errors import InputError
from podbake.runtime.settings.engines import AUTO_BUILD, ships_lock


def _command_line(value: Any) -> Any:
    """Arguments are given as a shell would split them, or as a list."""
    if isinstance(value, str):
        value = json.loads(value) if value.lstrip().startswith("[") else shlex.split(value)
    return shlex.join(map(str, value)) if isinstance(value, list | tuple) else value


def _api_root(url: str) -> str:
    url = url.strip().rstrip("/")
    if url and not url.lower().startswith(("http://", "https://")):
        raise ValueError("must begin with http:// or https://")
    return url if not url or url.endswith("/v1") else f"{url}/v1"


Words = Annotated[str, BeforeValidator(_command_line)]
ApiRoot = Annotated[str, AfterValidator(_api_root)]
Share = Annotated[float, Field(gt=0, le=1)]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ServedModelSettings(_Section):
    """What Surya 2 and DeepSeek-OCR have in common."""

    enabled: bool = Field(default=True, description="Offer this engine.")
    model: str = Field(description="The model's name on Hugging Face, or its folder.")
    server_url: ApiRoot = Field(
        default="", description="An external server, in place of a managed vLLM."
    )
    api_key: str = Field(default="", description="That server's key.", repr=False)
    gpu_share: Share = Field(default=0.6, description="The share of the card that its vLLM takes.")
    server_args: Words = Field(default="", description="More arguments for its vLLM.")
    lanes: int = Field(default=32, ge=1, le=512, description="Pages that its server reads at once.")
    page_timeout_s: float = Field(default=900, gt=0, description="The deadline for one page.")


class SuryaSettings(ServedModelSettings):
    model: str = Field(
        default="datalab-to/surya-ocr-2",
        description="The model's name on Hugging Face, or its folder.",
    )
    accept_license: bool = Field(
        default=False, description="Accept the licence of Surya's weights."
    )
    venv: Path | None = Field(default=None, description="The venv that holds surya-ocr.")
    auto_build: bool = Field(default=ships_lock("surya"), description=AUTO_BUILD)
    instances: int = Field(
        default=1, ge=1, le=64, description="Worker processes, which share the lanes."
    )
    load_timeout_s: float = Field(
        default=900, gt=0, description="How long a worker may take to load."
    )
    dpi: int = Field(
        default=192, ge=36, le=1200, description="The resolution that PDFs are rendered at."
    )
    max_tokens: int = Field(
        default=0, ge=0, description="The most tokens in a reply; 0 is surya's 12,288."
    )
    max_continuations: int = Field(
        default=8, ge=0, le=64, description="Resumptions of a cut-off page."
    )
    max_retries: int = Field(
        default=1, ge=0, le=3, description="Retries of a request that fails or loops."
    )
    repair_accents: bool = Field(
        default=True, description="Restore U+FFFD from the reply's token ids."
    )
    tokenizer: Path | None = Field(
        default=None,
        description="tokenizer.json for that repair, if not among the model's files here.",
    )
    detection_model: str = Field(
        default="vikp/surya_det3", description="Classic surya's detector: its name or its folder."
    )
    recognition_model: str = Field(
        default="vikp/surya_rec2", description="Classic surya's recogniser: its name or its folder."
    )
    vram_gb: float = Field(
        default=2.5, ge=0, description="GPU memory of one worker of classic surya."
    )


class DeepseekSettings(ServedModelSettings):
    model: str = Field(
        default="deepseek-ai/DeepSeek-OCR-2",
        description="The model's name on Hugging Face, or its folder.",
    )
    dpi: int = Field(
        default=144, ge=36, le=1200, description="The resolution that PDFs are rendered at."
    )
    max_tokens: int = Field(default=2048, ge=1, description="The most tokens in a reply.")
    max_continuations: int = Field(
        default=2, ge=0, le=64, description="Resumptions of a cut-off page."
    )
    repair: bool = Field(
        default=True, description="Read a page that loops again, with the plain prompt."
    )


class VllmSettings(_Section):
    model: str = Field(
        default="", description="The model behind /v1/chat/completions: a name or a folder."
    )
    served_name: str = Field(
        default="", description="The name that clients ask for; by default `model`."
    )
    server_url: ApiRoot = Field(
        default="", description="An external server that serves it instead."
    )
    api_key: str = Field(default="", description="That server's key.", repr=False)
    gpu_share: Share = Field(default=0.85, description="The share of the card that its vLLM takes.")
    max_model_len: int = Field(
        default=0, ge=0, description="Its context in tokens; 0 is the model's own."
    )
    server_args: Words = Field(default="", description="More arguments for its vLLM.")
    preload: bool = Field(default=False, description="Start it at boot, not at the first request.")
    venv: Path | None = Field(default=None, description="The venv that holds vLLM.")
    auto_build: bool = Field(default=ships_lock("vllm"), description=AUTO_BUILD)
    command: Words = Field(
        default="",
        description="A program to run in place of `vllm serve`. It gets vLLM's arguments, "
        "unless it has {port}; then {port}, {model} and {name} are filled in.",
    )
    start_timeout_s: float = Field(
        default=1800, gt=0, description="How long a server may take to load."
    )


class GpuSettings(_Section):
    enabled: bool = Field(
        default=True, description="Evict engines to make room, and pause when too hot."
    )
    reserve_gb: float = Field(
        default=0.3, ge=0, description="GPU memory that a load must leave free."
    )
    pause_at_c: int = Field(default=88, ge=1, description="Pages wait once the card is this hot.")
    resume_at_c: int = Field(default=80, ge=0, description="They go on once it has cooled to this.")
    drain_timeout_s: float = Field(
        default=1800, gt=0, description="How long an eviction waits for the pages in hand."
    )
    poll_s: float = Field(
        default=1, gt=0, description="How often the card is read while pages wait."
    )

    @model_validator(mode="after")
    def _has_hysteresis(self) -> Self:
        if self.resume_at_c >= self.pause_at_c:
            raise ValueError("resume_at_c must be below pause_at_c")
        return self


_SURYA_ALIASES = (
    *("enabled", "accept_license", "venv", "auto_build", "server_url", "dpi", "max_tokens"),
    *("max_continuations", "max_retries", "instances", "lanes", "repair_accents"),
)
CODERAI_ALIASES: dict[str, str] = {
    **{f"CODERAI_OCR_SURYA_{key.upper()}": f"surya.{key}" for key in _SURYA_ALIASES},
    "CODERAI_OCR_SURYA_MODEL_ID": "surya.model",
    "CODERAI_VLLM_VENV": "vllm.venv",
}

_TUNING = ("enabled", "gpu_share", "lanes", "page_timeout_s", "dpi", "max_tokens")
EDITABLE: frozenset[str] = frozenset(
    [f"{name}.{key}" for name in ("surya", "deepseek") for key in (*_TUNING, "max_continuations")]
    + [f"surya.{key}" for key in ("accept_license", "auto_build", "instances", "max_retries")]
    + [
        "surya.repair_accents",
        "deepseek.repair",
        "gpu.reserve_gb",
        "gpu.pause_at_c",
        "gpu.resume_at_c",
    ]
)


def coderai_values(environ: Mapping[str, str]) -> dict[str, Any]:
    """The settings that coderai's variables hold inside JSON."""
    values = {}
    if seeds := _json_variable(environ, "CODERAI_SEED_MODELS", list):
        if not (isinstance(seeds[0], dict) and "path" in seeds[0]):
            raise InputError("CODERAI_SEED_MODELS names no model", 'Use [{"path": "MODEL"}].')
        values["vllm.model"] = seeds[0]["path"]
    if context := _json_variable(environ, "CODERAI_VLLM_CONFIG", dict).get("ctx"):
        values["vllm.max_model_len"] = context
    return values


def _json_variable(environ: Mapping[str, str], name: str, kind: type[Any]) -> Any:
    text = environ.get(name, "").strip()
    try:
        value = json.loads(text) if text else kind()
    except ValueError as error:
        raise InputError(f"{name} is not JSON ({error})", "Correct it, or unset it.") from error
    if not isinstance(value, kind):
        shape = "list" if kind is list else "object"
        raise InputError(f"{name} is not a JSON {shape}", "Correct it, or unset it.")
    return value
