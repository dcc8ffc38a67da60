"""An image's users and groups, read as a container engine reads them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from podbake.images.tree import Tree

DEFAULT_USER = "10001:10001"


@dataclass(frozen=True)
class Identity:
    uid: int = 0
    gid: int = 0
    groups: tuple[int, ...] = ()
    name: str | None = None  # None for a number that /etc/passwd lacks
    home: str = "/"


@dataclass(frozen=True)
class Accounts:
    passwd: str = ""
    group: str = ""

    @classmethod
    def of(cls, text_of: Callable[[str], str | None]) -> "Accounts":
        return cls(text_of("/etc/passwd") or "", text_of("/etc/group") or "")

    @classmethod
    def of_root(cls, root: Path) -> "Accounts":
        def text_of(path: str) -> str | None:
            file = Path(f"{root}{path}")
            inside = file.is_file() and file.resolve().is_relative_to(root.resolve())
            return file.read_text("utf-8", "replace") if inside else None

        return cls.of(text_of)

    def identity(self, spelt: str) -> Identity | None:
        """Of USER or USER:GROUP. None if it has a name that the image lacks."""
        user, _, group = (spelt or "0").partition(":")
        row = _find(self.passwd, user, 7)
        named = _find(self.group, group, 4) if group else None
        if not (row or user.isdecimal()) or (group and not (named or group.isdecimal())):
            return None
        uid, gid = (int(row[2]), int(row[3])) if row else (int(user), 0)
        if group:
            gid = int(named[2] if named else group)
        # A group that is given replaces all the user's own.
        rows = _rows(self.group, 4) if row and not group else []
        groups = {int(each[2]) for each in rows if row and row[0] in each[3].split(",")}
        name, home = (row[0], row[5]) if row else (None, "/")
        return Identity(uid, gid, tuple(sorted({gid, *groups})), name, home)

    def with_user(self, spelt: str, first_id: int) -> "Accounts":
        """With whatever it lacks of USER or USER:GROUP. A bare number is named "podbake"."""
        user, _, group = spelt.partition(":")
        taken = {int(row[2]) for row in (*_rows(self.passwd, 7), *_rows(self.group, 4))}
        free = min(set(range(first_id, first_id + len(taken) + 1)) - taken)
        name, uid = ("podbake", int(user)) if user.isdecimal() else (user, free)
        known = _find(self.passwd, user, 7)
        group = group or (known[3] if known else "0" if user.isdecimal() else name)
        if row := _find(self.group, group, 4):
            gid, groups = int(row[2]), self.group
        else:
            title, gid = (name, int(group)) if group.isdecimal() else (group, free)
            groups = _appended(self.group, f"{title}:x:{gid}:")
        entry = f"{name}:x:{uid}:{gid}::/home/{name}:/bin/sh"
        return Accounts(self.passwd if known else _appended(self.passwd, entry), groups)


def writable_by(
    user: Identity, folders: Sequence[str], tree: Tree
) -> Callable[[str, tuple[int, int]], tuple[int, int]]:
    """The rule that gives the user what would be root's in these folders."""
    inside = tuple(f"{tree.resolve(folder) or folder}".rstrip("/") + "/" for folder in folders)
    return lambda path, owner: (
        (user.uid, user.gid) if not any(owner) and f"{path}/".startswith(inside) else owner
    )


def _rows(text: str, width: int) -> list[list[str]]:
    rows = (line.split(":") for line in text.splitlines())
    numbers = slice(2, 4 if width == 7 else 3)
    return [row for row in rows if len(row) == width and all(map(str.isdecimal, row[numbers]))]


def _find(text: str, name_or_id: str, width: int) -> list[str] | None:
    column = 2 if name_or_id.isdecimal() else 0
    return next((row for row in _rows(text, width) if row[column] == name_or_id), None)


def _appended(text: str, line: str) -> str:
    return "\n".join([*text.splitlines(), line, ""])
