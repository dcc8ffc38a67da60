"""Reading a layer in one verified, streaming pass."""

import gzip
import hashlib
import io
import sys
import tarfile
from collections.abc import Collection, Iterable, Iterator
from typing import IO, Any, Literal, NamedTuple, Protocol, cast

from isal import igzip, isal_zlib

from podbake.core.cache import Cache, key_of
from podbake.core.errors import InputError
from podbake.core.manifest import MANIFEST_PATH, ImageManifest, parse_manifest
from podbake.images.image import Image, Layer

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CHUNK = 1 << 20
MAX_LAYER_BYTES = 64 << 30
MAX_ENTRIES = 500_000
MAX_PATH_BYTES = 4096
# What is read into memory at once: a tar header, a manifest, a lock.
MAX_DOCUMENT_BYTES = 32 << 20
# A layer may unpack to this many times its size, once past the allowance. Deflate ends at 1032.
MAX_RATIO, RATIO_ALLOWANCE = 200, 256 << 20

# No tar holds a "folded" entry: it stands for a folder with all that is in it.
Kind = Literal["file", "folder", "symlink", "hardlink", "special", "folded"]
KINDS: dict[bytes, Kind] = {
    tarfile.REGTYPE: "file",
    tarfile.AREGTYPE: "file",
    tarfile.CONTTYPE: "file",
    tarfile.DIRTYPE: "folder",
    tarfile.SYMTYPE: "symlink",
    tarfile.LNKTYPE: "hardlink",
    tarfile.CHRTYPE: "special",
    tarfile.BLKTYPE: "special",
    tarfile.FIFOTYPE: "special",
}


class Entry(NamedTuple):
    path: str  # absolute in the image, normalised
    kind: Kind
    mode: int
    size: int = 0
    mtime: int = 0
    link: str = ""  # a symlink's text, or a hard link's absolute target
    owner: tuple[int, int] = (0, 0)  # user and group ids


def entries_of(rows: Iterable[list[Any]]) -> list[Entry]:
    """Entries that have been through JSON."""
    return [Entry._make((*row[:6], tuple(row[6]))) for row in rows]


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class LayerError(InputError):
    """A layer is damaged or unsafe."""


def refusal(digest: str, cause: str) -> LayerError:
    return LayerError(
        f"layer {digest} is refused: {cause}",
        "Build or fetch the image again, from a sound source.",
    )


class _Hashed(io.RawIOBase):
    """Counts and hashes what passes, up to a limit."""

    def __init__(self, source: IO[bytes], limit: int, excess: str) -> None:
        self.source, self.limit, self.excess = source, limit, excess
        self.hash, self.count = hashlib.sha256(), 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self.source.read(len(buffer))
        self.count += len(data)
        if self.count > self.limit:
            raise ValueError(self.excess)
        self.hash.update(data)
        buffer[: len(data)] = data
        return len(data)

    def expect(self, digest: str, what: str) -> None:
        if (actual := f"sha256:{self.hash.hexdigest()}") != digest:
            raise ValueError(f"{what} is {actual}, not {digest}")


class _Forward:
    """Enough of a file for tarfile, which seeks only forwards when it is read in order."""

    def __init__(self, source: _Hashed) -> None:
        self.source, self.position, self.last = io.BufferedReader(source, CHUNK), 0, b""

    def read(self, size: int) -> bytes:
        if not 0 <= size <= MAX_DOCUMENT_BYTES:
            raise ValueError(f"a header of {size} bytes is past the limit of {MAX_DOCUMENT_BYTES}")
        self.last = self.source.read(size)
        self.position += len(self.last)
        return self.last

    def tell(self) -> int:
        return self.position

    def seek(self, position: int) -> None:
        if position < self.position:
            raise ValueError("an entry has a negative size")
        while self.position < position and self.read(min(position - self.position, CHUNK)):
            pass


class _Content:
    """One file's bytes, readable until the next entry is asked for."""

    def __init__(self, source: _Forward, size: int, digest: str) -> None:
        self.source, self.left, self.digest = source, size, digest

    def read(self, size: int, /) -> bytes:
        wanted = min(size, self.left)
        try:
            data = self.source.read(wanted)
        except _DAMAGE as error:
            raise refusal(self.digest, str(error)) from error
        if len(data) < wanted:
            raise refusal(self.digest, "it ends inside a file")
        self.left -= wanted
        return data


_ISAL_ERROR = cast(type[Exception], isal_zlib.error)
_DAMAGE = (ValueError, EOFError, tarfile.TarError, gzip.BadGzipFile, _ISAL_ERROR, zstd.ZstdError)


def _inside(name: str) -> str:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts or "\0" in name:
        raise ValueError(f"the path {name!r} leads outside its root")
    if len(name) > MAX_PATH_BYTES:
        raise ValueError(f"the path {name[:80]!r}... is past the limit of {MAX_PATH_BYTES} bytes")
    return "/" + "/".join(parts)


def _entry(member: tarfile.TarInfo, limit: int) -> Entry:
    kind = KINDS.get(member.type)
    if kind is None or member.issparse():
        raise ValueError(f"{member.name!r} is a sparse file, or of an unknown type")
    size = member.size if kind == "file" else 0
    if not 0 <= size <= limit:
        raise ValueError(f"{member.name!r} has {size} bytes, past the limit of {limit}")
    link = _inside(member.linkname) if kind == "hardlink" else member.linkname
    if len(link) > MAX_PATH_BYTES or "\0" in link or (kind == "symlink" and not link):
        raise ValueError(f"the link {member.name!r} has no valid target")
    mtime = int(min(max(member.mtime, 0), 1 << 32))
    owner = (member.uid, member.gid)
    return Entry(_inside(member.name), kind, member.mode & 0o7777, size, mtime, link, owner)


def _members(layer: Layer, blob: IO[bytes]) -> Iterator[tuple[Entry, Readable]]:
    stored = _Hashed(blob, layer.size, f"it is larger than its stated {layer.size} bytes")
    buffered = io.BufferedReader(stored, CHUNK)
    magic = buffered.peek(4)[:4]
    inflated = cast(Any, igzip).open(buffered) if magic[:2] == b"\x1f\x8b" else buffered
    if magic == b"\x28\xb5\x2f\xfd" or magic[1:] == b"\x2a\x4d\x18":  # a frame, or one to skip
        inflated = zstd.open(buffered)
    limit = min(MAX_LAYER_BYTES, RATIO_ALLOWANCE + MAX_RATIO * layer.size)
    plain = _Hashed(cast(IO[bytes], inflated), limit, f"it unpacks past its limit of {limit} bytes")
    stream = _Forward(plain)
    with tarfile.TarFile(fileobj=cast(IO[bytes], stream), encoding="utf-8") as archive:
        for number, member in enumerate(iter(archive.next, None)):
            if number >= MAX_ENTRIES:
                raise ValueError(f"it holds more than the limit of {MAX_ENTRIES} entries")
            cast(Any, archive).members.clear()
            entry = _entry(member, limit)
            yield entry, _Content(stream, entry.size, layer.digest)
    # tarfile takes a bad header for the end. Nothing may hide behind one.
    rest = stream.last
    while rest:
        if rest.strip(b"\0"):
            raise ValueError("it has a damaged header, or data after its end")
        rest = stream.read(CHUNK)
    stored.expect(layer.digest, "its digest")
    plain.expect(layer.diff_id, "its unpacked digest")
    if stored.count != layer.size:
        raise ValueError(f"it has {stored.count} bytes, not its stated {layer.size}")


def read_layer(layer: Layer) -> Iterator[tuple[Entry, Readable]]:
    """Each entry with its content. The digests are verified at the end: trust nothing sooner."""
    with layer.open() as blob:
        try:
            yield from _members(layer, blob)
        except _DAMAGE as error:
            raise refusal(layer.digest, str(error)) from error


def verify_blob(layer: Layer) -> None:
    """Refuse a layer whose stored bytes are not its digest, without unpacking it."""
    with layer.open() as blob:
        stored = _Hashed(blob, layer.size, f"it is larger than its stated {layer.size} bytes")
        try:
            while stored.read(CHUNK):
                pass
            stored.expect(layer.digest, "its digest")
        except ValueError as error:
            raise refusal(layer.digest, str(error)) from error


def read_files(layer: Layer, paths: Collection[str]) -> dict[str, bytes]:
    """Those of these small regular files that the layer holds."""
    found = {}
    for entry, content in read_layer(layer):
        if entry.path in paths and entry.kind == "file":
            if entry.size > MAX_DOCUMENT_BYTES:
                raise refusal(layer.digest, f"{entry.path} is past {MAX_DOCUMENT_BYTES} bytes")
            found[entry.path] = content.read(entry.size)
    return found


def base_layers(image: Image, manifest: ImageManifest) -> list[Layer]:
    """Those of the system. Where the manifest has no diff ids, they are the lowest."""
    if not (diff_ids := manifest.base.diff_ids):
        return list(image.layers[: len(manifest.base.layers)])
    return [layer for layer in image.layers if layer.diff_id in diff_ids]


def _find_manifest(image: Image, cache: Cache | None) -> tuple[int, str]:
    """With a cache, a layer that was read and verified before is not opened again."""
    # The label lasts through a Dockerfile. No other image is searched, which may mean a download.
    depth = len(image.layers) if "podbake.version" in image.settings.labels else 1
    for position, layer in list(enumerate(image.layers))[::-1][:depth]:
        key = key_of([(layer.digest, layer.diff_id)])
        if (text := cache.recall("image-manifests", key) if cache else None) is None:
            content = read_files(layer, {MANIFEST_PATH}).get(MANIFEST_PATH, b"")
            text = content.decode(errors="replace")
            if cache:
                cache.remember("image-manifests", key, text)
        if text:
            return position, text
    raise InputError(
        f"{image.origin}: it has no {MANIFEST_PATH}",
        "Name an image that `podbake build` made, or one that was built on top of that.",
    )


def manifest_position(image: Image, cache: Cache | None = None) -> int:
    """Which layer holds the manifest: the top one, unless a Dockerfile has added more."""
    return _find_manifest(image, cache)[0]


def manifest_layer(image: Image, cache: Cache | None = None) -> Layer:
    """It holds the locks of unbaked venvs too."""
    return image.layers[manifest_position(image, cache)]


def read_manifest(image: Image, cache: Cache | None = None) -> ImageManifest:
    """What a baked image says that it holds. No layer below the manifest's is read."""
    return parse_manifest(_find_manifest(image, cache)[1], f"{image.origin}: {MANIFEST_PATH}")
