"""Writing a layer: a tar in gzip members, some of them lifted from wheels as they are."""

import hashlib
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol

import deflate

from podbake.core.cache import Cache, Record, key_of
from podbake.core.version import __version__
from podbake.images.contents import KINDS, Entry
from podbake.images.image import CONTENT_ANNOTATION, Layer

MTIME = 946684800  # 2000-01-01: fixed, and late enough for zip
FILE, HARD_LINK, SYMLINK, FOLDER = b"0", b"1", b"2", b"5"
# libdeflate, unlike ISA-L and zlib-ng, gives the same bytes on every processor.
_LEVEL = 5
_BLOCK = 1 << 20
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
# Part of every cached layer's key. Raise the number when a layer's bytes change.
LAYER_FORMAT = (2, __version__, deflate.__version__, _LEVEL)
Owner = tuple[int, int]  # user and group ids
ROOT = (0, 0)
_HEADER = struct.Struct("100s8s8s8s12s12s8s1s100s8s80x155s12x")


def _pax_record(key: str, value: bytes) -> bytes:
    body = b" %s=%s\n" % (key.encode(), value)
    length = len(body) + len(str(len(body) + len(str(len(body)))))  # It counts its own digits.
    return b"%d%s" % (length, body)


def _padding(size: int) -> bytes:
    return bytes(-size % 512)


def tar_header(
    path: str,
    kind: bytes,
    mode: int,
    size: int = 0,
    link: str = "",
    owner: Owner = ROOT,
) -> bytes:
    """ustar, with a pax header for what ustar cannot say. tarfile's bytes vary with Python's."""
    whole = path.lstrip("/").encode(errors="surrogateescape") + (b"/" if kind == FOLDER else b"")
    target = link.encode(errors="surrogateescape")
    prefix, name, records = b"", whole, b""
    if len(whole) > 100 and (cut := whole.rfind(b"/", 0, min(156, len(whole) - 1))) > 0:
        prefix, name = whole[:cut], whole[cut + 1 :]
    if len(name) > 100 or not whole.isascii():
        prefix, name, records = b"", b"pax", _pax_record("path", whole)
    if len(target) > 100 or not target.isascii():
        target, records = b"pax", records + _pax_record("linkpath", target)
    if size >= 8**11:
        size, records = 0, records + _pax_record("size", b"%d" % size)
    if max(owner) >= 8**7:
        records += _pax_record("uid", b"%d" % owner[0]) + _pax_record("gid", b"%d" % owner[1])
        owner = ROOT
    numbers = (b"%07o" % mode, b"%07o" % owner[0], b"%07o" % owner[1], b"%011o" % size)
    block = _HEADER.pack(
        name, *numbers, b"%011o" % MTIME, b" " * 8, kind, target, b"ustar\x0000", prefix
    )
    # Adler-32's lower half is 1 plus the sum of the bytes, and 512 of ASCII stay below its modulus.
    block = b"%s%06o\0%s" % (block[:148], (zlib.adler32(block) & 0xFFFF) - 1, block[155:])
    if records:
        return (
            tar_header("pax", b"x", 0o644, len(records)) + records + _padding(len(records)) + block
        )
    return block


@dataclass(frozen=True)
class StoredLayer:
    digest: str
    size: int
    diff_id: str

    def in_cache(self, cache: Cache, content: str) -> Layer:
        path = cache.blob_path(self.digest)
        notes = {CONTENT_ANNOTATION: content}
        return Layer(
            self.digest, self.size, self.diff_id, lambda: path.open("rb"), annotations=notes
        )


class Watcher(Protocol):
    """Is shown a layer while it is written, so that it need not read it back."""

    def add(self, entry: Entry, chunks: Iterable[bytes], sha256: Callable[[], bytes]) -> None:
        """`sha256` gives the hash of the chunks, once all of them have been taken."""

    def keep(self, layer: Layer, cache: Cache) -> None:
        """The layer is whole, and in the cache."""


class Watch(Protocol):
    @property
    def unpacks(self) -> bool:
        """Whether its watchers store the layer's files, which takes room."""

    def __call__(self, scratch: Path) -> Watcher: ...


class LayerWriter:
    def __init__(self, output: BinaryIO, watcher: Watcher | None = None) -> None:
        self._output, self._watcher = output, watcher
        self._stored, self._plain = hashlib.sha256(), hashlib.sha256()
        self._pending = bytearray()
        self.file_bytes = 0
        self.kinds: dict[str, bytes] = {"/": FOLDER}  # Docker rejects a path that stands twice.

    def _emit(self, data: bytes | bytearray) -> None:
        self._stored.update(data)
        self._output.write(data)

    def _flush(self, at_least: int = 1) -> None:
        while len(self._pending) >= at_least:
            block = self._pending[:_BLOCK]
            del self._pending[:_BLOCK]
            self._plain.update(block)
            self._emit(deflate.gzip_compress(block, _LEVEL))

    def write(self, data: bytes) -> None:
        """Bytes of the tar. How they are divided between calls makes no difference."""
        self._pending += data
        if len(self._pending) >= _BLOCK:
            self._flush(_BLOCK)

    def _add(
        self,
        path: str,
        kind: bytes,
        mode: int,
        size: int = 0,
        link: str = "",
        owner: Owner = ROOT,
        written: Iterable[bytes] = (),
        sha256: Callable[[], bytes] = bytes,
    ) -> bytes:
        """`written` writes and hashes the content as it yields it."""
        self.folder(path.rpartition("/")[0] or "/")
        if path in self.kinds:
            raise FileExistsError(f"{path} would stand twice in one layer")
        self.kinds[path] = kind
        self.file_bytes += size
        target = link.lstrip("/") if kind == HARD_LINK else link
        self.write(tar_header(path, kind, mode, size, target, owner))
        if self._watcher:
            entry = Entry(path, KINDS[kind], mode, size, MTIME, link, owner)
            self._watcher.add(entry, written, sha256)
        for _ in written:
            pass
        self.write(_padding(size))
        return sha256()

    def folder(self, path: str, mode: int = 0o755, owner: Owner = ROOT) -> None:
        if path not in self.kinds:
            self._add(path, FOLDER, mode, owner=owner)
        elif self.kinds[path] != FOLDER:
            raise FileExistsError(f"{path} would be both a file and a folder")

    def file(self, path: str, content: bytes, mode: int = 0o644, owner: Owner = ROOT) -> bytes:
        """Gives the content's sha256, as `stream` and `splice` do."""
        return self.stream(path, [content], len(content), mode, owner)

    def stream(
        self, path: str, chunks: Iterable[bytes], size: int, mode: int, owner: Owner = ROOT
    ) -> bytes:
        digest = hashlib.sha256()

        def written() -> Iterator[bytes]:
            for chunk in chunks:
                self.write(chunk)
                digest.update(chunk)
                yield chunk

        return self._add(path, FILE, mode, size, "", owner, written(), digest.digest)

    def splice(
        self, path: str, pairs: Iterable[tuple[bytes, bytes]], size: int, crc: int, mode: int
    ) -> bytes:
        """A file from a raw deflate stream, given in (deflated, inflated) pieces."""
        digest = hashlib.sha256()

        def written() -> Iterator[bytes]:
            self._flush()
            self._emit(_GZIP_HEADER)
            for deflated, inflated in pairs:
                self._emit(deflated)
                self._plain.update(inflated)
                digest.update(inflated)
                yield inflated
            self._emit(struct.pack("<II", crc, size & 0xFFFFFFFF))

        return self._add(path, FILE, mode, size, "", ROOT, written(), digest.digest)

    def hard_link(self, path: str, target: str, mode: int, owner: Owner = ROOT) -> None:
        """The mode and owner must be the file's own: a link's header overwrites them."""
        self._add(path, HARD_LINK, mode, link=target, owner=owner)

    def symlink(self, path: str, target: str, owner: Owner = ROOT) -> None:
        self._add(path, SYMLINK, 0o777, link=target, owner=owner)

    def finish(self, *, end_archive: bool = True) -> StoredLayer:
        self.write(bytes(1024 if end_archive else 0))
        self._flush()
        digest, diff_id = (f"sha256:{part.hexdigest()}" for part in (self._stored, self._plain))
        self.stored = StoredLayer(digest, self._output.tell(), diff_id)
        return self.stored


@contextmanager
def new_layer(
    cache: Cache, *, end_archive: bool = True, watch: Watch | None = None
) -> Iterator[LayerWriter]:
    """A layer that enters the cache only if the block succeeds; `.stored` then describes it."""
    with cache.scratch() as scratch:
        watcher = watch(scratch) if watch else None
        with (scratch / "layer").open("wb") as output:
            writer = LayerWriter(output, watcher)
            yield writer
            writer.finish(end_archive=end_archive)
        cache.adopt_blob(scratch / "layer", writer.stored.digest)
        if watcher:
            watcher.keep(writer.stored.in_cache(cache, ""), cache)


def cached_layer(
    cache: Cache, inputs: object, content: str, write: Callable[[LayerWriter], None]
) -> Layer:
    """The layer that `write` gives, which is called only if none is cached for these inputs."""

    def build() -> Record:
        with new_layer(cache) as writer:
            write(writer)
        return vars(writer.stored)

    record = cache.recall_or_build("layers", key_of(LAYER_FORMAT, inputs), build)
    return recorded_layer(record, cache, content)


def recorded_layer(record: Record, cache: Cache, content: str) -> Layer:
    stored = StoredLayer(record["digest"], record["size"], record["diff_id"])
    return stored.in_cache(cache, content)
