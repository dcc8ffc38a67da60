"""Each engine's record and settings, a module for each. A field of `Settings` registers one."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Field

from podbake.runtime.errors import BadRequest
from podbake.runtime.settings.sections import (
    AutoBuild,
    Device,
    Section,
    ServerSettings,
    Share,
    Vram,
    WorkerSettings,
)

ModelName = Annotated[str, Field(description="The model's name on Hugging Face, or its folder.")]
Dpi = Annotated[int, Field(ge=36, le=1200, description="The resolution that PDFs are rendered at.")]
Resumptions = Annotated[
    int, Field(ge=0, le=64, description="How often a reply that was cut off is resumed.")
]


@dataclass(frozen=True)
class EngineKind:
    """All that the rest of the runtime knows of an engine without loading it."""

    name: str  # also its field of `Settings`, and its module in podbake.runtime.engines
    aliases: tuple[str, ...] = ()
    venv: str | None = None  # its name again, if its workers run in a venv
    served: bool = False  # it reads through a model server, and has `ServedModelSettings`
    language_aware: bool = False
    returns: tuple[str, ...] = ("boxes",)
    library: str | None = None  # the system's shared library, if it needs one
    package: str = ""  # the distribution in its venv, or Debian's packages of its library
    profile: str = "ocr"  # the built-in profile that declares its venv
    weights: tuple[str, ...] = ()  # what a mounted folder of its weights holds
    server_arguments: tuple[str, ...] = ()  # what vLLM needs to serve its model
    cores: int = 0  # that one worker keeps busy; 0 if it only waits on a server
    gpu: bool = True  # whether a card is of use to it, or to its server
    stands_in: bool = False  # the default of an image that has its venv and not the first engine
    dtype_before_ampere: str = "float16"  # of its served model, on a card that lacks bfloat16
    revisions: tuple[tuple[str, str], ...] = ()  # hub models, each with the commit to pull

    def create(self, context: Any) -> Any:
        """Its `ManagedEngine`, for an `EngineContext`. Only this imports its code."""
        return import_module(f"podbake.runtime.engines.{self.name}").ENGINE(context)


@dataclass(frozen=True)
class WeightsSource:
    """Something that `podbake weights pull` fetches."""

    origin: str  # a model on Hugging Face, or the address of one file
    into: str  # its folder or file, under <data>/models
    sha256: str = ""  # of that file, or the start of it

    @classmethod
    def of_model(cls, model: str) -> "WeightsSource":
        return cls(model, model.rpartition("/")[2])


class EngineSettings(Section):
    kind: ClassVar[EngineKind]

    enabled: bool = Field(default=True, description="Whether requests may use this engine.")

    def refusal(self) -> BadRequest | None:
        """Why these settings forbid the engine, though it is enabled."""
        return None

    def own_models(self, venv: Path) -> tuple[str, ...]:
        """Hub models that workers in this venv load. With any, the engine uses no server."""
        return ()

    def weights_sources(self, venv: Path | None) -> tuple[WeightsSource, ...]:
        """What it would download at first use, were nothing mounted. `venv` is its own, if any."""
        return ()


class VenvEngineSettings(EngineSettings, WorkerSettings):
    editable = "enabled instances device auto_build page_timeout_s"

    venv: Path | None = Field(
        default=None, description="The folder of its venv, if it is not in a usual place."
    )
    instances: int = Field(default=1, ge=1, le=64, description="The most workers to start.")
    device: Device = "auto"
    models: Path | None = Field(
        default=None,
        description="The folder of its weights; by default <data>/models/<engine> "
        "if it exists, else they are downloaded.",
    )
    auto_build: AutoBuild = False
    vram_gb: Vram = 0


class ServedModelSettings(EngineSettings, ServerSettings):
    editable = "enabled gpu_share lanes page_timeout_s dpi max_tokens max_continuations"

    model: ModelName
    gpu_share: Share = 0.6
    lanes: int = Field(
        default=32,
        ge=1,
        le=512,
        description="How many pages its server reads at once. A quarter more are sent, and wait.",
    )
    page_timeout_s: float = Field(
        default=900, gt=0, description="The seconds that one page may take."
    )
    dpi: Dpi = 144
    max_tokens: int = Field(default=2048, ge=1, description="The most tokens in a reply.")
    max_continuations: Resumptions = 2

    @property
    def offered(self) -> bool:
        """Whether the chat route offers its model, and so lets any request start its server."""
        return self.enabled and bool(self.server_url)

    def weights_sources(self, venv: Path | None) -> tuple[WeightsSource, ...]:
        models = (venv and self.own_models(venv)) or (self.model,)
        return tuple(map(WeightsSource.of_model, models))


class RepairingSettings(ServedModelSettings):
    editable = f"{ServedModelSettings.editable} repair"

    repair: bool = Field(
        default=True, description="Whether a page that loops is read once more, in another way."
    )
