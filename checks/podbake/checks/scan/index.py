"""A layer's index: everything that rules need of it, made in one pass and cached."""

import base64
import hashlib
import io
import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

from podbake.checks.scan import rules_digest
from podbake.checks.scan.elf import ELF_MAGIC, Elf, read_elf
from podbake.checks.scan.secrets import SecretSearch
from podbake.checks.scan.weights import needs_seeking, weights_format
from podbake.core.cache import Cache, key_of
from podbake.core.progress import Progress
from podbake.images import rootfs
from podbake.images.contents import (
    CHUNK,
    MAX_DOCUMENT_BYTES,
    Entry,
    Readable,
    entries_of,
    read_layer,
)
from podbake.images.image import Layer
from podbake.images.layerpool import each_layer

_SYSTEM_FILES = re.compile(r"/etc/(ld\.so\.conf(\.d/.*)?|passwd|group)")
_TORCH_VERSION = re.compile(r"/site-packages/torch\w*/version\.py$")
_METADATA_HEAD = 4096
_FIRST_LINE = 256  # what Linux reads of a script
_LOADER_CALLS = (b"CDLL(", b"LoadLibrary(", b"load_library(")


@dataclass
class LayerIndex:
    """The dictionaries are keyed by an entry's number."""

    digest: str
    entries: list[Entry] = field(default_factory=list)
    hashes: list[str] = field(default_factory=list)
    texts: dict[int, str] = field(default_factory=dict)
    elves: dict[int, Elf] = field(default_factory=dict)
    weights: dict[int, str] = field(default_factory=dict)
    secrets: dict[int, str] = field(default_factory=dict)
    loaders: list[int] = field(default_factory=list)  # Python files that open shared libraries
    first_lines: dict[int, str] = field(default_factory=dict)  # of scripts; ELF's magic if foreign


def layer_indexes(
    layers: Sequence[Layer], cache: Cache, progress: Progress, unpack: bool
) -> list[LayerIndex]:
    """With `unpack`, the same pass also stores the files that probes will run on."""
    known = {layer: _recall(layer, cache) for layer in layers}
    missing = [layer for layer, index in known.items() if index is None]
    each_layer(partial(_index, unpack=unpack), missing, cache, progress, "Reading layers")
    return [cast(LayerIndex, known[layer] or _recall(layer, cache)) for layer in layers]


def _key(layer: Layer) -> str:
    return key_of(layer.digest, layer.diff_id, layer.size, rules_digest("scan"))


def _recall(layer: Layer, cache: Cache) -> LayerIndex | None:
    stored = cache.recall("layer-index", _key(layer))
    if stored is None:
        return None

    def numbered(name: str) -> dict[int, Any]:
        return {int(number): value for number, value in stored[name].items()}

    return LayerIndex(
        layer.digest,
        entries_of(stored["entries"]),
        stored["hashes"],
        numbered("texts"),
        {number: Elf._make(elf) for number, elf in numbered("elves").items()},
        numbered("weights"),
        numbered("secrets"),
        stored["loaders"],
        numbered("first_lines"),
    )


class Indexing:
    """Indexes and unpacks a layer while it is written."""

    def __init__(self, scratch: Path) -> None:
        self._index = LayerIndex("")
        self._files = rootfs.Unpacking(scratch, partial(_add, self._index, scratch))

    def add(self, entry: Entry, chunks: Iterable[bytes]) -> None:
        self._files.add(entry, chunks)

    def keep(self, layer: Layer, cache: Cache) -> None:
        self._files.keep(layer, cache)
        cache.remember("layer-index", _key(layer), vars(self._index))


def _index(layer: Layer, cache: Cache, unpack: bool) -> None:
    index = LayerIndex(layer.digest)
    with cache.scratch() as scratch:
        visit = partial(_add, index, scratch)
        if unpack and not rootfs.is_unpacked(layer, cache):
            rootfs.unpack(layer, cache, visit)
        else:
            for entry, content in read_layer(layer):
                visit(entry, content)
    cache.remember("layer-index", _key(layer), vars(index))


def _add(index: LayerIndex, scratch: Path, entry: Entry, content: Readable | None) -> None:
    number = len(index.entries)
    index.entries.append(entry)
    if entry.kind != "file" or content is None:
        index.hashes.append("")
        return
    head = content.read(CHUNK)
    digest, search = hashlib.sha256(head), SecretSearch(entry.path, head)
    search.feed(head)
    if entry.size <= CHUNK:
        _recognise(index, number, head, io.BytesIO(head))
    else:
        seeks = _is_kept(entry) or head.startswith(ELF_MAGIC) or needs_seeking(head)
        spools = seeks and not isinstance(content, io.BufferedIOBase)
        with tempfile.TemporaryFile(dir=scratch) if spools else io.BytesIO() as spool:
            spool.write(head)
            while chunk := content.read(CHUNK):
                digest.update(chunk)
                search.feed(chunk)
                if spools:
                    spool.write(chunk)
            whole = cast(IO[bytes], content if seeks and not spools else spool)
            whole.seek(0)
            _recognise(index, number, head, whole)
    index.hashes.append(base64.urlsafe_b64encode(digest.digest()).rstrip(b"=").decode())
    if search.found:
        index.secrets[number] = search.found


def _is_kept(entry: Entry) -> bool:
    return entry.size <= MAX_DOCUMENT_BYTES and bool(
        entry.path.endswith(".dist-info/RECORD")
        or _SYSTEM_FILES.fullmatch(entry.path)
        or (entry.path.endswith("/version.py") and _TORCH_VERSION.search(entry.path))
    )


def _recognise(index: LayerIndex, number: int, head: bytes, whole: IO[bytes]) -> None:
    entry = index.entries[number]
    if _is_kept(entry):
        index.texts[number] = whole.read().decode(errors="surrogateescape")
    elif head.startswith(ELF_MAGIC):
        if elf := read_elf(whole):
            index.elves[number] = elf
        else:
            index.first_lines[number] = ELF_MAGIC.decode()
    elif kind := weights_format(entry, head, whole):
        index.weights[number] = kind
    if head.startswith(b"#!"):
        index.first_lines[number] = head[:_FIRST_LINE].partition(b"\n")[0].decode(errors="replace")
    if entry.path.endswith(".dist-info/METADATA"):
        index.texts[number] = head[:_METADATA_HEAD].decode(errors="replace")
    elif entry.path.endswith(".py") and any(call in head for call in _LOADER_CALLS):
        index.loaders.append(number)
