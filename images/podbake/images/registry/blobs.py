"""Moving blobs: mounting, uploading and downloading with resumption, several at a time."""

import io
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from enum import Enum, auto
from typing import BinaryIO, TypeVar

from podbake.core.errors import PodbakeError
from podbake.core.progress import Advance
from podbake.images.image import digest_of
from podbake.images.registry.repository import Repository
from podbake.images.registry.transport import (
    Interrupted,
    RegistryError,
    location_of,
    retrying,
    with_query,
)

T = TypeVar("T")
R = TypeVar("R")
CHUNK = 1 << 20
_STREAMS = 5
# Up to this size a blob goes with the closing request, and is not worth resuming.
SMALL_BLOB = 1 << 20
_EMPTY = {"Content-Length": "0"}


@dataclass(frozen=True)
class Blob:
    digest: str
    size: int
    open: Callable[[], BinaryIO]

    @classmethod
    def of(cls, content: bytes) -> "Blob":
        return cls(digest_of(content), len(content), lambda: io.BytesIO(content))


class Outcome(Enum):
    SKIPPED = auto()
    MOUNTED = auto()
    UPLOADED = auto()


class HighWater:
    """Reports each byte of a transfer once, however often it is sent."""

    def __init__(self, advance: Advance) -> None:
        self._advance = advance
        self._mark = 0

    def reach(self, position: int) -> None:
        self._advance(max(0, position - self._mark))
        self._mark = max(self._mark, position)


def send_blob(
    repository: Repository,
    blob: Blob,
    advance: Advance = lambda _amount: None,
    mount_from: str | None = None,
) -> Outcome:
    meter = HighWater(advance)
    outcome = Outcome.SKIPPED
    if not repository.has_blob(blob.digest):
        upload = _Upload(repository, blob, meter, mount_from)
        outcome = retrying(upload.attempt, lambda: upload.confirmed)
    meter.reach(blob.size)
    return outcome


class _Upload:
    def __init__(
        self, repository: Repository, blob: Blob, meter: HighWater, mount_from: str | None
    ) -> None:
        self._repository, self._blob, self._meter = repository, blob, meter
        self._mount_from = mount_from
        self._location = ""  # the latest that the registry gave; empty without a session
        self._may_resume = blob.size > SMALL_BLOB
        self.confirmed = 0  # bytes that the registry says it holds

    def attempt(self) -> Outcome:
        if self._location:
            # The closing request may have succeeded though its answer was lost.
            if self._repository.has_blob(self._blob.digest):
                return Outcome.UPLOADED
            self._resume()
        if not self._location and self._begin():
            return Outcome.MOUNTED
        try:
            self._finish()
        except RegistryError as error:
            lost = error.status == 416 or "BLOB_UPLOAD_UNKNOWN" in error.codes
            if isinstance(error, Interrupted) or not (self.confirmed or lost):
                raise
            # Some registries report how far an upload got, yet take no second part.
            self._may_resume = self._may_resume and not self.confirmed
            self._location, self.confirmed = "", 0
            raise Interrupted(error.message) from error
        return Outcome.UPLOADED

    def _begin(self) -> bool:
        """Open a session. True if none is needed, as the blob was mounted."""
        url = self._repository.url("blobs/uploads/")
        source, self.confirmed = self._mount_from, 0
        if source:
            url = with_query(url, [("mount", self._blob.digest), ("from", source)])
        try:
            with self._repository.request(
                "POST", url, (201, 202) if source else (202,), _EMPTY, also_reading=source
            ) as response:
                self._location = location_of(response) or ""
        except RegistryError as error:
            if not source or isinstance(error, Interrupted):
                raise
            self._mount_from = None  # that repository is gone, or closed to this user
            return self._begin()
        if response.status == 202 and not self._location:
            raise RegistryError(f"{self._repository.reference.name}: an upload got no Location")
        return response.status == 201

    def _resume(self) -> None:
        """Ask how far the session got; give it up if the registry won't say."""
        location, confirmed = "", 0
        try:
            if self._may_resume:
                with self._repository.request("GET", self._location, (204,)) as response:
                    held = re.fullmatch(r"(?:bytes=)?0-(\d+)", response.headers.get("Range", ""))
                # "0-0" stands for no byte as well as for one.
                if held and 0 < int(held[1]) < self._blob.size:
                    location, confirmed = location_of(response) or self._location, int(held[1]) + 1
        except Interrupted:
            raise
        except RegistryError:
            pass
        self._location, self.confirmed = location, confirmed

    def _finish(self) -> None:
        start, size = self.confirmed, self._blob.size
        if size > SMALL_BLOB and start < size:
            # In one piece, as Docker sends it: registries differ in the chunks that they take.
            span = {"Content-Range": f"{start}-{size - 1}"} if start else {}
            self._send("PATCH", self._location, start, span)
            start = size
        self._send("PUT", with_query(self._location, [("digest", self._blob.digest)]), start, {})

    def _send(self, method: str, url: str, start: int, headers: dict[str, str]) -> None:
        headers |= {
            "Content-Type": "application/octet-stream",
            "Content-Length": str(self._blob.size - start),
        }
        expect = (201, 202, 204)
        with self._repository.request(
            method, url, expect, headers, lambda: self._chunks(start)
        ) as response:
            if method == "PATCH":
                self._location = location_of(response) or self._location

    def _chunks(self, position: int) -> Iterator[bytes]:
        """The blob from `position` on. The registry verifies it against its digest."""
        if position == self._blob.size:
            return
        with self._blob.open() as stream:
            if position:
                stream.seek(position)
            while position < self._blob.size:
                if not (chunk := stream.read(min(CHUNK, self._blob.size - position))):
                    raise PodbakeError(
                        f"{self._blob.digest} has {position} bytes, not {self._blob.size}",
                        "Build the image again.",
                    )
                yield chunk
                position += len(chunk)
                self._meter.reach(position)


def download(repository: Repository, digest: str, size: int) -> Iterator[bytes]:
    """A blob's bytes, not yet verified. A transfer that breaks goes on from where it was."""
    received, rest = 0, _blob_from(0, repository, digest, size)

    def next_chunk() -> bytes:
        nonlocal rest
        try:
            return next(rest, b"")
        except Interrupted:
            rest = _blob_from(received, repository, digest, size)
            raise

    while chunk := retrying(next_chunk):
        received += len(chunk)
        yield chunk


def _blob_from(start: int, repository: Repository, digest: str, size: int) -> Iterator[bytes]:
    if start and start == size:
        return
    name, url = repository.reference.name, repository.url(f"blobs/{digest}")
    headers = {"Range": f"bytes={start}-"} if start else {}
    with repository.request("GET", url, (200, 206), headers) as response:
        position = start if response.status == 206 else 0  # a server may ignore the range
        while chunk := response.read(CHUNK):
            if position + len(chunk) > size:
                raise RegistryError(f"{name}: {digest} runs past its {size} bytes")
            if unseen := chunk[max(start - position, 0) :]:
                yield unseen
            position += len(chunk)
    if position < size:
        message = f"{name}: {digest} ends after {position} of its {size} bytes"
        # Without a stated length, a dropped connection looks like the end.
        raise (RegistryError if "Content-Length" in response.headers else Interrupted)(message)


class _Abandoned(Exception):
    """Another transfer failed, or the user interrupted."""


def in_parallel(move: Callable[[T, Advance], R], items: Sequence[T], advance: Advance) -> list[R]:
    """The results in order. After a failure, the others stop at their next chunk."""
    abandoned = threading.Event()

    def advance_or_stop(amount: int) -> None:
        if abandoned.is_set():
            raise _Abandoned
        advance(amount)

    with ThreadPoolExecutor(_STREAMS) as pool:
        futures = [pool.submit(move, item, advance_or_stop) for item in items]
        try:
            for future in as_completed(futures):
                future.result()
        except BaseException:
            abandoned.set()
            pool.shutdown(cancel_futures=True)
            raise
    return [future.result() for future in futures]
