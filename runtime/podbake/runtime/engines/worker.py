"""One worker process, as its pool sees it."""

import asyncio
import itertools
import logging
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from podbake.runtime import workers
from podbake.runtime.channel import Json, frame_head, raise_if_error, read_frame
from podbake.runtime.engines.base import WorkerSpec
from podbake.runtime.errors import BadRequest, PageFailed, Unavailable
from podbake.runtime.processes import Child, child_environment, describe_exit, start_connected

log = logging.getLogger(__name__)

_ENTRY = Path(workers.__file__).with_name("__main__.py")
_QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}


class WorkerDied(PageFailed):
    """The process ended before it answered."""


@cache
def probe_bitmap() -> Image.Image:
    """A little text, so that a first prediction runs the recogniser as well as the detector."""
    bitmap = Image.new("L", (320, 96), 255)
    ImageDraw.Draw(bitmap).text((24, 24), "Pagina 123", fill=0, font=ImageFont.load_default(40))
    return bitmap


class Worker:
    def __init__(self, spec: WorkerSpec, child: Child, writer: asyncio.StreamWriter) -> None:
        self.pid = child.pid
        self.info: Json = {}
        self.alive = True
        self._name = spec.name
        self._child = child
        self._writer = writer
        self._identifiers = itertools.count()
        self._replies: dict[int, asyncio.Future[Json | None]] = {}
        self.gone: asyncio.Task[None]

    @classmethod
    async def start(cls, spec: WorkerSpec) -> "Worker":
        """A worker that has loaded its model and made one prediction. Raises Unavailable."""
        worker = await cls._spawn(spec)
        try:
            async with asyncio.timeout(spec.load_timeout):
                loading = worker._send({"config": dict(spec.config), "lanes": spec.lanes})
                worker.info = await worker.result(loading)
                if spec.probe is not None:
                    await worker.result(worker.submit(probe_bitmap(), spec.probe))
        except BaseException as error:
            await worker.stop()
            if isinstance(error, TimeoutError):
                raise Unavailable(
                    f"{spec.name} did not load within {spec.load_timeout:g} s{worker._output()}",
                    "Raise its load_timeout_s, or put its weights on the pod beforehand.",
                ) from None
            if isinstance(error, PageFailed | BadRequest):
                raise Unavailable(
                    f"{spec.name} failed to load: {error.message}",
                    error.hint or "Run `podbake doctor`.",
                ) from None
            raise
        return worker

    @classmethod
    async def _spawn(cls, spec: WorkerSpec) -> "Worker":
        python = spec.venv / "bin" / "python" if spec.venv else Path(sys.executable)
        try:
            child, reader, writer = await start_connected(
                [python, "-I", "-u", "-X", "utf8", _ENTRY, spec.module],
                {**child_environment("library", spec.venv), **_QUIET, **spec.env},
                on_line=lambda line: log.debug("%s: %s", spec.name, line),
            )
        except OSError as error:
            raise Unavailable(
                f"{spec.name} cannot start {python}: {error.strerror}",
                "Build its venv again, or run `podbake doctor`.",
            ) from error
        worker = cls(spec, child, writer)
        worker.gone = asyncio.create_task(worker._watch(reader))
        return worker

    def submit(self, bitmap: Image.Image, options: Mapping[str, Any]) -> int:
        """Send a page; `result` takes the number returned."""
        message = {"mode": bitmap.mode, "size": bitmap.size, "options": dict(options)}
        return self._send(message, bitmap.tobytes())

    def cancel(self, identifier: int) -> None:
        """Ask the worker to stop early, if it can. It still answers."""
        if self.alive:
            self._writer.write(frame_head({"cancel": identifier}))

    async def result(self, identifier: int) -> Json:
        try:
            reply = await self._replies[identifier]
        finally:
            del self._replies[identifier]
        if reply is None:
            ending = describe_exit(self._child.returncode)
            raise WorkerDied(f"The {self._name} worker {ending}{self._output()}")
        raise_if_error(reply)
        result: Json = reply["result"]
        return result

    async def stop(self) -> None:
        self.alive = False
        await self._child.end(grace=2)
        await asyncio.shield(self.gone)

    def _send(self, message: Json, pixels: bytes = b"") -> int:
        identifier = next(self._identifiers)
        self._replies[identifier] = asyncio.get_running_loop().create_future()
        if self.alive:
            self._writer.write(frame_head({"id": identifier, **message}, len(pixels)))
            self._writer.write(pixels)
        elif self.gone.done():
            self._replies[identifier].set_result(None)
        return identifier

    def _output(self) -> str:
        tail = self._child.log_tail(8)
        return f"; its last output:\n{tail}" if tail else ""

    async def _watch(self, reader: asyncio.StreamReader) -> None:
        # Watch the process too: a child that it forked would keep the socket open.
        exited = asyncio.create_task(self._child.wait())
        listening = asyncio.create_task(self._listen(reader))
        try:
            await asyncio.wait([exited, listening], return_when=asyncio.FIRST_COMPLETED)
            self.alive = False
            # Its last reply, or its own exit status, is moments away.
            await asyncio.wait([exited, listening], timeout=1)
            await self._child.end(grace=2)
        finally:
            exited.cancel()
            listening.cancel()
            self._writer.close()
            for reply in self._replies.values():
                if not reply.done():
                    reply.set_result(None)

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        with suppress(asyncio.IncompleteReadError, OSError, ValueError):
            while True:
                message, _ = await read_frame(reader.readexactly)
                reply = self._replies.get(message["id"])
                if reply and not reply.done():
                    reply.set_result(message)
