"""What a profile's `files` name: on this host, in another image, or at an address."""

import os
import posixpath
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from podbake.core.errors import InputError
from podbake.core.files import read_text, sha256_of
from podbake.core.text import glob_pattern
from podbake.images.contents import Kind
from podbake.images.layout import is_output
from podbake.images.tree import Tree
from podbake.resolver.profile import CopiedFile

_LEFT_OUT = {".git", "__pycache__"}


@dataclass(frozen=True)
class Item:
    kind: Kind
    place: Path  # on this host
    mode: int = 0o755
    link: str = ""

    @property
    def identity(self) -> object:
        return self.kind, self.mode, self.link, self.kind == "file" and sha256_of(self.place)


def _rule(glob: str) -> re.Pattern[str]:
    try:
        return glob_pattern([glob], classes=True)
    except re.error as error:
        raise InputError(
            f"{glob} is not a pattern: {error.msg}", "Correct it in `ignore` or .dockerignore."
        ) from None


class _Ignored:
    """As in .dockerignore: the last pattern that matches decides, and ! takes a path back."""

    def __init__(self, patterns: Sequence[str]) -> None:
        lines = [line for each in patterns if (line := each.strip()) and not line.startswith("#")]
        globs = [posixpath.normpath(line.lstrip("!").strip()).lstrip("/") for line in lines]
        self._taken_back = [glob for line, glob in zip(lines, globs, strict=True) if line[0] == "!"]
        self._rules = [
            (line[0] != "!", _rule(glob)) for line, glob in zip(lines, globs, strict=True)
        ]

    def __contains__(self, path: str) -> bool:
        return next((ignores for ignores, rule in self._rules[::-1] if rule.match(path)), False)

    def hides_all_in(self, folder: str) -> bool:
        depth = folder.count("/") + 1
        return folder in self and not any(
            "**" in glob
            or glob_pattern(["/".join(glob.split("/")[:depth])], classes=True).match(folder)
            for glob in self._taken_back
        )


def _on_host(place: Path) -> Item:
    mode = place.lstat().st_mode
    if stat.S_ISLNK(mode):
        return Item("symlink", place, link=os.readlink(place))
    if stat.S_ISDIR(mode):
        return Item("folder", place)
    if not stat.S_ISREG(mode):
        raise InputError(f"{place} is neither a file, a folder nor a link", "Move it away.")
    return Item("file", place, 0o755 if mode & 0o100 else 0o644)


def host_items(entry: CopiedFile, cache_root: Path) -> Iterator[tuple[str, Item]]:
    """By their paths under the source, which itself is ""."""
    source = entry.source.resolve()
    listed = source / ".dockerignore"
    from_file = (
        read_text(listed).splitlines() if entry.ignore is not None and listed.is_file() else []
    )
    ignored = _Ignored([*from_file, *(entry.ignore or ())])

    def is_podbakes(folder: Path) -> bool:
        return folder == cache_root or is_output(folder)

    def walk(folder: Path, inside: str) -> list[tuple[str, Item]] | None:
        """None for a folder that is there only to hold podbake's own."""
        found, skipped = [], False
        for child in sorted(folder.iterdir()):
            path = posixpath.join(inside, child.name)
            if child.name in _LEFT_OUT:
                continue
            if not child.is_dir() or child.is_symlink():
                found += [] if path in ignored else [(path, _on_host(child))]
            elif ignored.hides_all_in(path) or (
                entry.ignore is not None and (child / "pyvenv.cfg").exists()
            ):
                continue
            elif is_podbakes(child) or (below := walk(child, path)) is None:
                skipped = True
            elif below or path not in ignored:
                found += [(path, _on_host(child)), *below]
        return None if skipped and not found else found

    yield "", _on_host(source)
    yield from (source.is_dir() and walk(source, "")) or ()


def image_items(
    source: str, ignore: Sequence[str], root: Path, tree: Tree
) -> Iterator[tuple[str, Item]]:
    """The same, of a path that exists in an unpacked image."""
    top, ignored = str(tree.resolve(source)), _Ignored(ignore)
    for path in (top, *tree.below(top)):
        entry, inside = tree.nodes[path].entry, path.removeprefix(top).lstrip("/")
        if entry.kind != "special" and not (inside and inside in ignored):
            yield inside, Item(entry.kind, Path(f"{root}{path}"), entry.mode, entry.link)
