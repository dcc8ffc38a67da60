"""The build cache: verified blobs by digest, and small records that point to them."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from podbake.core.files import file_lock, sha256_of, write_atomic

Record = dict[str, Any]


def key_of(*parts: object) -> str:
    """A cache key for any JSON-like inputs."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


@dataclass(frozen=True)
class Cache:
    root: Path

    @classmethod
    def default(cls) -> "Cache":
        if chosen := os.environ.get("PODBAKE_CACHE"):
            return cls(Path(chosen).absolute())
        return cls(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "podbake")

    def blob_path(self, digest: str) -> Path:
        return self.root / "blobs" / "sha256" / digest.removeprefix("sha256:")

    def has_blob(self, digest: str) -> bool:
        """Whether the blob is there and sound. It is hashed again if it was touched."""
        path = self.blob_path(digest)
        try:
            stamp = _stamp(path)
            if self.recall("stamps", path.name) == stamp:
                return True
            sound = sha256_of(path) == path.name
        except FileNotFoundError:
            return False
        if sound:
            self.remember("stamps", path.name, stamp)
        return sound

    def adopt_blob(self, source: Path, digest: str) -> None:
        """Move in a file from `scratch()`, whose digest the caller has computed."""
        path = self.blob_path(digest)
        path.parent.mkdir(parents=True, exist_ok=True)
        source.replace(path)
        self.remember("stamps", path.name, _stamp(path))

    def put_blob(self, content: bytes) -> str:
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        if not self.has_blob(digest):
            write_atomic(self.blob_path(digest), content)
        return digest

    def remember(self, kind: str, key: str, value: object) -> None:
        body = json.dumps(value, check_circular=False).encode()
        write_atomic(self.root / "records" / kind / key, _seal(key, body) + b"\n" + body)

    def recall(self, kind: str, key: str) -> Any:
        """What was remembered, or None if nothing was or the record is damaged."""
        try:
            # Not through pathlib, which would cost more than the read: a build recalls hundreds.
            with open(f"{self.root}/records/{kind}/{key}", "rb", buffering=0) as stream:
                seal, _, body = stream.read().partition(b"\n")
        except FileNotFoundError:
            return None
        return json.loads(body) if seal == _seal(key, body) else None

    def recall_whole(self, kind: str, key: str) -> Record | None:
        """A record whose blobs, its "digest" and any "blobs", are all here and sound."""
        record: Record | None = self.recall(kind, key)
        whole = record and all(map(self.has_blob, [record["digest"], *record.get("blobs", ())]))
        return record if whole else None

    def recall_or_build(self, kind: str, key: str, build: Callable[[], Record]) -> Record:
        if not (record := self.recall_whole(kind, key)):
            self.remember(kind, key, record := build())
        return record

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder on the cache's file system, removed afterwards."""
        (self.root / "tmp").mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="podbake-", dir=self.root / "tmp"))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def lock(
        self, name: str, *, shared: bool = False, wait: bool = True
    ) -> AbstractContextManager[bool]:
        with suppress(FileExistsError):
            (self.root / "locks").mkdir(parents=True)
        return file_lock(self.root / "locks" / name, shared=shared, wait=wait)

    def in_use(self) -> AbstractContextManager[bool]:
        """Keeps pruning away, which takes the same lock alone."""
        return self.lock("use", shared=True)


def _seal(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).hexdigest().encode()
