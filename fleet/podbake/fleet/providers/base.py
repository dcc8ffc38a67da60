"""What the controller asks of a place that rents out pods."""

import asyncio
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass
from typing import Protocol, TypeVar

from podbake.core.errors import PodbakeError
from podbake.core.manifest import ImageManifest
from podbake.core.progress import Progress

POD_PORT = 8000
# No call to a provider outlasts this, its own retries included.
CALL_SECONDS = 60.0

_T = TypeVar("_T")


@dataclass(frozen=True)
class Rented:
    id: str
    name: str
    url: str
    hourly_cost: float = 0.0  # US dollars
    ended: str = ""  # why it is not running and never will


@dataclass(frozen=True)
class Launch:
    name: str
    image: str  # as `resolve` gave it
    manifest: ImageManifest
    env: Mapping[str, str]


class ProviderError(PodbakeError):
    """The call failed, and may have taken effect all the same."""


class Refused(ProviderError):
    """The call surely had no effect. `wait` is the least pause before another; None: never."""

    def __init__(self, message: str, hint: str = "", *, wait: float | None = 0.0) -> None:
        super().__init__(message, hint)
        self.wait = wait


class Provider(Protocol):
    """It may also have a `place`: words that tell its engine or account from any other."""

    poll_seconds: float  # between listings
    settle_seconds: float  # from a create's end until a listing surely shows the pod
    cuts_long_requests: bool  # a proxy before the pods does, so pages are submitted and polled

    def resolve(self, progress: Progress) -> tuple[str, ImageManifest]:
        """Check that pods can start; give the image's immutable reference and its manifest."""

    async def pods(self, prefix: str) -> list[Rented]:
        """Every pod whose name starts so, running or not. Raises rather than answer in part."""

    async def create(self, launch: Launch) -> Rented:
        """Never repeats a request that may have taken effect."""

    async def terminate(self, pod_id: str) -> None:
        """A pod that is already gone is no error."""

    async def close(self) -> None: ...


async def bounded(call: Awaitable[_T]) -> _T:
    try:
        async with asyncio.timeout(CALL_SECONDS):
            return await call
    except TimeoutError:
        raise ProviderError(f"the provider gave no answer in {CALL_SECONDS:g} s") from None
