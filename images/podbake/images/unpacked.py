"""Layers unpacked in the cache, each once, and kept only while nothing has touched them.

A layer that is read has its files stored under their numbers, so no name in it reaches the host's
file system. One that can be mounted also has them under their names, in `tree`. A layer of wheels
that podbake has just written has only those.
"""

import errno
import io
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from podbake.core.cache import Cache, key_of
from podbake.core.errors import PodbakeError
from podbake.images.contents import CHUNK, Entry, Readable, entries_of, read_layer
from podbake.images.image import Layer

_FORMAT = 2
Visitor = Callable[[Entry, Readable | None], None]
# A path, and its mode, size and time. A write or a chmod changes one of them; a link does not.
_Stamp = tuple[str, int, int, int]


def store_key(layer: Layer) -> str:
    return key_of(_FORMAT, layer.digest, layer.diff_id)


def cache_folder(cache: Cache, name: str) -> Path:
    (folder := cache.root / "rootfs" / name).mkdir(parents=True, exist_ok=True)
    return folder


def store_of(layer: Layer, cache: Cache) -> Path:
    return cache_folder(cache, "layers") / store_key(layer)


def stored_mode(entry: Entry) -> int:
    # Set-id bits would hand out the rights of whoever owns the cache.
    return entry.mode & 0o1777 | 0o700 if entry.kind == "folder" else entry.mode & 0o777 | 0o400


def _write(path: str, entry: Entry, chunks: Iterable[bytes], visit: Visitor | None) -> None:
    small = b"".join(chunks) if entry.size <= CHUNK else None
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        for chunk in chunks if small is None else [small]:
            while chunk:
                chunk = chunk[os.write(descriptor, chunk) :]
        os.chmod(descriptor, stored_mode(entry))
        os.utime(descriptor, (entry.mtime, entry.mtime))
        if visit and small is not None:
            visit(entry, io.BytesIO(small))
        elif visit:
            with open(descriptor, "rb", closefd=False) as stream:
                stream.seek(0)
                visit(entry, stream)
    finally:
        os.close(descriptor)


def _place(top: str, entry: Entry) -> None:
    """A folder or a hard link of a layer that is self-contained."""
    if entry.kind == "hardlink":
        link(top + entry.link, top + entry.path)
    else:
        os.mkdir(top + entry.path)
        os.chmod(top + entry.path, stored_mode(entry))


def _keep(
    fresh: Path, layer: Layer, cache: Cache, entries: list[Entry], stamp: str, named: bool
) -> None:
    """A sound copy that is there already stays, as it may be in use."""
    key = store_key(layer)
    with cache.lock("unpacking", shared=True), cache.lock(f"unpack-{key}"):
        if not is_unpacked(layer, cache):
            replace_folder(fresh, store_of(layer, cache), fresh.parent)
            cache.remember("unpacked", key, entries)
            cache.remember("tree-stamps" if named else "file-stamps", key, stamp)


class LayingOut:
    """A layer of wheels on its way into the cache, ready to be mounted."""

    def __init__(self, scratch: Path) -> None:
        self._store, self._top = scratch / "unpacked", f"{scratch}/unpacked/tree"
        os.makedirs(self._top)
        os.chmod(self._top, 0o755)
        self._entries: list[Entry] = []
        self._stamps: dict[str, _Stamp] = {"": ("", stat.S_IFDIR | 0o755, 0, 0)}

    def add(self, entry: Entry, chunks: Iterable[bytes], visit: Visitor) -> None:
        self._entries.append(entry)
        path, mode = entry.path, stored_mode(entry)
        if entry.kind == "file":
            _write(self._top + path, entry, chunks, visit)
            self._stamps[path] = (path, stat.S_IFREG | mode, entry.size, entry.mtime * 10**9)
            return
        _place(self._top, entry)
        like = self._stamps[entry.link][1:] if entry.link else (stat.S_IFDIR | mode, 0, 0)
        self._stamps[path] = (path, *like)
        visit(entry, None)

    def keep(self, layer: Layer, cache: Cache) -> None:
        _keep(self._store, layer, cache, self._entries, _digest(self._stamps.values()), named=True)


def unpack(layer: Layer, cache: Cache, visit: Visitor | None = None) -> None:
    """Store a layer's files, once even if two builds ask at the same time."""
    with cache.lock(f"read-{store_key(layer)}"), cache.scratch() as scratch:
        if not visit and is_unpacked(layer, cache):
            return
        (files := scratch / "unpacked" / "files").mkdir(parents=True)
        entries = []
        for number, (entry, content) in enumerate(read_layer(layer)):
            entries.append(entry)
            if entry.kind == "file":
                _write(f"{files}/{number}", entry, iter(partial(content.read, CHUNK), b""), visit)
            elif visit:
                visit(entry, None)
        _keep(files.parent, layer, cache, entries, stamp_of(files), named=False)


def unpacked_entries(layer: Layer, cache: Cache) -> list[Entry] | None:
    rows = cache.recall("unpacked", store_key(layer))
    return None if rows is None else entries_of(rows)


def required_entries(layer: Layer, cache: Cache) -> list[Entry]:
    """Of a layer that has been unpacked. Without its list, it must not pass for an empty one."""
    if (entries := unpacked_entries(layer, cache)) is None:
        raise PodbakeError(
            f"the cache at {cache.root} lost the list of files of layer {layer.digest}",
            "Run it again, and let nothing else delete from the cache meanwhile.",
        )
    return entries


def is_unpacked(layer: Layer, cache: Cache) -> bool:
    store = store_of(layer, cache)
    if cache.recall("unpacked", store.name) is None:
        return False
    if (store / "files").exists():
        return _bears(store / "files", cache.recall("file-stamps", store.name))
    return is_mountable(store, cache)


def is_mountable(store: Path, cache: Cache) -> bool:
    return _bears(store / "tree", cache.recall("tree-stamps", store.name))


def file_finder(store: Path, entries: Sequence[Entry]) -> Callable[[int], str]:
    """Gives the path of an unpacked layer's file, from its number."""
    if (store / "files").exists():
        return lambda number: f"{store}/files/{number}"
    return lambda number: f"{store}/tree{entries[number].path}"


def lay_out(layer: Layer, cache: Cache) -> None:
    """Give the files of a self-contained layer their names, in a folder beside them."""
    store = store_of(layer, cache)
    with cache.lock(f"merge-{store.name}"), cache.scratch() as scratch:
        if is_mountable(store, cache):
            return
        os.mkdir(top := f"{scratch}/tree")
        for number, entry in enumerate(required_entries(layer, cache)):
            if entry.kind == "file":
                link(f"{store}/files/{number}", top + entry.path)
            else:
                _place(top, entry)
        replace_folder(Path(top), store / "tree", scratch)
        cache.remember("tree-stamps", store.name, stamp_of(store / "tree"))


def _stamps(top: str) -> Iterator[_Stamp]:
    yield "", os.lstat(top).st_mode, 0, 0
    pending = [""]
    while pending:
        descriptor = os.open(top + (folder := pending.pop()), os.O_RDONLY)
        try:
            for name in os.listdir(descriptor):
                status, path = os.lstat(name, dir_fd=descriptor), f"{folder}/{name}"
                if stat.S_ISDIR(status.st_mode):
                    pending.append(path)
                    yield path, status.st_mode, 0, 0
                else:
                    yield path, status.st_mode, status.st_size, status.st_mtime_ns
        finally:
            os.close(descriptor)


def _digest(stamps: Iterable[_Stamp]) -> str:
    return key_of(sorted(stamps))


def stamp_of(folder: Path) -> str:
    """Changes if anything in it is written, added, removed or given another mode."""
    return _digest(_stamps(str(folder)))


def _bears(folder: Path, stamp: str | None) -> bool:
    try:
        return stamp is not None and stamp == stamp_of(folder)
    except OSError:
        return False


def replace_folder(fresh: Path, target: Path, scratch: Path) -> None:
    with suppress(FileNotFoundError):
        target.rename(scratch / "old")
    fresh.chmod(0o700)  # an image has world-writable folders
    fresh.rename(target)


def link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.EMLINK, errno.EOPNOTSUPP):
            raise
        shutil.copy2(source, target)
