"""The layer of files that a profile copies in."""

import os
import posixpath
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from podbake.core.cache import Cache
from podbake.core.errors import InputError
from podbake.core.files import chunks_of, sha256_of
from podbake.images.bake.archive import unsafe_path
from podbake.images.base import BaseImage
from podbake.images.image import Layer
from podbake.images.writer import LayerWriter, cached_layer
from podbake.resolver.profile import Profile

_RESERVED = "/opt/podbake/"
_LEFT_OUT = {".git", "__pycache__"}


def _walk(source: Path, destination: str) -> Iterator[tuple[str, Path]]:
    yield destination, source
    if source.is_dir() and not source.is_symlink():
        for child in sorted(source.iterdir()):
            if child.name not in _LEFT_OUT:
                yield from _walk(child, posixpath.join(destination, child.name))


def _listing(profile: Profile) -> dict[str, Path]:
    """By destination; a later entry, or a child's, replaces an earlier one."""
    listing: dict[str, Path] = {}
    for entry in profile.files:
        if not entry.source.exists():
            raise InputError(
                f"{profile.path}: files: {entry.source} does not exist",
                "Give a path relative to the profile.",
            )
        into_folder = entry.destination.endswith("/") and not entry.source.is_dir()
        destination = entry.destination + (entry.source.name if into_folder else "")
        listing.update(
            _walk(entry.source.resolve(), "/" + posixpath.normpath(destination).strip("/"))
        )
    return listing


def _mode(source: Path) -> int:
    return 0o755 if source.stat().st_mode & 0o100 else 0o644


def _identity(source: Path) -> object:
    if source.is_symlink():
        return os.readlink(source)
    if not source.is_file() and not source.is_dir():
        raise InputError(f"{source} is neither a file, a folder nor a link", "Move it away.")
    return (sha256_of(source), _mode(source)) if source.is_file() else None


class _Copier:
    """Follows the base's links and repeats its folders' modes and owners, as a layer would
    otherwise replace them."""

    def __init__(self, writer: LayerWriter, base: BaseImage) -> None:
        self._writer, self._tree = writer, base.tree()

    def folder(self, wanted: str) -> str:
        if wanted == "/":
            return wanted
        parent, name = posixpath.split(wanted)
        path = posixpath.join(self.folder(parent), name)
        real = self._tree.resolve(path)
        if real is None:
            self._writer.folder(path)
            return path
        for step in (*reversed(PurePosixPath(real).parents), real):
            entry = self._tree.nodes[str(step)].entry
            if entry.kind != "folder":
                raise FileExistsError(f"{wanted} is a file in the base")
            self._writer.folder(str(step), entry.mode, entry.owner)
        return real

    def copy(self, destination: str, source: Path) -> None:
        if source.is_dir() and not source.is_symlink():
            self.folder(destination)
            return
        parent, name = posixpath.split(destination)
        path = posixpath.join(self.folder(parent), name)
        there = self._tree.find(path)
        if there and there.entry.kind == "folder":
            raise FileExistsError(f'{destination} is a folder; end it with "/" to copy into it')
        if path.startswith(_RESERVED) or unsafe_path(path[1:]):
            raise FileExistsError(f"{destination} is a reserved path")
        if source.is_symlink():
            self._writer.symlink(path, os.readlink(source))
            return
        with source.open("rb") as stream:
            size = os.fstat(stream.fileno()).st_size
            self._writer.stream(path, chunks_of(stream), size, _mode(source))


def files_layer(profile: Profile, base: BaseImage, cache: Cache) -> Layer:
    listing = _listing(profile)

    def contents() -> object:
        return [(path, _identity(source)) for path, source in sorted(listing.items())]

    def write(writer: LayerWriter) -> None:
        copier = _Copier(writer, base)
        for destination, source in sorted(listing.items()):
            copier.copy(destination, source)
        if contents() != before:
            raise FileExistsError("they changed while they were copied")

    try:
        return cached_layer(cache, (base.record.layers, before := contents()), "files", write)
    except FileExistsError as clash:
        raise InputError(f"{profile.path}: files: {clash}", "Change the entry.") from None
