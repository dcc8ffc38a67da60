"""Settings of the engines that are served models, of their servers, and of the GPU."""

import json
import shlex
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)


def _words(value: Any) -> Any:
    """A variable holds an argument list as JSON, or as a shell would split it."""
    if not isinstance(value, str):
        return value
    return json.loads(value) if value.lstrip().startswith("[") else shlex.split(value)


def _api_root(url: str) -> str:
    url = url.strip().rstrip("/")
    if url and not url.lower().startswith(("http://", "https://")):
        raise ValueError("must begin with http:// or https://")
    return url if not url or url.endswith("/v1") else f"{url}/v1"


def _json(value: Any, opener: str) -> Any:
    return json.loads(value) if isinstance(value, str) and value.startswith(opener) else value


Words = Annotated[tuple[str, ...], BeforeValidator(_words)]
ApiRoot = Annotated[str, AfterValidator(_api_root)]
Share = Annotated[float, Field(gt=0, le=1)]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class ServedModelSettings(_Section):
    """What Surya 2 and DeepSeek-OCR have in common."""

    enabled: bool = Field(True, description="Offer this engine")
    model: str = Field(description="The model's name on Hugging Face, or its folder")
    server_url: ApiRoot = Field("", description="An external server, in place of a managed vLLM")
    api_key: str = Field("", description="That server's key", repr=False)
    gpu_share: Share = Field(0.6, description="The share of the card that its vLLM takes")
    server_args: Words = Field((), description="More arguments for its vLLM")
    lanes: int = Field(32, ge=1, le=512, description="Pages in flight")
    page_timeout_s: float = Field(900, gt=0, description="The deadline for one page")


class SuryaSettings(ServedModelSettings):
    model: str = Field(
        "datalab-to/surya-ocr-2", description="The model's name on Hugging Face, or its folder"
    )
    accept_license: bool = Field(False, description="Accept the licence of Surya's weights")
    venv: Path | None = Field(None, description="The venv that holds surya-ocr")
    auto_build: bool = Field(False, description="Build a missing venv at the first request")
    instances: int = Field(1, ge=1, le=64, description="Worker processes, which share the lanes")
    dpi: int = Field(192, ge=36, le=1200, description="The resolution that PDFs are rendered at")
    max_tokens: int = Field(0, ge=0, description="The most tokens in a reply; 0 is surya's 12,288")
    max_continuations: int = Field(8, ge=0, le=64, description="Resumptions of a cut-off page")
    max_retries: int = Field(1, ge=0, le=3, description="Retries of a request that fails or loops")
    repair_accents: bool = Field(True, description="Restore U+FFFD from the reply's token ids")
    tokenizer: Path | None = Field(
        None, description="tokenizer.json for that repair, if not among the model's files here"
    )
    detection_model: str = Field(
        "vikp/surya_det3", description="Classic surya's detector: its name or its folder"
    )
    recognition_model: str = Field(
        "vikp/surya_rec2", description="Classic surya's recogniser: its name or its folder"
    )
    vram_gb: float = Field(2.5, ge=0, description="GPU memory of one worker of classic surya")


class DeepseekSettings(ServedModelSettings):
    model: str = Field(
        "deepseek-ai/DeepSeek-OCR-2", description="The model's name on Hugging Face, or its folder"
    )
    dpi: int = Field(144, ge=36, le=1200, description="The resolution that PDFs are rendered at")
    max_tokens: int = Field(2048, ge=1, description="The most tokens in a reply")
    max_continuations: int = Field(2, ge=0, le=64, description="Resumptions of a cut-off page")


class VllmSettings(_Section):
    model: str = Field("", description="The model behind /v1/chat/completions: a name or a folder")
    served_name: str = Field("", description="The name that clients ask for; by default `model`")
    server_url: ApiRoot = Field("", description="An external server that serves it instead")
    api_key: str = Field("", description="That server's key", repr=False)
    gpu_share: Share = Field(0.85, description="The share of the card that its vLLM takes")
    max_model_len: int = Field(0, ge=0, description="Its context in tokens; 0 is the model's own")
    server_args: Words = Field((), description="More arguments for its vLLM")
    preload: bool = Field(False, description="Start it at boot, not at the first request")
    venv: Path | None = Field(None, description="The venv that holds vLLM")
    auto_build: bool = Field(False, description="Build a missing venv at the first request")
    command: Words = Field(
        (),
        description="A program to run in place of `vllm serve`. It gets vLLM's arguments, "
        "unless it has {port}; then {port}, {model} and {name} are filled in",
    )
    start_timeout_s: float = Field(1800, gt=0, description="How long a server may take to load")

    @field_validator("model", mode="before")
    @classmethod
    def _first_seed_model(cls, value: Any) -> Any:
        """CODERAI_SEED_MODELS is a JSON list of objects with a `path`."""
        seeds = _json(value, "[")
        if not isinstance(seeds, list):
            return value
        return next((seed.get("path") for seed in seeds if isinstance(seed, dict)), "")

    @field_validator("max_model_len", mode="before")
    @classmethod
    def _context_of_config(cls, value: Any) -> Any:
        """CODERAI_VLLM_CONFIG is a JSON object, with the context as `ctx`."""
        config = _json(value, "{")
        return config.get("ctx", 0) if isinstance(config, dict) else value


class GpuSettings(_Section):
    enabled: bool = Field(True, description="Evict engines to make room, and pause when too hot")
    reserve_gb: float = Field(0.3, ge=0, description="GPU memory that a load must leave free")
    pause_at_c: int = Field(88, ge=1, description="Pages wait once the card is this hot")
    resume_at_c: int = Field(80, ge=0, description="They go on once it has cooled to this")
    drain_timeout_s: float = Field(
        1800, gt=0, description="How long an eviction waits for the pages in hand"
    )
    poll_s: float = Field(1, gt=0, description="How often the card is read while pages wait")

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
    "CODERAI_SEED_MODELS": "vllm.model",
    "CODERAI_VLLM_CONFIG": "vllm.max_model_len",
    "CODERAI_VLLM_VENV": "vllm.venv",
}

_TUNING = ("enabled", "gpu_share", "lanes", "page_timeout_s", "dpi", "max_tokens")
EDITABLE: frozenset[str] = frozenset(
    [f"{name}.{key}" for name in ("surya", "deepseek") for key in (*_TUNING, "max_continuations")]
    + [f"surya.{key}" for key in ("accept_license", "auto_build", "instances", "max_retries")]
    + ["surya.repair_accents", "gpu.reserve_gb", "gpu.pause_at_c", "gpu.resume_at_c"]
)
