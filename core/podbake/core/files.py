"""Reading text as people save it, writing files whole or not at all, hashing and locking."""

import codecs
import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, BinaryIO

import tomli

from podbake.core.errors import InputError, PodbakeError
from podbake.core.text import format_size

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)


def read_text(path: Path) -> str:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}", "Check the path.") from error
    return decode_text(content, str(path))


def decode_text(content: bytes, origin: str) -> str:
    """Text with Unix line ends: UTF-8, or what its byte order mark says."""
    encoding = next((name for marks, name in _MARKS if content.startswith(marks)), "utf-8-sig")
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{origin}:{line}: not UTF-8 text", "Save the file as UTF-8.") from error
    if "\0" in text:
        raise InputError(
            f"{origin}: not UTF-8 text (it holds NUL bytes)", "Save the file as UTF-8."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomli.loads(read_text(path))
    except tomli.TOMLDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: {error.msg}", "Fix the TOML syntax.") from error


@contextmanager
def atomic_file(path: Path, *, mode: int = 0o666, durable: bool = False) -> Iterator[BinaryIO]:
    """A file that appears at `path` only once the block has finished without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with open(os.open(partial, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode), "w+b") as stream:
            yield stream
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomic(
    path: Path, content: bytes | str, *, mode: int = 0o666, durable: bool = False
) -> None:
    with atomic_file(path, mode=mode, durable=durable) as stream:
        stream.write(content.encode() if isinstance(content, str) else content)


def require_room(folder: Path, size: float, purpose: str) -> None:
    """Refuse work that would fill the disk, before it starts."""
    existing = next(each for each in (folder, *folder.parents) if each.exists())
    if size > (free := shutil.disk_usage(existing).free):
        raise PodbakeError(
            f"{purpose} takes about {format_size(round(size))}, "
            f"and the disk of {folder} has {format_size(free)} free",
            "Free some with `podbake cache prune`, or set PODBAKE_CACHE to a larger disk.",
        )


def sha256_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def chunks_of(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(1 << 20), b"")


def write_hashed(
    chunks: Iterable[bytes], output: IO[bytes], advance: Callable[[int], None] | None = None
) -> str:
    """Write the chunks, telling `advance` each one's size. Gives their sha256."""
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
        output.write(chunk)
        if advance:
            advance(len(chunk))
    return digest.hexdigest()


def copy_hashed(source: Path, target: Path) -> str:
    with source.open("rb") as reader, target.open("wb") as writer:
        return write_hashed(chunks_of(reader), writer)


@contextmanager
def file_lock(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[bool]:
    """Lock a folder, or a file that is made if need be. Yields False if it would have to wait."""
    # NFS grants an exclusive lock only on a file that is open for writing.
    reading = path.is_dir() or (shared and path.exists())
    descriptor = os.open(path, os.O_RDONLY if reading else os.O_RDWR | os.O_CREAT, 0o666)
    try:
        try:
            kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
            fcntl.flock(descriptor, kind | (0 if wait else fcntl.LOCK_NB))
            held = True
        except BlockingIOError:
            held = False
        yield held
    finally:
        os.close(descriptor)
