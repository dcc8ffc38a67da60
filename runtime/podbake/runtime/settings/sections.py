"""What sections of the settings are made of, and the sections of what is no engine."""

import json
import shlex
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    model_validator,
)

from podbake.core.manifest import LOCKS_PATH
from podbake.runtime.openai import api_root
from podbake.runtime.results import DetectMode


def _command_line(value: Any) -> Any:
    """Arguments are given as a shell would split them, or as a list."""
    if isinstance(value, str):
        value = json.loads(value) if value.lstrip().startswith("[") else shlex.split(value)
    return shlex.join(map(str, value)) if isinstance(value, list | tuple) else value


Words = Annotated[str, BeforeValidator(_command_line)]
ApiRoot = Annotated[str, AfterValidator(api_root)]
Share = Annotated[
    float, Field(gt=0, le=1, description="The share of the card that its vLLM takes.")
]
Vram = Annotated[float, Field(ge=0, description="The GPU memory set aside for one worker, in GB.")]
_Folded = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
_DEVICE = "Where it runs. auto takes the GPU if the venv can use one, and gpu fails if it cannot."
Device = Annotated[Literal["auto", "cpu", "gpu"], _Folded, Field(description=_DEVICE)]
AUTO_BUILD = "Build a missing venv at the first request. An image that ships its lock has this on."
AutoBuild = Annotated[bool, Field(description=AUTO_BUILD)]


def ships_lock(venv: str) -> bool:
    """An image holds a venv's lock only in order that the pod builds it."""
    return Path(LOCKS_PATH, f"{venv}.lock").exists()


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    editable: ClassVar[str] = ""  # the keys that the API may change: none names a path or program
    coderai: ClassVar[tuple[str, str]] = ("", "")  # a prefix of coderai's variables, and their keys


class WorkerSettings(Section):
    page_timeout_s: float = Field(
        default=300,
        gt=0,
        description="The seconds that the engine may take for one pass over a page before the page "
        "is given up. A hard page can take several passes.",
    )
    load_timeout_s: float = Field(
        default=900,
        gt=0,
        description="The seconds that a worker may take to load, downloads included.",
    )


class ServerSettings(Section):
    server_url: ApiRoot = Field(
        default="",
        description="An external server to use in place of the pod's own vLLM. Give its host, the "
        "root of its API or its chat route.",
    )
    api_key: str = Field(default="", description="The external server's bearer token.", repr=False)
    server_args: Words = Field(
        default="", description="More arguments for its vLLM, as a shell would split them."
    )


class DetectSettings(WorkerSettings):
    """Finding stamps and signatures."""

    editable = "mode conf"
    coderai = "CODERAI_OCR_DETECT", "mode model_path conf"

    mode: Annotated[DetectMode, _Folded] = Field(
        default="off",
        description="How stamps and signatures are found, for a request that does not say.",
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
    device: Device = "auto"
    vram_gb: Vram = 0.7


class VllmSettings(ServerSettings):
    """The vLLM that the pod runs, and the model that it offers for chat."""

    coderai = "CODERAI_VLLM", "venv"

    model: str = Field(
        default="", description="The model behind /v1/chat/completions: a name or a folder."
    )
    served_name: str = Field(
        default="", description="The name that clients ask for; by default `model`."
    )
    gpu_share: Share = 0.85
    max_model_len: int = Field(
        default=0, ge=0, description="The model's context, in tokens. With 0 it is the model's own."
    )
    preload: bool = Field(
        default=False,
        description="Start the model at boot and not at the first request. /readyz waits for it.",
    )
    venv: Path | None = Field(default=None, description="The venv that holds vLLM.")
    auto_build: AutoBuild = ships_lock("vllm")
    command: Words = Field(
        default="",
        description="A program to run in place of `vllm serve`. It gets vLLM's arguments, "
        "unless it has {port}; then {port}, {model} and {name} are filled in.",
    )
    start_timeout_s: float = Field(
        default=1800,
        gt=0,
        description="The seconds that a server may take to load, downloads included.",
    )


class GpuSettings(Section):
    """Sharing the card between engines, and keeping it cool."""

    editable = "reserve_gb pause_at_c resume_at_c"

    enabled: bool = Field(
        default=True, description="Evict engines to make room, and pause when too hot."
    )
    reserve_gb: float = Field(
        default=0.3,
        ge=0,
        description="The GPU memory, in GB, that must stay free when an engine loads.",
    )
    pause_at_c: int = Field(
        default=88, ge=1, description="Pages wait once the card is this hot, in °C."
    )
    resume_at_c: int = Field(
        default=80, ge=0, description="Pages go on once the card has cooled to this, in °C."
    )
    drain_timeout_s: float = Field(
        default=1800,
        gt=0,
        description="The seconds that an eviction waits for the pages in hand. After that, the "
        "request that needed the room gets status 504.",
    )
    poll_s: float = Field(
        default=1, gt=0, description="The seconds between two looks at the card while pages wait."
    )

    @model_validator(mode="after")
    def _has_hysteresis(self) -> Self:
        if self.resume_at_c >= self.pause_at_c:
            raise ValueError("resume_at_c must be below pause_at_c")
        return self


class ExtractSettings(Section):
    """The text model that turns a document's text into fields."""

    model_config = ConfigDict(allow_inf_nan=True)
    # Not `model`: for a managed server it names weights to download and load.
    editable = "enabled default_schema max_tokens context_tokens constrain check timeout_s"

    enabled: bool = Field(default=True, description="Answer requests for structured fields.")
    url: str | None = Field(
        default=None,
        pattern=r"^https?://\S+$",
        examples=["http://host:8000/v1"],
        description="An OpenAI-compatible server, such as http://host:8000/v1. "
        "Without it the pod runs the model itself.",
    )
    model: str | None = Field(
        default=None,
        description="The text model. By default, the only one that the server lists.",
    )
    api_key: SecretStr | None = Field(default=None, description="That server's bearer token.")
    default_schema: str = Field(
        default="auto",
        pattern=r"^[A-Za-z0-9._-]*$",
        examples=["auto", "invoice", "my-order_2"],
        description="The schema of a request that names none.",
    )
    max_tokens: int = Field(
        default=2048,
        ge=16,
        description="The longest reply, in tokens. At most a third of the context is used for it.",
    )
    context_tokens: int = Field(
        default=0,
        ge=0,
        description="The model's context, in tokens. With 0 the server is asked, and 4096 is "
        "assumed if it does not say.",
    )
    constrain: bool = Field(
        default=True, description="Ask the server to hold the reply to the schema."
    )
    check: bool = Field(
        default=True, description="Validate each reply, and ask once more if it is invalid."
    )
    timeout_s: float = Field(default=300, gt=0, description="The seconds to wait for one reply.")
