"""What the page pipeline asks of an engine, and what an engine asks of its workers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from PIL.Image import Image

from podbake.runtime.results import Page

if TYPE_CHECKING:
    from podbake.runtime.gpu.governor import Governor
    from podbake.runtime.serving import ModelServers
    from podbake.runtime.settings import Settings
    from podbake.runtime.venvs import Venvs


@dataclass(frozen=True)
class PageOptions:
    lang: str | None = None
    max_tokens: int | None = None
    max_continuations: int | None = None
    # A second reading, after garbage: an engine uses its plainer prompt or mode if it has one.
    repair: bool = False


class Engine(Protocol):
    name: str

    @property
    def slots(self) -> int:
        """How many pages in flight keep it busy."""

    @property
    def dpi(self) -> int | None:
        """The resolution that it prefers, if any."""

    async def read(self, bitmap: Image, index: int, options: PageOptions) -> Page:
        """Read an upright "L" or "RGB" bitmap, loading first if need be.

        Raises PageFailed when this page is lost, and Unavailable or BadRequest when all are.
        """

    async def close(self) -> None:
        """Finish the pages in hand, then end every process."""


class ManagedEngine(Engine, Protocol):
    """What the hub asks as well. Its class takes an `EngineContext`, and starts nothing."""

    async def load(self) -> None:
        """Return once it has made a real prediction."""

    def describe(self) -> dict[str, Any]:
        """At least `state` (idle, loading, ready or failed), `instances` and `vram`."""


@dataclass(frozen=True)
class EngineContext:
    settings: "Settings"
    governor: "Governor"
    servers: "ModelServers"
    venvs: "Venvs"


@dataclass(frozen=True)
class WorkerSpec:
    name: str  # the engine, in messages and to the governor
    module: str  # in podbake.runtime.workers, or the path of a .py file
    venv: Path | None = None  # None: the runtime's own interpreter
    config: Mapping[str, Any] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    instances: int = 1
    lanes: int = 1  # pages in flight in one worker
    vram: int = 0  # bytes for each worker; 0 on the CPU
    page_timeout: float = 300
    load_timeout: float = 900
    # The options of the prediction that proves a worker ready; None makes none.
    probe: Mapping[str, Any] | None = field(default_factory=dict)
