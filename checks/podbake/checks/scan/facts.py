"""What rules need to know of a layer, gathered one file at a time."""

import base64
import hashlib
import io
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple, cast

from podbake.checks.scan.elf import ELF_MAGIC, Elf, read_elf
from podbake.checks.scan.secrets import SecretSearch
from podbake.checks.scan.weights import needs_seeking, weights_format
from podbake.images.contents import CHUNK, MAX_DOCUMENT_BYTES, Entry, Readable

_SYSTEM_FILES = re.compile(r"/etc/(ld\.so\.conf(\.d/.*)?|passwd|group)")
_TORCH_VERSION = re.compile(r"/site-packages/torch\w*/version\.py$")
_METADATA_HEAD = 4096
_FIRST_LINE = 256  # what Linux reads of a script
_LOADER_CALLS = (b"CDLL(", b"LoadLibrary(", b"load_library(")
_SPOOLED_IN_MEMORY = 32 << 20


class Fold(NamedTuple):
    """A folder held as one entry, which has the size and the hash of all that is in it."""

    record: int  # the number of the RECORD that lists its files
    files: int
    linked: int  # the bytes of those that are hard links, and so take no room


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
    folds: dict[int, Fold] = field(default_factory=dict)

    @property
    def stored_size(self) -> int:
        """What a pod stores: a hard-linked file once."""
        linked = sum(fold.linked for fold in self.folds.values())
        return sum(entry.size for entry in self.entries) - linked


def add_entry(
    index: LayerIndex,
    scratch: Path,
    entry: Entry,
    content: Readable | None,
    sha256: Callable[[], bytes] | None = None,
) -> None:
    """`sha256` is given if whoever hands over the content hashes it on the way."""
    number = len(index.entries)
    index.entries.append(entry)
    if entry.kind != "file" or content is None:
        index.hashes.append("")
        return
    head = content.read(CHUNK)
    digest = None if sha256 else hashlib.sha256(head)
    search = SecretSearch(entry.path, head)
    search.feed(head)
    if entry.size <= CHUNK:
        _recognise(index, number, head, io.BytesIO(head))
    else:
        on_disk = isinstance(content, io.BufferedIOBase)
        seeks = _is_kept(entry) or head.startswith(ELF_MAGIC) or needs_seeking(head)
        with tempfile.SpooledTemporaryFile(_SPOOLED_IN_MEMORY, dir=str(scratch)) as spool:
            spool.write(head)
            while (digest or not on_disk or not search.done) and (chunk := content.read(CHUNK)):
                search.feed(chunk)
                if digest:
                    digest.update(chunk)
                if seeks and not on_disk:
                    spool.write(chunk)
            _recognise(index, number, head, cast(IO[bytes], content if on_disk else spool))
    hashed = digest.digest() if digest else cast(Callable[[], bytes], sha256)()
    index.hashes.append(base64.urlsafe_b64encode(hashed).rstrip(b"=").decode())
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
    whole.seek(0)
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
