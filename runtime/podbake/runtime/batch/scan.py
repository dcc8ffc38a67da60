"""Finding the documents under a folder, and naming their outputs."""

import hashlib
import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

_SUFFIXES = {".pdf", ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".jp2"}
_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*", b"II+\0", b"GIF8", b"\0\0\0\x0cjP")
_LONGEST_STEM = 200  # bytes, which leaves room for a shard's suffix


@dataclass(frozen=True)
class Found:
    name: bytes  # its path below the input
    size: int = 0
    mtime_ns: int = 0
    error: str | None = None
    is_document: bool = True


def find_files(source: Path, skip: Sequence[Path]) -> Iterator[Found]:
    """Every file but hidden ones, in an order that does not vary; links are followed."""
    if not source.is_dir():
        yield _look_at(source, PurePath(source.name), named=True)
    else:
        yield from _walk(source, PurePath(), frozenset(map(os.path.realpath, skip)))


def _walk(folder: Path, below: PurePath, barred: frozenset[str]) -> Iterator[Found]:
    real = os.path.realpath(folder)
    if real in barred:
        return
    try:
        names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except OSError as error:
        yield Found(os.fsencode(below), error=f"cannot list this folder: {error.strerror}")
        return
    folders = []
    for name in names:
        if os.path.isdir(folder / name):
            folders.append(name)
        else:
            yield _look_at(folder / name, below / name)
    for name in folders:
        yield from _walk(folder / name, below / name, barred | {real})


def _look_at(path: Path, below: PurePath, *, named: bool = False) -> Found:
    name = os.fsencode(below)
    try:
        status = path.stat()
        wanted = path.is_file() and (named or path.suffix.lower() in _SUFFIXES or _sniff(path))
    except OSError as error:
        return Found(name, error=f"cannot open it: {error.strerror}")
    return Found(name, status.st_size, status.st_mtime_ns, is_document=wanted)


def _sniff(path: Path) -> bool:
    with path.open("rb") as stream:
        head = stream.read(1024)
    return head.startswith(_SIGNATURES) or b"%PDF-" in head or head[8:15] == b"WEBPVP8"


def stem_choices(name: bytes) -> Iterator[str]:
    """The file's own stem, then stems that set it apart from others of that name."""
    stem = PurePath(name.decode(errors="replace")).stem or "input"
    stem = stem.encode()[:_LONGEST_STEM].decode(errors="ignore")
    yield stem
    digest = hashlib.sha256(name).hexdigest()
    yield f"{stem}__{digest[:8]}"
    yield f"{stem}__{digest[:20]}"


def fold(stem: str) -> str:
    """Stems that fold alike would be one file on some file systems."""
    return unicodedata.normalize("NFC", stem).casefold()


def printable(name: bytes) -> str:
    """A name that is safe on a terminal and in JSON."""
    text = name.decode(errors="backslashreplace")
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
