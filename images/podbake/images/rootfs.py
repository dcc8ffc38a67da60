"""Layers unpacked once, and put together by hard links into a folder to run in.

A layer's files are stored under their numbers, so no name in it ever reaches the host's file
system. Only what the merged `Tree` has shown to pass through no link is written out.
"""

import errno
import hashlib
import io
import json
import os
import shutil
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from podbake.core.cache import Cache, key_of
from podbake.core.progress import SILENT, Progress
from podbake.images.contents import CHUNK, Entry, Readable, entries_of, read_layer
from podbake.images.image import Layer
from podbake.images.layerpool import each_layer
from podbake.images.tree import Tree

_FORMAT = 1
_ROOT_FORMAT = 3
_OWNERS, _LOWER = "owners.json", "lower.json"
KEPT_ROOTS = 6
_held_until_exit = ExitStack()

Visitor = Callable[[Entry, Readable | None], None]


def rootfs(layers: Sequence[Layer], cache: Cache, progress: Progress = SILENT) -> Path:
    """These layers as a folder, to be read only. It stays for as long as this process does."""
    return _held_until_exit.enter_context(held_rootfs(layers, cache, progress))


@contextmanager
def held_rootfs(
    layers: Sequence[Layer],
    cache: Cache,
    progress: Progress = SILENT,
    tree: Tree | None = None,
    *,
    mounted: bool = False,
) -> Iterator[Path]:
    """These layers as a folder, which is not evicted before the block ends.

    A caller that has their `tree` already passes it: a second one would double its memory.
    A `mounted` root is for the sandbox alone: it lacks what its `lower_folders` hold.
    """
    keys = [_key(layer) for layer in layers]
    root = _folder(cache, "roots") / key_of(_ROOT_FORMAT, keys, *["mounted"] * mounted)
    with cache.lock(f"root-{root.name}", shared=True):
        with cache.lock("unpacking", shared=True), cache.lock(f"merge-{root.name}"):
            merged = not all(_is_untouched(each, cache) for each in _parts(root))
            if merged:
                cache.remember("root-layers", root.name, keys)
                _put_together(layers, tree, root, cache, progress, mounted)
            os.utime(root)
        if merged:
            _evict(cache)
        yield root / "tree"


def lower_folders(root: Path) -> list[Path]:
    """The layers that are to be mounted beneath a root, from the top down."""
    path = root.with_name(_LOWER)
    keys = json.loads(path.read_bytes()) if path.exists() else []
    return [root.parents[2] / "layers" / key / "tree" for key in keys]


def _parts(root: Path) -> Iterator[Path]:
    yield root  # first, as its stamp covers the list of the others
    yield from (folder.parent for folder in lower_folders(root / "tree"))


def real_owners(root: Path) -> list[tuple[str, int, int, int]]:
    """Each path whose user, group or mode a root cannot hold: it is all the cache's owner's."""
    path = root.with_name(_OWNERS)
    return [tuple(row) for row in json.loads(path.read_bytes())] if path.exists() else []


def _stored_mode(entry: Entry) -> int:
    # Set-id bits would hand out the rights of whoever owns the cache.
    return entry.mode & 0o1777 | 0o700 if entry.kind == "folder" else entry.mode & 0o777 | 0o400


class Unpacking:
    """A layer's files on their way into the cache. `visit` sees each entry, and its content."""

    def __init__(self, scratch: Path, visit: Visitor | None = None) -> None:
        self._scratch, self._visit = scratch, visit
        self._folder = str(scratch / "unpacked")
        os.mkdir(self._folder)
        self._entries: list[Entry] = []
        self._stamps: dict[int, list[int]] = {}

    def add(self, entry: Entry, chunks: Iterable[bytes]) -> None:
        number = len(self._entries)
        self._entries.append(entry)
        if entry.kind == "file":
            self._stamps[number] = self._store(f"{self._folder}/{number}", entry, chunks)
        elif self._visit:
            self._visit(entry, None)

    def _store(self, path: str, entry: Entry, chunks: Iterable[bytes]) -> list[int]:
        small = b"".join(chunks) if entry.size <= CHUNK else None
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            for chunk in chunks if small is None else [small]:
                while chunk:
                    chunk = chunk[os.write(descriptor, chunk) :]
            os.chmod(descriptor, _stored_mode(entry))
            os.utime(descriptor, (entry.mtime, entry.mtime))
            if self._visit and small is not None:
                self._visit(entry, io.BytesIO(small))
            elif self._visit:
                with open(descriptor, "rb", closefd=False) as stream:
                    stream.seek(0)
                    self._visit(entry, stream)
            return _stamp(os.fstat(descriptor))
        finally:
            os.close(descriptor)

    def keep(self, layer: Layer, cache: Cache) -> None:
        """A sound copy that is there already stays, as it may be in use."""
        key = _key(layer)
        with cache.lock("unpacking", shared=True), cache.lock(f"unpack-{key}"):
            if not is_unpacked(layer, cache):
                _replace(Path(self._folder), _folder(cache, "layers") / key, self._scratch)
                cache.remember("unpacked", key, {"entries": self._entries, "stamps": self._stamps})


def unpack(layer: Layer, cache: Cache, visit: Visitor | None = None) -> None:
    """Store a layer's files, once even if two builds ask at the same time."""
    with cache.lock(f"read-{_key(layer)}"), cache.scratch() as scratch:
        if visit or not is_unpacked(layer, cache):
            unpacking = Unpacking(scratch, visit)
            for entry, content in read_layer(layer):
                unpacking.add(entry, iter(partial(content.read, CHUNK), b""))
            unpacking.keep(layer, cache)


def _key(layer: Layer) -> str:
    return key_of(_FORMAT, layer.digest, layer.diff_id)


def _folder(cache: Cache, name: str) -> Path:
    (folder := cache.root / "rootfs" / name).mkdir(parents=True, exist_ok=True)
    return folder


def _stamp(status: os.stat_result) -> list[int]:
    """Changes with a write, a chmod, or a name added to a folder. Linking changes the ctime."""
    size = 0 if stat.S_ISDIR(status.st_mode) else status.st_size
    return [status.st_mode, size, status.st_mtime_ns]


def _stamp_of_all(part: Path) -> str:
    """Of a root, or of a layer that can be mounted."""
    lists = (part / name for name in (_OWNERS, _LOWER))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in lists if path.exists()))
    digest.update(repr(_stamp(os.lstat(part / "tree"))).encode())
    for _, folders, files, descriptor in os.fwalk(part / "tree"):
        folders.sort()
        names = sorted(folders + files)
        stamps = [_stamp(os.lstat(name, dir_fd=descriptor)) for name in names]
        digest.update(json.dumps([names, stamps]).encode())
    return digest.hexdigest()


def _is_untouched(part: Path, cache: Cache) -> bool:
    try:
        return bool(cache.recall("tree-stamps", part.name) == _stamp_of_all(part))
    except OSError:
        return False


def is_unpacked(layer: Layer, cache: Cache) -> bool:
    record, folder = cache.recall("unpacked", _key(layer)), _folder(cache, "layers") / _key(layer)
    if not (record and folder.is_dir()):
        return False
    try:
        stamps = record["stamps"].items()
        return all(_stamp(os.lstat(f"{folder}/{name}")) == stamp for name, stamp in stamps)
    except OSError:
        return False


def _replace(fresh: Path, target: Path, scratch: Path) -> None:
    with suppress(FileNotFoundError):
        target.rename(scratch / "old")
    fresh.chmod(0o700)  # an image has world-writable folders
    fresh.rename(target)


def tree_of(layers: Sequence[Layer], cache: Cache, progress: Progress = SILENT) -> Tree:
    """Each layer is unpacked for it once."""
    tree = Tree()
    with cache.lock("unpacking", shared=True):
        missing = [layer for layer in layers if not cache.recall("unpacked", _key(layer))]
        each_layer(unpack, missing, cache, progress, "Unpacking layers")
        for layer in layers:
            rows = cache.recall("unpacked", _key(layer))["entries"]
            tree.add_layer(layer.digest, entries_of(rows))
    return tree


def _put_together(
    layers: Sequence[Layer],
    tree: Tree | None,
    root: Path,
    cache: Cache,
    progress: Progress,
    mounted: bool,
) -> None:
    tree = tree or tree_of(layers, cache, progress)
    stores = [_folder(cache, "layers") / _key(layer) for layer in layers]
    lower = tree.stackable() if mounted else []
    ready = {position for position in lower if _is_untouched(stores[position], cache)}
    needed = (layer for position, layer in enumerate(layers) if position not in ready)
    missing = [layer for layer in needed if not is_unpacked(layer, cache)]
    each_layer(unpack, missing, cache, progress, "Unpacking layers")
    with ExitStack() as stack:
        for store in sorted(set(stores)):
            stack.enter_context(cache.lock(f"unpack-{store.name}", shared=True))
        for position in set(lower) - ready:
            _lay_out(tree.layers[position], stores[position], cache)
        scratch = stack.enter_context(cache.scratch())
        (fresh := scratch / "root").mkdir()
        _merge(tree, set(lower), stores, fresh / "tree")
        entries = (
            (path, node.entry) for path, node in tree.nodes.items() if node.entry.kind != "special"
        )
        unlike = [
            (path, *entry.owner, entry.mode)
            for path, entry in entries
            if any(entry.owner) or entry.mode != _stored_mode(entry)
        ]
        (fresh / _OWNERS).write_text(json.dumps(sorted(unlike)))
        keys = dict.fromkeys(stores[position].name for position in reversed(lower))
        (fresh / _LOWER).write_text(json.dumps(list(keys)))
        stamp = _stamp_of_all(fresh)
        _replace(fresh, root, scratch)
        cache.remember("tree-stamps", root.name, stamp)


def _lay_out(entries: Sequence[Entry], store: Path, cache: Cache) -> None:
    """Give the files of a stackable layer their names, in a folder beside them."""
    with cache.lock(f"merge-{store.name}"), cache.scratch() as scratch:
        if _is_untouched(store, cache):
            return
        os.mkdir(top := f"{scratch}/tree")
        for number, entry in enumerate(entries):
            if entry.kind == "folder":
                os.mkdir(top + entry.path)
                os.chmod(top + entry.path, _stored_mode(entry))
            else:
                source = top + entry.link if entry.kind == "hardlink" else f"{store}/{number}"
                _link(source, top + entry.path)
        _replace(Path(top), store / "tree", scratch)
        cache.remember("tree-stamps", store.name, _stamp_of_all(store))


def _merge(tree: Tree, lower: Collection[int], stores: Sequence[Path], top: Path) -> None:
    """Write out all that the lower layers do not hold."""
    wanted: set[str] = set()
    for path, node in tree.nodes.items():
        if node.layer not in lower and node.entry.kind != "special":
            while path and path not in wanted:
                wanted.add(path)
                path = path.rpartition("/")[0]
    paths = sorted(wanted | {"/"})
    for path in paths:
        entry, position, number = tree.nodes[path]
        if entry.kind == "folder":
            os.mkdir(f"{top}{path}")
        elif entry.kind == "symlink":
            os.symlink(entry.link, f"{top}{path}")
        else:
            _link(f"{stores[position]}/{number}", f"{top}{path}")
    for path in paths:
        entry = tree.nodes[path].entry
        if entry.kind == "folder":
            os.chmod(f"{top}{path}", _stored_mode(entry))
            os.utime(f"{top}{path}", (entry.mtime, entry.mtime))


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.EMLINK, errno.EOPNOTSUPP):
            raise
        shutil.copy2(source, target)


def _evict(cache: Cache) -> None:
    """Drop the roots used longest ago, then the unpacked layers that only they needed."""
    with cache.scratch() as scratch, cache.lock("unpacking", wait=False) as alone:
        if not alone:
            return
        roots = sorted(_folder(cache, "roots").iterdir(), key=lambda root: -root.stat().st_mtime)
        needed: set[str] = set()
        freed: set[str] = set()
        for age, root in enumerate(roots):
            with cache.lock(f"root-{root.name}", wait=False) as unused:
                dropped = unused and age >= KEPT_ROOTS
                (freed if dropped else needed).update(cache.recall("root-layers", root.name) or ())
                if dropped:
                    root.rename(scratch / root.name)
                    (cache.root / "records" / "tree-stamps" / root.name).unlink(missing_ok=True)
        for key in freed - needed:
            with suppress(FileNotFoundError):
                (_folder(cache, "layers") / key).rename(scratch / key)
            for kind in ("unpacked", "tree-stamps"):
                (cache.root / "records" / kind / key).unlink(missing_ok=True)
