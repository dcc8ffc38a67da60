"""What the page pipeline asks of an engine."""

from dataclasses import dataclass
from typing import Protocol

from PIL.Image import Image

from podbake.runtime.results import Page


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
