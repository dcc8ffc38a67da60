"""Unpacked layers, put together by hard links and mounts into a folder to run in.

Only what the merged `Tree` has shown to pass through no link is written out.
"""

import json
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from podbake.core.cache import Cache, key_of
from podbake.core.progress import SILENT, Progress
from podbake.images.image import Layer
from podbake.images.layerpool import each_layer
from podbake.images.tree import Tree
from podbake.images.unpacked import (
    cache_folder,
    file_finder,
    is_mountable,
    is_unpacked,
    lay_out,
    link,
    replace_folder,
    required_entries,
    stamp_of,
    store_key,
    store_of,
    stored_mode,
    unpack,
    unpacked_entries,
)

_ROOT_FORMAT = 4
_OWNERS, _LOWER = "owners.json", "lower.json"
KEPT_ROOTS = 6
_held_until_exit = ExitStack()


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
    keys = [store_key(layer) for layer in layers]
    root = cache_folder(cache, "roots") / key_of(_ROOT_FORMAT, keys, *["mounted"] * mounted)
    with cache.lock(f"root-{root.name}", shared=True):
        with cache.lock("unpacking", shared=True), cache.lock(f"merge-{root.name}"):
            merged = not _is_untouched(root, cache)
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


def real_owners(root: Path) -> list[tuple[str, int, int, int]]:
    """Each path whose user, group or mode a root cannot hold: it is all the cache's owner's."""
    path = root.with_name(_OWNERS)
    return [tuple(row) for row in json.loads(path.read_bytes())] if path.exists() else []


def _stamp(root: Path) -> str:
    lists = [(root / name).read_text() for name in (_OWNERS, _LOWER)]
    return key_of(lists, stamp_of(root / "tree"))


def _is_untouched(root: Path, cache: Cache) -> bool:
    try:
        sound = cache.recall("tree-stamps", root.name) == _stamp(root)
    except (OSError, ValueError):
        return False
    return sound and all(is_mountable(each.parent, cache) for each in lower_folders(root / "tree"))


def tree_of(layers: Sequence[Layer], cache: Cache, progress: Progress = SILENT) -> Tree:
    """Each layer is unpacked for it once."""
    tree = Tree()
    with cache.lock("unpacking", shared=True):
        known = {layer: unpacked_entries(layer, cache) for layer in layers}
        missing = [layer for layer, entries in known.items() if entries is None]
        each_layer(unpack, missing, cache, progress, "Unpacking layers")
        for layer in layers:
            tree.add_layer(layer.digest, known[layer] or required_entries(layer, cache))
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
    stores = [store_of(layer, cache) for layer in layers]
    lower = tree.stackable() if mounted else []
    tree.require_whole(set(range(len(layers))) - set(lower))
    ready = {position for position in lower if is_mountable(stores[position], cache)}
    needed = (layer for position, layer in enumerate(layers) if position not in ready)
    missing = [layer for layer in needed if not is_unpacked(layer, cache)]
    each_layer(unpack, missing, cache, progress, "Unpacking layers")
    with ExitStack() as stack:
        for store in sorted(set(stores)):
            stack.enter_context(cache.lock(f"unpack-{store.name}", shared=True))
        for position in set(lower) - ready:
            lay_out(layers[position], cache)
        scratch = stack.enter_context(cache.scratch())
        (fresh := scratch / "root").mkdir()
        _merge(tree, set(lower), [*map(file_finder, stores, tree.layers)], fresh / "tree")
        entries = (
            (path, node.entry) for path, node in tree.nodes.items() if node.entry.kind != "special"
        )
        unlike = [
            (path, *entry.owner, entry.mode)
            for path, entry in entries
            if any(entry.owner) or entry.mode != stored_mode(entry)
        ]
        (fresh / _OWNERS).write_text(json.dumps(sorted(unlike)))
        keys = dict.fromkeys(stores[position].name for position in reversed(lower))
        (fresh / _LOWER).write_text(json.dumps(list(keys)))
        stamp = _stamp(fresh)
        replace_folder(fresh, root, scratch)
        cache.remember("tree-stamps", root.name, stamp)


def _merge(
    tree: Tree, lower: Collection[int], finders: Sequence[Callable[[int], str]], top: Path
) -> None:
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
            link(finders[position](number), f"{top}{path}")
    for path in paths:
        entry = tree.nodes[path].entry
        if entry.kind == "folder":
            os.chmod(f"{top}{path}", stored_mode(entry))
            os.utime(f"{top}{path}", (entry.mtime, entry.mtime))


def _evict(cache: Cache) -> None:
    """Drop the roots used longest ago, then the unpacked layers that only they needed."""
    with cache.scratch() as scratch, cache.lock("unpacking", wait=False) as alone:
        if not alone:
            return
        roots = sorted(
            cache_folder(cache, "roots").iterdir(), key=lambda root: -root.stat().st_mtime
        )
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
                (cache_folder(cache, "layers") / key).rename(scratch / key)
            for kind in ("unpacked", "file-stamps", "tree-stamps"):
                (cache.root / "records" / kind / key).unlink(missing_ok=True)
