"""What a command changed in the sandbox, as a layer that is the same wherever it ran."""

import filecmp
import json
import mmap
import os
import posixpath
import re
import stat
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from podbake.core.cache import Cache, Record
from podbake.core.errors import InputError
from podbake.core.files import chunks_of
from podbake.core.text import glob_pattern
from podbake.images.contents import Entry, Kind
from podbake.images.tree import WHITEOUT, Tree
from podbake.images.writer import FILE, LayerWriter, Owner, new_layer

# Logs, caches and backups that tell of the time or the host, and that nothing needs.
_FORGOTTEN = glob_pattern(
    [
        "/dev",
        "/etc/machine-id",
        "/etc/*-",
        "/var/lib/dbus/machine-id",
        "/var/lib/dpkg/*-old",
        "/var/cache/debconf/*-old",
        "/var/cache/apt/*.bin",
        "/var/cache/fontconfig/*",
        "/var/cache/ldconfig/aux-cache",
        "/var/log/apt/*",
        *(f"/var/log/{name}" for name in ("dpkg.log", "alternatives.log", "fontconfig.log")),
        *(f"/var/log/{name}" for name in ("lastlog", "faillog")),
    ]
)
_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "symlink"}
DPKG_STATUS = "/var/lib/dpkg/status"
OwnerRule = Callable[[str, Owner], Owner]


def installed_packages(status: str) -> dict[str, str]:
    """Their versions, from dpkg's status."""
    packages = {}
    for paragraph in status.split("\n\n"):
        fields = dict(re.findall(r"^(Package|Version|Status): *(.*)", paragraph, re.MULTILINE))
        if "Package" in fields and fields.get("Status", " installed").endswith(" installed"):
            packages[fields["Package"]] = fields.get("Version", "")
    return dict(sorted(packages.items()))


@dataclass(frozen=True)
class Changes:
    kept: Path  # where the sandbox left them
    root: Path  # what the command ran over
    tree: Tree  # of that root

    def store(self, cache: Cache, owner_of: OwnerRule | None = None) -> Record:
        """The layer's record, with what it unpacks to and, if they changed, Debian's packages."""
        with new_layer(cache) as writer:
            self.write(writer, owner_of)
        record: Record = {**vars(writer.stored), "unpacked": writer.file_bytes}
        if writer.kinds.get(DPKG_STATUS) == FILE:
            status = Path(self._place(DPKG_STATUS)).read_text("utf-8", "replace")
            record["packages"] = installed_packages(status)
        return record

    def write(self, writer: LayerWriter, owner_of: OwnerRule | None = None) -> None:
        """Only what differs from the root in more than its time. `owner_of` may change an owner."""
        folders: dict[str, Entry] = {}
        written: dict[int, Entry] = {}  # by inode

        def open_folder(path: str) -> None:
            if path not in writer.kinds:
                open_folder(posixpath.dirname(path))
                writer.folder(path, folders[path].mode, folders[path].owner)

        for path, entry, inode in self._entries():
            folder, name = posixpath.split(path)
            if entry and owner_of:
                entry = entry._replace(owner=owner_of(path, entry.owner))
            if entry and entry.kind == "folder":
                folders[path] = entry
            if _FORGOTTEN.match(path) or (entry and self._is_unchanged(entry)):
                continue
            if name.startswith(WHITEOUT):
                raise InputError(f"{path} would be read as a deletion", "Give it another name.")
            open_folder(folder)
            if not entry:
                writer.file(posixpath.join(folder, WHITEOUT + name), b"")
            elif entry.kind == "folder":
                open_folder(path)
            elif entry.kind == "symlink":
                writer.symlink(path, entry.link, entry.owner)
            elif (first := written.setdefault(inode, entry)) is not entry:
                writer.hard_link(path, first.path, first.mode, first.owner)
            else:
                with open(self._place(path), "rb") as stream:
                    writer.stream(path, chunks_of(stream), entry.size, entry.mode, entry.owner)

    def leaks(self, secrets: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        """Each secret's name, with a path whose name, target or content holds its value."""
        # A shell drops the line end that a pasted secret often has.
        values = {
            name: os.fsencode(core) for name, text in secrets.items() if (core := text.strip())
        }
        for path, entry, _ in self._entries() if values else ():
            if not entry or _FORGOTTEN.match(path) or self._is_unchanged(entry):
                continue
            named = os.fsencode(f"{path} {entry.link}")
            yield from ((name, path) for name, value in values.items() if value in named)
            if entry.size:
                with (
                    open(self._place(path), "rb") as stream,
                    mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content,
                ):
                    yield from ((name, path) for name, v in values.items() if content.find(v) >= 0)

    def _place(self, path: str) -> str:
        return f"{self.kept}/upper{path}"

    def _entries(self) -> Iterator[tuple[str, Entry | None, int]]:
        """Parents first, by name. None stands for a deletion."""
        rows = {row[0]: row[1:] for row in json.loads((self.kept / "changes.json").read_bytes())}
        hiding: set[str] = set()  # folders through which nothing below shows
        for path, (mode, *_, opaque) in rows.items():
            if stat.S_ISDIR(mode) and (opaque or posixpath.dirname(path) in hiding):
                hiding.add(path)
        below = (child for folder in hiding for child in self.tree.children(folder))
        for path in sorted({*rows, *below} - {"/"}, key=lambda path: path.split("/")):
            mode, user, group, inode, _ = rows.get(path, (0, 0, 0, 0, False))
            if kind := _KINDS.get(stat.S_IFMT(mode)):
                place = self._place(path)
                size = os.lstat(place).st_size if kind == "file" else 0
                link = os.readlink(place) if kind == "symlink" else ""
                yield (
                    path,
                    Entry(path, kind, stat.S_IMODE(mode), size, 0, link, (user, group)),
                    inode,
                )
            elif (old := self.tree.nodes.get(path)) and old.entry.kind != "special":
                yield path, None, 0  # gone, or now an overlay's whiteout, a socket or a pipe

    def _is_unchanged(self, new: Entry) -> bool:
        old = self.tree.nodes.get(new.path)
        if not old or old.entry._replace(path=new.path, mtime=0) != new:
            return False
        before = f"{self.root}{new.path}"
        return new.kind != "file" or filecmp.cmp(before, self._place(new.path), shallow=False)
