"""What a worker module is given, and what it gives back."""

import threading
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from podbake.runtime.channel import Json as Json
from podbake.runtime.errors import BadRequest, OcrError, PageFailed, Unavailable


class WorkerError(OcrError):
    """A fault with a known cause. `kind` says whether the page, request or engine is lost."""

    def __init__(
        self,
        message: str,
        hint: str = "",
        kind: Literal["page", "request", "unavailable"] = "page",
    ) -> None:
        super().__init__(message, hint)
        self.kind = kind
        meant = {"page": PageFailed, "request": BadRequest, "unavailable": Unavailable}[kind]
        self.status = meant.status


@dataclass(frozen=True)
class Job:
    mode: str  # "L" or "RGB"
    width: int
    height: int
    pixels: bytes
    options: Json
    # Set once nobody waits for the answer; a worker that can stop early should.
    cancelled: threading.Event = field(default_factory=threading.Event)

    def image(self) -> Any:
        from PIL import Image

        return Image.frombytes(self.mode, (self.width, self.height), self.pixels)

    def array(self, order: Literal["RGB", "BGR"]) -> Any:
        """Height x width x 3 bytes, writable and contiguous."""
        import numpy

        pixels = numpy.frombuffer(self.pixels, "uint8").reshape(self.height, self.width, -1)
        if self.mode == "L":
            return pixels.repeat(3, axis=2)
        return (pixels if order == "RGB" else pixels[:, :, ::-1]).copy()


class Model(Protocol):
    """What a worker module's `load(config)` returns."""

    info: Json  # shown by /v1/ocr/engines, such as its version and device

    def read(self, job: Job) -> Json:
        """Called from as many threads as the worker has lanes."""
