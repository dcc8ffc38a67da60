"""What podbake and its child processes say to each other, over a socket of their own.

A frame is two lengths, a JSON object, and raw bytes such as a page's pixels. A reply that tells
of a failure holds `error`. Engines' venvs import this, so it needs only the standard library.
"""

import json
import socket
import struct
import threading
from collections.abc import Awaitable, Callable
from typing import Any, BinaryIO

from podbake.runtime.errors import OcrError, error_with_status

LENGTHS = struct.Struct("!IQ")
Json = dict[str, Any]


def frame_head(message: Json, pixel_bytes: int = 0) -> bytes:
    """A frame up to its raw bytes; the whole frame if it has none."""
    text = json.dumps(message, allow_nan=False, default=str).encode()
    return LENGTHS.pack(len(text), pixel_bytes) + text


async def read_frame(read_exactly: Callable[[int], Awaitable[Any]]) -> tuple[Json, bytes]:
    text_bytes, raw_bytes = LENGTHS.unpack(await read_exactly(LENGTHS.size))
    return json.loads(await read_exactly(text_bytes)), await read_exactly(raw_bytes)


def error_reply(error: OcrError) -> Json:
    return {"error": {"status": error.status, "message": error.message, "hint": error.hint}}


def raise_if_error(reply: Json) -> None:
    if "error" in reply:
        raise error_with_status(**reply["error"])


def parent_socket(descriptor: int) -> socket.socket:
    """A child's end of the socket, which its own children do not get."""
    connection = socket.socket(fileno=descriptor)
    connection.set_inheritable(False)
    return connection


class Channel:
    """The end of a child without an event loop. Raises ConnectionError once the parent hangs up."""

    def __init__(self, descriptor: int) -> None:
        self._socket = parent_socket(descriptor)
        self._socket.setblocking(True)  # whatever default timeout a library has set
        self._sending = threading.Lock()

    def receive(self) -> tuple[Json, bytes]:
        text_bytes, raw_bytes = LENGTHS.unpack(self._exactly(LENGTHS.size))
        return json.loads(self._exactly(text_bytes)), self._exactly(raw_bytes)

    def receive_file(self) -> BinaryIO:
        """An open file, which travels with one byte between two frames."""
        _, descriptors, _, _ = socket.recv_fds(self._socket, 1, 1)
        if not descriptors:
            raise ConnectionResetError
        return open(descriptors[0], "rb")

    def send(self, head: bytes, raw: bytes = b"") -> None:
        with self._sending:
            self._socket.sendall(head)
            if raw:
                self._socket.sendall(raw)

    def _exactly(self, count: int) -> bytes:
        content = b""
        while len(content) < count:
            if not (piece := self._socket.recv(count - len(content), socket.MSG_WAITALL)):
                raise ConnectionResetError
            content += piece
        return content
