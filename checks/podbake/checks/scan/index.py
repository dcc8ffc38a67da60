"""A layer's index: everything that rules need of it, made in one pass and cached."""

import base64
import hashlib
import io
import re
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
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
from podbake.images.contents import CHUNK, MAX_DOCUMENT_BYTES, Entry, Readable, read_layer
from podbake.images.image import Layer
from podbake.images.layerpool import each_layer

_KEPT_WHOLE = re.compile(
    r".*\.dist-info/RECORD|.*/site-packages/torch\w*/version\.py|/etc/ld\.so\.conf(\.d/.*)?"
    r"|/etc/(passwd|group)"
)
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
        [Entry._make([*entry[:-1], tuple(entry[-1])]) for entry in stored["entries"]],
        stored["hashes"],
        numbered("texts"),
        {number: Elf._make(elf) for number, elf in numbered("elves").items()},
        numbered("weights"),
        numbered("secrets"),
        stored["loaders"],
        numbered("first_lines"),
    )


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
    digest, search = hashlib.sha256(), SecretSearch(entry.path, head)
    keep = entry.size <= MAX_DOCUMENT_BYTES and _KEPT_WHOLE.fullmatch(entry.path)
    with ExitStack() as stack:
        whole: IO[bytes] = io.BytesIO(head)
        spool = None
        if isinstance(content, io.BufferedIOBase):
            whole = cast(IO[bytes], content)
        elif entry.size > CHUNK and (keep or head.startswith(ELF_MAGIC) or needs_seeking(head)):
            whole = spool = stack.enter_context(tempfile.TemporaryFile(dir=scratch))
        chunk = head
        while chunk:
            digest.update(chunk)
            search.feed(chunk)
            if spool:
                spool.write(chunk)
            chunk = content.read(CHUNK)
        whole.seek(0)
        if keep:
            index.texts[number] = whole.read().decode(errors="surrogateescape")
        elif head.startswith(ELF_MAGIC):
            if elf := read_elf(whole):
                index.elves[number] = elf
            else:
                index.first_lines[number] = ELF_MAGIC.decode()
        elif kind := weights_format(entry, head, whole):
            index.weights[number] = kind
    index.hashes.append(base64.urlsafe_b64encode(digest.digest()).rstrip(b"=").decode())
    if head.startswith(b"#!"):
        index.first_lines[number] = head[:_FIRST_LINE].partition(b"\n")[0].decode(errors="replace")
    if search.found:
        index.secrets[number] = search.found
    if entry.path.endswith(".dist-info/METADATA"):
        index.texts[number] = head[:_METADATA_HEAD].decode(errors="replace")
    elif entry.path.endswith(".py") and any(call in head for call in _LOADER_CALLS):
        index.loaders.append(number)
