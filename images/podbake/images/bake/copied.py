"""The layer of a profile's files, with its user's account and folders."""

import os
import posixpath
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from podbake.core.cache import Cache
from podbake.core.errors import InputError, PodbakeError
from podbake.core.files import chunks_of
from podbake.core.progress import SILENT, Progress
from podbake.images.accounts import DEFAULT_USER, Accounts, Identity, writable_by
from podbake.images.bake.archive import unsafe_path
from podbake.images.bake.listing import Item, host_items, image_items
from podbake.images.base import BaseImage
from podbake.images.contents import read_manifest
from podbake.images.downloads import downloaded, fetch_all, keep_with
from podbake.images.image import Image, Layer
from podbake.images.rootfs import held_rootfs, tree_of
from podbake.images.tree import Tree
from podbake.images.writer import ROOT, LayerWriter, Owner, cached_layer
from podbake.resolver.profile import CopiedFile, Profile

_RESERVED = "/opt/podbake/"
_FIRST_ID = 10001
Items = Iterable[tuple[str, Item]]


@dataclass(frozen=True)
class _Placed:
    item: Item
    owner: Owner | None = None  # None leaves a folder of the base as it is
    content: bytes | None = None


class _Copier(ExitStack):
    """Follows the base's links and repeats its folders' modes and owners, as a layer would
    otherwise replace them."""

    def __init__(self, profile: Profile, below: Sequence[Layer], cache: Cache) -> None:
        super().__init__()
        self._profile, self._cache = profile, cache
        self._root, self._tree = self.opened(below)
        self._accounts = Accounts.of_root(self._root)
        # A later entry, or a child's, replaces an earlier one.
        self._placed: dict[str, _Placed] = {}

    def opened(self, layers: Sequence[Layer]) -> tuple[Path, Tree]:
        tree = tree_of(layers, self._cache)
        return self.enter_context(held_rootfs(layers, self._cache, tree=tree)), tree

    def _real(self, path: str) -> str:
        """Through the base's links, as far as it exists."""
        parent, name = posixpath.split(path)
        return self._tree.resolve(path) or posixpath.join(self._real(parent), name)

    def _identity(self, spelt: str) -> Identity:
        if not (identity := self._accounts.identity(spelt)):
            raise FileExistsError(f"the image has no user {spelt}")
        return identity

    def add_account(self) -> None:
        profile, spelt = self._profile, self._profile.user or DEFAULT_USER
        folder = Item("folder", Path())
        if profile.format == 1:
            self._placed[self._real(profile.workdir or "/")] = _Placed(folder)
            return
        before, self._accounts = self._accounts, self._accounts.with_user(spelt, _FIRST_ID)
        for name in ("passwd", "group"):
            if (text := getattr(self._accounts, name)) != getattr(before, name):
                self._placed[f"/etc/{name}"] = _Placed(
                    Item("file", Path(), 0o644), ROOT, text.encode()
                )
        user = self._identity(spelt)
        made = [user.home] if self._accounts.passwd != before.passwd else []
        for path in (*made, profile.workdir or "/", *profile.writable):
            if not self._tree.resolve(path):
                self._placed[self._real(_normal(path))] = _Placed(folder, (user.uid, user.gid))
        for path in filter(None, map(self._tree.resolve, profile.writable)):
            if _RESERVED.startswith(path.rstrip("/") + "/"):
                raise FileExistsError(f"{path} holds the venvs, so it cannot be writable")
            for inside, item in image_items(path, (), self._root, self._tree):
                uid, _ = self._tree.nodes[whole := _normal(f"{path}/{inside}")].entry.owner
                if uid != user.uid:
                    self._placed.setdefault(whole, _Placed(item, (user.uid, user.gid)))

    def add(self, entry: CopiedFile, items: Items) -> None:
        owner = None
        if entry.owner:
            # As in Docker, a bare number names the group too.
            spelt = f"{entry.owner}:{entry.owner}" if entry.owner.isdecimal() else entry.owner
            owner = ((identity := self._identity(spelt)).uid, identity.gid)
        for inside, item in items:
            into_folder = not inside and item.kind != "folder" and entry.destination.endswith("/")
            path = _normal(f"{entry.destination}/{entry.source.name if into_folder else inside}")
            parent, name = posixpath.split(path)
            if item.kind == "folder":
                kept = self._placed.get(path := self._real(path))
                if (not kept or owner) and not self._tree.find(path):
                    self._placed[path] = _Placed(item, owner)
                else:
                    self._placed.setdefault(path, _Placed(item))
                continue
            item = replace(item, mode=item.mode if entry.mode is None else entry.mode)
            self._placed[posixpath.join(self._real(parent), name)] = _Placed(item, owner)

    def write(self, writer: LayerWriter) -> None:
        profile = self._profile
        user = self._identity(profile.user or DEFAULT_USER) if profile.writable else Identity()
        owner_of = writable_by(user, profile.writable, self._tree)
        for path in sorted(self._placed, key=lambda path: path.split("/")):
            placed, item = self._placed[path], self._placed[path].item
            there = self._tree.nodes.get(path)
            if f"{path}/".startswith(_RESERVED) or (path != "/" and unsafe_path(path[1:])):
                raise FileExistsError(f"{path} is a reserved path")
            for step in reversed(PurePosixPath(path).parents):
                self._folder(writer, str(step), _Placed(Item("folder", Path())), owner_of)
            owner = placed.owner or owner_of(path, ROOT)
            if item.kind == "folder":
                self._folder(writer, path, placed, owner_of)
            elif there and there.entry.kind == "folder":
                raise FileExistsError(f'{path} is a folder; end it with "/" to copy into it')
            elif item.kind == "symlink":
                writer.symlink(path, item.link, owner)
            elif placed.content is not None:
                writer.file(path, placed.content, item.mode, owner)
            else:
                with item.place.open("rb") as stream:
                    size = os.fstat(stream.fileno()).st_size
                    writer.stream(path, chunks_of(stream), size, item.mode, owner)

    def _folder(
        self,
        writer: LayerWriter,
        path: str,
        placed: _Placed,
        owner_of: Callable[[str, Owner], Owner],
    ) -> None:
        there = self._tree.nodes.get(path)
        if there and there.entry.kind != "folder":
            raise FileExistsError(f"{path} is a file in the base")
        mode, owner = (there.entry.mode, there.entry.owner) if there else (placed.item.mode, ROOT)
        writer.folder(path, mode, placed.owner or owner_of(path, owner))


def _normal(path: str) -> str:
    return "/" + posixpath.normpath(path).strip("/")


def copied_layer(
    profile: Profile,
    entries: Sequence[CopiedFile],
    images: Mapping[int, Image],
    below: Sequence[Layer],
    account: bool,
    cache: Cache,
    progress: Progress,
) -> Layer:
    """`images` has the image that an entry copies from, by the entry's position."""

    def listings() -> dict[int, list[tuple[str, Item]]]:
        on_host = ((n, each) for n, each in enumerate(entries) if not (each.url or n in images))
        return {
            n: list(host_items(_existing(profile, each), cache.root.resolve()))
            for n, each in on_host
        }

    def contents(listed: Mapping[int, Items]) -> object:
        return [[(path, item.identity) for path, item in items] for items in listed.values()]

    def from_image(copier: _Copier, entry: CopiedFile, image: Image) -> Items:
        root, tree = copier.opened(image.layers)
        if not tree.resolve(str(entry.source)):
            raise FileExistsError(f"{image.origin} has no {entry.source}")
        return image_items(str(entry.source), entry.ignore or (), root, tree)

    def write(writer: LayerWriter) -> None:
        with _Copier(profile, below, cache) as copier:
            if account:
                copier.add_account()
            for number, entry in enumerate(entries):
                if entry.url:
                    copier.add(entry, [("", _download(profile, entry, cache, progress))])
                else:
                    copier.add(
                        entry, listed.get(number) or from_image(copier, entry, images[number])
                    )
            copier.write(writer)
        if contents(listings()) != before:
            raise FileExistsError("they changed while they were copied")

    before = contents(listed := listings())
    asked = [
        (each.destination, each.owner, each.mode, each.sha256, each.source.name)
        + ((str(each.source), each.ignore, images[n].digest) if n in images else ())
        for n, each in enumerate(entries)
    ]
    user = (profile.user, profile.writable, account and (profile.format, profile.workdir))
    try:
        inputs = ([layer.diff_id for layer in below], user, asked, before)
        layer = cached_layer(cache, inputs, "files", write)
    except FileExistsError as clash:
        raise InputError(f"{profile.path}: files: {clash}", "Change the entry.") from None
    hashes = [entry.sha256 for entry in entries if entry.sha256]
    for number, image in images.items():
        hashes += [each.digest[7:] for each in image.layers]
        hashes += read_manifest(image, cache).wheel_files if entries[number].stage else ()
    if hashes:
        keep_with(layer, hashes, cache)
    return layer


def _existing(profile: Profile, entry: CopiedFile) -> CopiedFile:
    if not entry.source.exists():
        raise InputError(
            f"{profile.path}: files: {entry.source} does not exist",
            "Give a path relative to the profile.",
        )
    return entry


def _download(profile: Profile, entry: CopiedFile, cache: Cache, progress: Progress) -> Item:
    sha256 = str(entry.sha256)
    for causes in fetch_all(
        {sha256: lambda _client: [str(entry.url)]}, "file", cache, progress
    ).values():
        raise PodbakeError(f"{profile.path}: files: {causes[0]}", "Check `url` and `sha256`.")
    if not entry.source.name and entry.destination.endswith("/"):
        raise FileExistsError(f"its address names no file to put in {entry.destination}")
    return Item("file", downloaded(sha256, cache), 0o644)


def files_layer(profile: Profile, base: BaseImage, cache: Cache) -> Layer:
    """Of a profile whose files all lie on this host."""
    return copied_layer(profile, profile.files, {}, base.layers, True, cache, SILENT)
