"""What the page pipeline asks of an engine."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from PIL.Image import Image

from podbake.runtime.results import Page

if TYPE_CHECKING:
    from podbake.runtime.engines.builds import Venvs
    from podbake.runtime.gpu.governor import Governor
    from podbake.runtime.serving import ModelServers
    from podbake.runtime.settings import Settings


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
    """What the hub asks as well. Its class is called with an `EngineContext`, and starts nothing.

    That call raises BadRequest if the settings forbid the engine.
    """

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
