"""What the cache holds, and pruning it.

The cache may share its folder with other things, so only names that podbake gives are touched.
"""

import json
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from podbake.core.cache import Cache
from podbake.core.errors import InputError, PodbakeError
from podbake.core.progress import SILENT, Progress
from podbake.images.contents import read_manifest
from podbake.images.image import Image
from podbake.images.layout import read_layout
from podbake.images.sandbox import reclaim
from podbake.resolver.wheels import WheelStore

_HASH = "[0-9a-f]{64}"
_PARTIAL = r"\.[0-9a-f]{16}\.partial"
_LARGEST_MANIFEST = 1 << 20
# Records that name no blob, yet save a build or a push its work and take little room.
_LASTING_RECORDS = ("registries", "base-facts", "debian-licences", "cpu-builds", "default-sources")


@dataclass(frozen=True)
class Item:
    kind: str  # one of KINDS
    path: Path
    size: int
    needed: bool  # by a base, or by the last build of a profile


# In the order of removal: nothing is left pointing to what is gone.
KINDS = ("builds", "records", "unpacked", "layers", "wheels", "leftovers")


def _named(folder: Path, pattern: str = ".*") -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            found = [one for one in entries if re.fullmatch(pattern, one.name)]
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted(Path(entry.path) for entry in found if not entry.is_symlink())


def _build_folders(cache: Cache) -> list[Path]:
    blobs = (cache.root / "blobs").resolve()
    links = (folder / "blobs" for folder in _named(cache.root / "images"))
    return [link.parent for link in links if link.is_symlink() and link.resolve() == blobs]


def last_builds(cache: Cache) -> dict[Path, Image]:
    """The last build of each profile that can still be read, by its folder in the cache."""
    builds = {}
    for folder in _build_folders(cache):
        with suppress(PodbakeError, OSError):
            builds[folder] = read_layout(folder)
    return builds


def _mentioned(value: object) -> set[str]:
    return set(re.findall(_HASH, json.dumps(value)))


def _needed_blobs(cache: Cache, builds: Iterable[Image]) -> set[str]:
    """In hexadecimal. A base that has no lock stays, as making it again would change it."""
    needed: set[str] = set()
    for record in _named(cache.root / "records" / "bases", _HASH):
        needed |= _mentioned(cache.recall("bases", record.name))
    for image in builds:
        needed |= _mentioned([image.digest, json.loads(image.manifest_bytes)])
    # What a layer was made from may be a stage's layers, which were made from others.
    fresh = needed
    while fresh:
        records = (cache.recall("downloads", layer) or {} for layer in fresh)
        fresh = {each for record in records for each in record.get("files", ())} - needed
        needed = needed | fresh
    return needed | _descriptions_of(needed, cache)


def _descriptions_of(layers: Set[str], cache: Cache) -> set[str]:
    """Manifests made of these layers alone, their configs and indexes: a frozen base's."""
    found: set[str] = set()
    indexes: dict[str, set[str]] = {}
    for path in _named(cache.root / "blobs" / "sha256", _HASH):
        if path.name in layers or path.stat().st_size > _LARGEST_MANIFEST:
            continue
        with suppress(OSError, ValueError, KeyError, TypeError):
            document = json.loads(path.read_bytes())
            if "manifests" in document:
                indexes[path.name] = _mentioned(document["manifests"])
            elif _mentioned([layer["digest"] for layer in document["layers"]]) <= layers:
                found |= {path.name, *_mentioned(document["config"])}
    return found | {name for name, entries in indexes.items() if entries & found}


def _needed_wheels(builds: Iterable[Image]) -> set[str]:
    needed: set[str] = set()
    for image in builds:
        with suppress(PodbakeError, OSError):
            needed.update(read_manifest(image).wheel_files)
    return needed


def _record_is_needed(store: Cache, record: Path, blobs: Set[str]) -> bool:
    kind = record.parent.name
    if kind == "stamps":
        return record.name in blobs
    if kind in _LASTING_RECORDS:
        return True
    value = store.recall(kind, record.name)
    if kind in ("pins", "sdists"):
        return bool(_mentioned(value) & blobs)
    return isinstance(value, dict) and bool(_mentioned(value.get("digest")) & blobs)


def _store_items(store: Cache, kind: str, blobs: Set[str]) -> Iterator[tuple[str, Path, bool]]:
    folders = [store.root / "blobs" / "sha256", *_named(store.root / "records")]
    for path in _named(folders[0], _HASH):
        yield kind, path, path.name in blobs
    for record in (path for folder in folders[1:] for path in _named(folder, _HASH)):
        if record.is_file():
            yield "records", record, _record_is_needed(store, record, blobs)
    leftovers = [path for folder in folders for path in _named(folder, _PARTIAL)]
    leftovers += _named(store.root / "tmp", r"podbake-\w{8}")
    leftovers += _named(store.root / "locks", rf"[a-z-]*{_HASH}")
    yield from (("leftovers", path, False) for path in leftovers)


def _size(path: Path, counted: set[int]) -> int:
    """A file that has several names counts once."""
    try:
        status = path.lstat()
        if stat.S_ISDIR(status.st_mode):
            return sum(_size(child, counted) for child in path.iterdir())
    except OSError:  # a build beside us has just removed it
        return 0
    if status.st_nlink > 1:
        if status.st_ino in counted:
            return 0
        counted.add(status.st_ino)
    return status.st_size


def survey(cache: Cache) -> list[Item]:
    """Everything in the cache that podbake made."""
    if not cache.root.exists():
        return []
    with cache.in_use():
        return _survey(cache)


def _survey(cache: Cache) -> list[Item]:
    builds = last_builds(cache)
    found = [("builds", folder, folder in builds) for folder in _build_folders(cache)]
    needed = _needed_blobs(cache, builds.values()) | _needed_wheels(builds.values())
    # Compiled wheels lie among the layers.
    found += _store_items(cache, "layers", needed)
    found += _store_items(WheelStore(cache).cache, "wheels", needed)
    found += [("leftovers", path, False) for path in _named(cache.root / "apt", _HASH)]
    found += [("leftovers", path, False) for path in _named(cache.root / "conda")]
    for name in ("roots", "layers"):
        found += [("unpacked", path, False) for path in _named(cache.root / "rootfs" / name, _HASH)]
    counted: set[int] = set()
    items = [Item(kind, path, _size(path, counted), kept) for kind, path, kept in found]
    return sorted(items, key=lambda item: KINDS.index(item.kind))


def prune(cache: Cache, progress: Progress = SILENT, *, everything: bool = False) -> list[Item]:
    """Remove what no base and no last build needs, or everything. Gives what was removed."""
    if not cache.root.exists():
        return []
    if (cache.root / "oci-layout").exists():
        raise InputError(
            f"{cache.root} is also an OCI layout, whose blobs cannot be told from the cache's",
            "Give the cache a folder of its own with PODBAKE_CACHE.",
        )
    with cache.lock("use", wait=False) as alone:
        if not alone:
            progress.note("Waiting for the podbake commands and pods that are using the cache...")
    with cache.lock("use"):
        removed = [item for item in _survey(cache) if everything or not item.needed]
        for item in removed:
            if item.path.parent.name == "tmp":
                reclaim(item.path)
            if item.path.is_dir():
                shutil.rmtree(item.path)
            else:
                item.path.unlink(missing_ok=True)
    return removed
