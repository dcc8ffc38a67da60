"""A pool of child processes that count, render, prepare and split pages."""

import asyncio
import re
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from PIL import Image

from podbake.core.platform import usable_cores
from podbake.runtime.channel import Json, frame_head, raise_if_error, read_frame
from podbake.runtime.errors import BadRequest, PageFailed
from podbake.runtime.pages._layout import Layout
from podbake.runtime.pages.blank import Ink
from podbake.runtime.processes import child_environment, socket_for_child

if TYPE_CHECKING:
    from podbake.runtime.settings import Settings

Source = bytes | Path
# glibc would give each page's bitmaps back, and faulting them in again costs as much as drawing.
_KEEP_FREED = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20)}
# How a pod of any version refuses a file that it cannot open or draw, with the cause if it has one.
_DAMAGED = re.compile(r"The (?:file|PDF) (?:is damaged( \(.*\))?|has no pages)")


@dataclass(frozen=True)
class Rendered:
    bitmap: Image.Image  # upright, "L" or "RGB"
    ink: Ink
    layout: Layout = field(default_factory=Layout)  # of a prepared page


def path_of(nameless: BinaryIO) -> Path:
    """A path that opens this file, in this process, for as long as it stays open."""
    return Path(f"/proc/self/fd/{nameless.fileno()}")


@contextmanager
def as_file(source: Source) -> Iterator[Path]:
    """Bytes as a nameless file, so that they are copied once rather than for each page."""
    if isinstance(source, Path):
        yield source
        return
    # Not in memory: conda-forge's Python has no os.memfd_create.
    with tempfile.TemporaryFile() as copy:
        copy.write(source)
        copy.flush()
        yield path_of(copy)


class _KilledError(PageFailed):
    """The renderer ended before its time was up."""


class _Worker:
    def __init__(self) -> None:
        with socket_for_child() as (self._channel, theirs):
            self._channel.setblocking(False)
            # Not `start_child`: a renderer outlives event loops, and has no children to end.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "podbake.runtime.pages.worker", str(theirs)],
                pass_fds=[theirs],
                env=_KEEP_FREED | child_environment("parser"),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                process_group=0,  # a Ctrl-C is the parent's to handle
            )

    async def _receive(self, size: int) -> bytearray:
        loop, content = asyncio.get_running_loop(), bytearray(size)
        rest = memoryview(content)
        while rest:
            received = await loop.sock_recv_into(self._channel, rest)
            if not received:
                raise ConnectionResetError
            rest = rest[received:]
        return content

    async def ask(self, document: BinaryIO, request: Json) -> tuple[Json, bytes]:
        socket.send_fds(self._channel, [b"\0", frame_head(request)], [document.fileno()])
        return await read_frame(self._receive)

    def end(self) -> int:
        self._channel.close()
        self.process.kill()
        return self.process.wait()


class Rasteriser:
    """Raises BadRequest when the document is at fault, and PageFailed when one page is."""

    def __init__(self, settings: "Settings") -> None:
        self._idle: list[_Worker] = []
        self.reload(settings)

    def reload(self, settings: "Settings") -> None:
        self._settings = settings
        self._turns = asyncio.Semaphore(min(settings.raster_workers, usable_cores()))

    async def count(self, source: Source) -> int:
        try:
            header, _ = await self._ask(source, do="count")
        except PageFailed as error:
            hint = "The file is damaged, or needs more time or memory than there is."
            raise BadRequest(error.message, hint) from error
        return int(header["pages"])

    async def render(
        self, source: Source, index: int, dpi: int, pixels: int | None = None
    ) -> Rendered:
        """The page as a viewer displays it."""
        pixels = pixels or self._settings.render_pixels
        return await self._bitmap(source, do="render", index=index, dpi=dpi, pixels=pixels)

    async def prepare(
        self,
        source: Source,
        index: int,
        dpi: int,
        *,
        lines_only: bool,
        text_layer: bool,
        turn: int = 0,
    ) -> Rendered:
        """The page made fit for an engine, or with the text of its own that makes one needless."""
        how = {"style": "lines" if lines_only else "layout", "text_layer": text_layer, "turn": turn}
        pixels = self._settings.render_pixels
        return await self._bitmap(source, do="prepare", index=index, dpi=dpi, pixels=pixels, **how)

    async def _bitmap(self, source: Source, **request: Any) -> Rendered:
        header, body = await self._ask(source, **request)
        bitmap = Image.frombytes(header["mode"], tuple(header["size"]), body)
        return Rendered(bitmap, header["ink"], header["layout"])

    async def split(self, source: Source, index: int) -> bytes:
        """That page as a file of its own, which renders the same."""
        return bytes((await self._ask(source, do="split", index=index))[1])

    @asynccontextmanager
    async def split_off(self, source: Source, index: int) -> AsyncIterator[bytes]:
        """`split`, to be read elsewhere. There a damaged page is a damaged file, but not here."""
        page = await self.split(source, index)
        try:
            yield page
        except BadRequest as error:
            if (damage := _DAMAGED.search(error.detail)) and await self.count(source) > 1:
                raise PageFailed(f"The page is damaged{damage[1] or ''}") from error
            raise

    def close(self) -> None:
        while self._idle:
            self._idle.pop().end()

    def _take(self) -> _Worker:
        while self._idle:
            worker = self._idle.pop()
            if worker.process.poll() is None:
                return worker
            worker.end()
        return _Worker()

    async def _ask(self, source: Source, **request: Any) -> tuple[Json, bytes]:
        timeout_s = self._settings.raster_timeout_s
        request |= {"max_pixels": self._settings.max_pixels, "timeout_s": timeout_s}
        async with self._turns:
            with as_file(source) as path:
                try:
                    header, body = await self._attempt(self._take(), path, request)
                except _KilledError:  # perhaps for want of memory, and through no fault of the file
                    header, body = await self._attempt(_Worker(), path, request)
        raise_if_error(header)
        return header, body

    async def _attempt(self, worker: _Worker, path: Path, request: Json) -> tuple[Json, bytes]:
        try:
            with _open(path) as document:
                reply = await worker.ask(document, request)
        except ConnectionError as error:
            raise _ending(worker.end(), request["timeout_s"]) from error
        except BadRequest:
            self._idle.append(worker)
            raise
        except BaseException:
            worker.end()
            raise
        self._idle.append(worker)
        return reply


def _open(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise BadRequest(f"The file cannot be opened ({error.strerror})", "Check it.") from error


def _ending(status: int, timeout_s: int) -> PageFailed:
    if status == -signal.SIGALRM:
        return PageFailed(f"Rendering took over {timeout_s} s (PODBAKE_RASTER_TIMEOUT_S)")
    how = signal.strsignal(-status) if status < 0 else f"exit {status}"
    return _KilledError(f"The renderer died twice ({how})")
