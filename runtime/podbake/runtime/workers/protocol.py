"""What a pool and its workers say to each other, over a socket that nothing else writes to.

A frame is two lengths, a JSON object, and a page's raw pixels if it carries any. Requests have an
`id`, which the reply repeats beside `result` or `error`. The first request loads the model.
"""

import json
import struct
import threading
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

LENGTHS = struct.Struct("!IQ")
Json = dict[str, Any]


def frame_head(message: Json, pixel_bytes: int = 0) -> bytes:
    text = json.dumps(message, allow_nan=False, default=str).encode()
    return LENGTHS.pack(len(text), pixel_bytes) + text


class WorkerError(Exception):
    """A fault with a known cause. `kind` says whether the page, request or engine is lost."""

    def __init__(
        self,
        message: str,
        hint: str = "",
        kind: Literal["page", "request", "unavailable"] = "page",
    ) -> None:
        super().__init__(message)
        self.hint = hint
        self.kind = kind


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
