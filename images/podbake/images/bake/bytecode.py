"""Bytecode, compiled by the base's own interpreter and cached for each set of sources."""

import hashlib
import struct
import subprocess
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from podbake.core.cache import Cache, key_of
from podbake.core.errors import PodbakeError
from podbake.core.files import sha256_of
from podbake.images.base import Interpreter

# Compiling takes a hundred times a file's size in memory, and files this large are data.
MAX_SOURCE_BYTES = 2 << 20
_BATCH_BYTES = 8 << 20
_FRAME = struct.Struct("<II")
# Runs in a fresh process for each batch: what a process has already seen changes marshal's
# output. Flags 3 mean a checked hash, so that a file edited in a container takes effect.
_COMPILER = """
import _imp, gc, marshal, sys
from _frozen_importlib_external import MAGIC_NUMBER as magic
gc.disable()
read, write = sys.stdin.buffer.read, sys.stdout.buffer.write
key, start = int.from_bytes(magic, "little"), magic + (3).to_bytes(4, "little")
while header := read(8):
    name = read(int.from_bytes(header[:4], "little"))
    source = read(int.from_bytes(header[4:], "little"))
    try:
        code = compile(source, name.decode(), "exec", dont_inherit=True)
        compiled = start + _imp.source_hash(key, source) + marshal.dumps(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError, OverflowError):
        continue
    write(header[:4] + len(compiled).to_bytes(4, "little") + name + compiled)
"""
Sources = Iterable[tuple[str, bytes]]


def deserves_bytecode(path: str, size: int) -> bool:
    """Packages' own test suites are a third of all source, and no image imports them."""
    return path.endswith(".py") and size <= MAX_SOURCE_BYTES and "/tests/" not in path


def cache_path(source_path: str, python: str) -> str:
    folder, slash, name = source_path.rpartition("/")
    return f"{folder}{slash}__pycache__/{name[:-3]}.cpython-{python.replace('.', '')}.pyc"


def _batches(sources: Sources) -> Iterator[bytearray]:
    batch = bytearray()
    for name, content in sources:
        encoded = name.encode()
        batch += _FRAME.pack(len(encoded), len(content)) + encoded + content
        if len(batch) >= _BATCH_BYTES:
            yield batch
            batch = bytearray()
    if batch:
        yield batch


def _compile(sources: Sources, interpreter: Interpreter, cache: Cache) -> str:
    with cache.scratch() as scratch:
        compiled, pending = scratch / "compiled", scratch / "sources"
        compiled.touch()
        for batch in _batches(sources):
            pending.write_bytes(batch)
            with pending.open("rb") as stdin, compiled.open("ab") as stdout:
                done = interpreter.run(_COMPILER, stdin=stdin, stdout=stdout)
            if done.returncode:
                raise _failure(done)
        digest = f"sha256:{sha256_of(compiled)}"
        cache.adopt_blob(compiled, digest)
    return digest


def _failure(done: "subprocess.CompletedProcess[bytes]") -> PodbakeError:
    last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return PodbakeError(
        f"the base's Python failed to compile bytecode: {last_line or f'status {done.returncode}'}",
        "Check free disk space and memory, then build again.",
    )


def _frames(stream: BinaryIO) -> Iterator[tuple[str, bytes]]:
    while header := stream.read(_FRAME.size):
        name_size, size = _FRAME.unpack(header)
        yield stream.read(name_size).decode(), stream.read(size)


@contextmanager
def bytecode(
    sources_id: str, sources: Callable[[], Sources], interpreter: Interpreter, cache: Cache
) -> Iterator[Callable[[str], bytes | None]]:
    """A function to ask, in the sources' order, for the .pyc of each; None if it has none.

    Written right after its source, a .pyc shares its names and docstrings with it in gzip.
    """
    rules = hashlib.sha256(_COMPILER.encode()).hexdigest(), MAX_SOURCE_BYTES, _BATCH_BYTES
    key = key_of(sources_id, interpreter.identity, rules)
    record = cache.recall_or_build(
        "bytecode", key, lambda: {"digest": _compile(sources(), interpreter, cache)}
    )
    with cache.blob_path(record["digest"]).open("rb") as stream:
        frames = _frames(stream)
        upcoming = next(frames, None)

        def take(name: str) -> bytes | None:
            nonlocal upcoming
            if not upcoming or upcoming[0] != name:
                return None
            compiled, upcoming = upcoming[1], next(frames, None)
            return compiled

        yield take
