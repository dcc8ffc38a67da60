"""Layers unpacked once and merged by hard links into a folder to run in.

A layer's files are stored under their numbers, so no name in it ever reaches the host's file
system. Only the merged `Tree`, whose paths pass through no link, is written out.
"""

import errno
import hashlib
import json
import os
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from podbake.core.cache import Cache, key_of
from podbake.core.progress import SILENT, Progress
from podbake.images.contents import CHUNK, Entry, Readable, read_layer
from podbake.images.image import Layer
from podbake.images.layerpool import each_layer
from podbake.images.tree import Tree

_FORMAT = 1
_ROOT_FORMAT = 2
_OWNERS = "owners.json"
KEPT_ROOTS = 6
_held_until_exit = ExitStack()

Visitor = Callable[[Entry, Readable | None], None]


def rootfs(layers: Sequence[Layer], cache: Cache, progress: Progress = SILENT) -> Path:
    """These layers as a folder, to be read only. It stays for as long as this process does."""
    return _held_until_exit.enter_context(held_rootfs(layers, cache, progress))


@contextmanager
def held_rootfs(
    layers: Sequence[Layer], cache: Cache, progress: Progress = SILENT, tree: Tree | None = None
) -> Iterator[Path]:
    """These layers as a folder, which is not evicted before the block ends.

    A caller that has their `tree` already passes it: a second one would double its memory.
    """
    keys = [_key(layer) for layer in layers]
    root = _folder(cache, "roots") / key_of(_ROOT_FORMAT, keys)
    with cache.lock(f"root-{root.name}", shared=True):
        with cache.lock("unpacking", shared=True), cache.lock(f"merge-{root.name}"):
            merged = not _is_untouched(root, cache)
            if merged:
                missing = [layer for layer in layers if not is_unpacked(layer, cache)]
                each_layer(unpack, missing, cache, progress, "Unpacking layers")
                cache.remember("root-layers", root.name, keys)
                _merge(layers, tree, root, cache)
            os.utime(root)
        if merged:
            _evict(cache)
        yield root / "tree"


def real_owners(root: Path) -> list[tuple[str, int, int, int]]:
    """Each path whose user, group or mode a root cannot hold: it is all the cache's owner's."""
    path = root.with_name(_OWNERS)
    return [tuple(row) for row in json.loads(path.read_bytes())] if path.exists() else []


def _stored_mode(entry: Entry) -> int:
    # Set-id bits would hand out the rights of whoever owns the cache.
    return entry.mode & 0o1777 | 0o700 if entry.kind == "folder" else entry.mode & 0o777 | 0o400


def unpack(layer: Layer, cache: Cache, visit: Visitor | None = None) -> None:
    """Store a layer's files. `visit` sees each entry, and each stored file opened, on the way."""
    key = _key(layer)
    with cache.lock("unpacking", shared=True), cache.lock(f"unpack-{key}"):
        if not visit and is_unpacked(layer, cache):
            return
        with cache.scratch() as scratch:
            (folder := scratch / "layer").mkdir()
            entries, stamps = [], {}
            for number, (entry, content) in enumerate(read_layer(layer)):
                entries.append(entry)
                if entry.kind == "file":
                    stamps[number] = _store(f"{folder}/{number}", entry, content, visit)
                elif visit:
                    visit(entry, None)
            _replace(folder, _folder(cache, "layers") / key, scratch)
            cache.remember("unpacked", key, {"entries": entries, "stamps": stamps})


def _store(path: str, entry: Entry, content: Readable, visit: Visitor | None) -> list[int]:
    with open(path, "x+b") as stream:
        while chunk := content.read(CHUNK):
            stream.write(chunk)
        stream.flush()
        os.chmod(stream.fileno(), _stored_mode(entry))
        os.utime(stream.fileno(), (entry.mtime, entry.mtime))
        if visit:
            stream.seek(0)
            visit(entry, stream)
    return _stamp(path)


def _key(layer: Layer) -> str:
    return key_of(_FORMAT, layer.digest, layer.diff_id)


def _folder(cache: Cache, name: str) -> Path:
    (folder := cache.root / "rootfs" / name).mkdir(parents=True, exist_ok=True)
    return folder


def _stamp(path: str) -> list[int]:
    """Changes with a write, a chmod, or a name added to a folder. Linking changes the ctime."""
    status = os.lstat(path)
    size = 0 if stat.S_ISDIR(status.st_mode) else status.st_size
    return [status.st_mode, size, status.st_mtime_ns]


def _stamp_of_all(top: Path) -> str:
    digest, pending = hashlib.sha256(top.with_name(_OWNERS).read_bytes()), [""]
    while pending:
        path = pending.pop()
        stamp = _stamp(f"{top}{path}")
        digest.update(os.fsencode(f"{path}\0{stamp}"))
        if stat.S_ISDIR(stamp[0]):
            pending += [f"{path}/{name}" for name in sorted(os.listdir(f"{top}{path}"))]
    return digest.hexdigest()


def _is_untouched(root: Path, cache: Cache) -> bool:
    try:
        return bool(cache.recall("root-stamps", root.name) == _stamp_of_all(root / "tree"))
    except OSError:
        return False


def is_unpacked(layer: Layer, cache: Cache) -> bool:
    record, folder = cache.recall("unpacked", _key(layer)), _folder(cache, "layers") / _key(layer)
    if not (record and folder.is_dir()):
        return False
    try:
        return all(_stamp(f"{folder}/{name}") == stamp for name, stamp in record["stamps"].items())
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
            tree.add_layer(layer.digest, [Entry._make([*row[:-1], tuple(row[-1])]) for row in rows])
    return tree


def _merge(layers: Sequence[Layer], tree: Tree | None, root: Path, cache: Cache) -> None:
    stores = [_folder(cache, "layers") / _key(layer) for layer in layers]
    with ExitStack() as stack:
        for store in sorted(set(stores)):
            stack.enter_context(cache.lock(f"unpack-{store.name}", shared=True))
        tree = tree or tree_of(layers, cache)
        scratch = stack.enter_context(cache.scratch())
        (top := scratch / "root" / "tree").mkdir(parents=True)
        paths = [path for path in tree.below("/") if tree.nodes[path].entry.kind != "special"]
        for path in paths:
            entry, position, number = tree.nodes[path]
            if entry.kind == "folder":
                os.mkdir(f"{top}{path}")
            elif entry.kind == "symlink":
                os.symlink(entry.link, f"{top}{path}")
            else:
                _link(f"{stores[position]}/{number}", f"{top}{path}")
        for path in ["/", *paths]:
            entry = tree.nodes[path].entry
            if entry.kind == "folder":
                os.chmod(f"{top}{path}", _stored_mode(entry))
                os.utime(f"{top}{path}", (entry.mtime, entry.mtime))
        entries = ((path, tree.nodes[path].entry) for path in paths)
        unlike = [
            (path, *entry.owner, entry.mode)
            for path, entry in entries
            if any(entry.owner) or entry.mode != _stored_mode(entry)
        ]
        top.with_name(_OWNERS).write_text(json.dumps(unlike))
        stamp = _stamp_of_all(top)
        _replace(top.parent, root, scratch)
        cache.remember("root-stamps", root.name, stamp)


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
                    (cache.root / "records" / "root-stamps" / root.name).unlink(missing_ok=True)
        for key in freed - needed:
            with suppress(FileNotFoundError):
                (_folder(cache, "layers") / key).rename(scratch / key)
            (cache.root / "records" / "unpacked" / key).unlink(missing_ok=True)
