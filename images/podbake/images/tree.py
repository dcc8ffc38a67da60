"""The file tree that layers add up to, worked out in memory."""

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from podbake.images.contents import Entry, refusal

WHITEOUT, OPAQUE = ".wh.", ".wh..wh..opq"
_MAX_LINKS = 40  # as Linux


class Node(NamedTuple):
    entry: Entry  # of a hard link: the file's, with the link's mode
    layer: int  # which layer holds the content; -1 for a folder that none lists
    number: int  # which of that layer's entries does


class Folded(Exception):
    """The answer lies in a folded folder: make the tree again, with these layers whole."""

    def __init__(self, layers: Iterable[int]) -> None:
        super().__init__()
        self.layers = set(layers)


def is_self_contained(entries: Iterable[Entry]) -> bool:
    """Whether a layer has only files and folders, each listed once, after what it rests on."""
    folders, files = {""}, dict[str, int]()
    for path, kind, mode, _, _, link, _ in entries:
        folder, _, name = path.rpartition("/")
        if path in files or path in folders or folder not in folders:
            return False
        if not name or name.startswith(WHITEOUT):
            return False
        if kind == "folder":
            folders.add(path)
        elif kind in ("file", "folded") or (kind == "hardlink" and files.get(link) == mode):
            files[path] = mode
        else:
            return False
    return bool(files)


class Tree:
    """Paths are absolute and pass through no link, so that writing them out is safe.

    A method that would look into a folded folder, or change one, raises `Folded`. `nodes` just
    lacks what such a folder holds.
    """

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {"/": Node(Entry("/", "folder", 0o755), -1, -1)}
        self._children: dict[str, set[str]] = {"/": set()}
        self.layers: list[Sequence[Entry]] = []
        self.removed_by: dict[str, int] = {}  # the last layer that deleted each path
        self._links_across = False
        self._folded_layers: set[int] = set()

    def require_whole(self, layers: Iterable[int]) -> None:
        if folded := self._folded_layers.intersection(layers):
            raise Folded(folded)

    def resolve(self, path: str) -> str | None:
        """Where a path leads inside the image, or None if nothing is there."""
        if (node := self.nodes.get(path)) and node.entry.kind in ("file", "folder"):
            return path
        here, pending, links = "/", path.split("/")[::-1], 0
        while pending:
            name = pending.pop()
            if name in ("", ".", ".."):
                here = posixpath.dirname(here) if name == ".." else here
                continue
            step = f"{here.rstrip('/')}/{name}"
            if not (node := self.nodes.get(step)):
                return None
            if node.entry.kind == "folded":
                raise Folded([node.layer])
            if node.entry.kind != "symlink":
                here = step
                continue
            if (links := links + 1) > _MAX_LINKS:
                return None
            here = "/" if node.entry.link.startswith("/") else here
            pending += node.entry.link.split("/")[::-1]
        return here

    def find(self, path: str) -> Node | None:
        resolved = self.resolve(path)
        return self.nodes[resolved] if resolved else None

    def children(self, folder: str) -> list[str]:
        if self._folded_layers and folder not in self._children:
            self.resolve(folder)  # which raises, if it is folded
        return sorted(self._children.get(folder, ()))

    def below(self, folder: str) -> Iterator[str]:
        """Every path under a folder, parents first, in a stable order."""
        pending = self.children(folder)[::-1]
        while pending:
            yield (path := pending.pop())
            if path in self._children:
                pending += self.children(path)[::-1]

    def add_layer(self, digest: str, entries: Sequence[Entry]) -> list[tuple[str, Entry, Entry]]:
        """Apply a layer, and return each path that it replaced, with the old and new entry."""
        layer = len(self.layers)
        self.layers.append(entries)
        nodes, children, replaced = self.nodes, self._children, []
        try:
            # Whiteouts hide only what lies in lower layers, wherever they stand in this one.
            kept = [
                pair
                for pair in enumerate(entries)
                if "/.wh." not in pair[1].path or not self._white_out(pair[1].path)
            ]
            for number, entry in kept:
                if entry.path == "/":
                    continue
                folder, _, name = entry.path.rpartition("/")
                # Nearly every entry of an image is a new file in a folder that is there.
                if entry.kind == "file" and entry.path not in nodes and folder in children:
                    nodes[entry.path] = Node(entry, layer, number)
                    children[folder].add(entry.path)
                    continue
                named, folder = folder or "/", self._folder(folder or "/", entry.path)
                path = entry.path if folder == named else f"{folder.rstrip('/')}/{name}"
                node = self._node(path, Node(entry, layer, number))
                if old := self.nodes.get(path):
                    _refuse_folded(old, node)
                    replaced.append((path, old.entry, node.entry))
                    if entry.kind != "folder" and old.entry.kind == "folder":
                        self._remove(path)
                self._put(folder, path, node)
                if entry.kind == "folded":
                    self._folded_layers.add(layer)
        except ValueError as error:
            raise refusal(digest, str(error)) from error
        return replaced

    def stackable(self) -> list[int]:
        """The layers that an overlay can show as they are, beneath a merge of all others.

        Wheels' layers are of this kind: plain files and folders, none of them deleted later.
        """
        positions = () if self._links_across else range(len(self.layers))
        return [position for position in positions if self._is_plain(self.layers[position])]

    def _is_plain(self, entries: Sequence[Entry]) -> bool:
        def stands(entry: Entry) -> bool:
            if not (node := self.nodes.get(entry.path)):
                return False
            if entry.kind == "folder":
                return node.entry[1:3] == entry[1:3]
            return node.entry.kind not in ("folder", "special")

        return is_self_contained(entries) and all(map(stands, entries))

    def _node(self, path: str, node: Node) -> Node:
        entry = node.entry
        if entry.kind == "hardlink":
            if not (target := self.nodes.get(entry.link)):
                folder, name = posixpath.split(entry.link)
                target = self.nodes.get(posixpath.join(self.resolve(folder) or "", name))
            if not target or target.entry.kind == "folder":
                raise ValueError(f"the hard link {path!r} leads to no file inside its root")
            _refuse_folded(target)
            self._links_across |= target.layer != node.layer
            node = Node(Entry(path, target.entry.kind, entry.mode, *target.entry[3:]), *target[1:])
        if node.entry.kind == "symlink":
            reached = posixpath.join(posixpath.dirname(path), node.entry.link).lstrip("/")
            if posixpath.normpath(reached).split("/")[0] == "..":
                raise ValueError(f"the link {path!r} leads outside its root")
        return node

    def _put(self, folder: str, path: str, node: Node) -> None:
        self.nodes[path] = node
        self._children[folder].add(path)
        if node.entry.kind == "folder":
            self._children.setdefault(path, set())

    def _folder(self, wanted: str, writing: str) -> str:
        """The real folder behind a path, made if it is missing."""
        if wanted in self._children:
            return wanted
        here = "/"
        for name in wanted.split("/")[1:]:
            step = posixpath.join(here, name)
            if step not in self.nodes:
                self._put(here, step, Node(Entry(step, "folder", 0o755), -1, -1))
            here = self.resolve(step) or ""
            if here not in self._children:
                raise ValueError(
                    f"{writing!r} is written through {step!r}, "
                    "which leads to no folder inside its root"
                )
        return here

    def _white_out(self, path: str) -> bool:
        folder, name = posixpath.split(path)
        if name.startswith(WHITEOUT) and (real := self.resolve(folder)):
            hidden = posixpath.join(real, name.removeprefix(WHITEOUT))
            for victim in self.children(real) if name == OPAQUE else [hidden]:
                if victim in self.nodes and victim != "/":
                    self._remove(victim)
        return True

    def _remove(self, path: str) -> None:
        for gone in [*self.below(path), path]:
            _refuse_folded(self.nodes.pop(gone))
            self.removed_by[gone] = len(self.layers) - 1
            self._children.pop(gone, None)
        self._children[posixpath.dirname(path)].discard(path)


def _refuse_folded(*nodes: Node) -> None:
    if layers := [node.layer for node in nodes if node.entry.kind == "folded"]:
        raise Folded(layers)
