"""A Dockerfile's stages, and which files of this host each one holds."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from podbake.resolver.templates import literal

if TYPE_CHECKING:
    from e2b_dockerfile_utils import DockerfileInstruction

DEPENDENCIES = re.compile(r".*(requirements|constraints).*\.(txt|in)\*?|.*\.lock\*?")
_DEBIAN_IMAGE = re.compile(r"(.*/)?(python|debian|astral(-sh)?/uv)([:@].*)?")
Copy = dict[str, Any]  # an entry of [[files]]


@dataclass
class Stage:
    start: "DockerfileInstruction"
    image: str  # at the root of its chain
    parent: "Stage | None"
    body: list["DockerfileInstruction"] = field(default_factory=list)
    # As they stand after the instructions that have been read.
    env: dict[str, str] = field(default_factory=dict)
    args: dict[str, str] = field(default_factory=dict)
    workdir: str = "/"
    files: list[Copy] = field(default_factory=list)

    @property
    def chain(self) -> list["Stage"]:
        found = [self]
        while parent := found[-1].parent:
            found.append(parent)
        return found[::-1]

    def absolute(self, path: str) -> str:
        return "/" + posixpath.normpath(posixpath.join(self.workdir, path)).lstrip("/")

    def on_host(self, path: str) -> Path | None:
        """The file that was copied, or mounted, to this path."""
        whole = Path(self.absolute(path))
        for entry in self.files[::-1]:
            if whole.is_relative_to(entry["destination"]):
                found: Path = entry["source"] / whole.relative_to(entry["destination"])
                if found.exists():
                    return found
        return next(filter(Path.exists, (Path(path.lstrip("/")), Path(whole.name or "?"))), None)

    @property
    def on_debian(self) -> bool:
        return _DEBIAN_IMAGE.fullmatch(self.image) is not None

    def copied_files(self, paths: Sequence[str]) -> list[Copy]:
        """Empty unless each of them was copied as a single file."""
        singles = {each["destination"]: each for each in self.files if each["source"].is_file()}
        wanted = [self.absolute(path) for path in paths]
        return [singles[path] for path in wanted] if singles.keys() >= set(wanted) else []

    def copied_into(self, source: str) -> Iterator[tuple[Path, str]]:
        """What of this host lies at or under a path: each source, and its place under it."""
        whole = Path(posixpath.normpath(f"/{source.lstrip('/')}"))
        for entry in self.files:
            there = Path(entry["destination"])
            if there != whole and there.is_relative_to(whole):
                yield entry["source"], str(there.relative_to(whole))
            elif whole.is_relative_to(there):
                path = entry["source"] / whole.relative_to(there)
                yield from [(path, "")] if path.exists() else []

    def shipped_files(self, user: str) -> list[Copy]:
        """Without the lists of dependencies, and without what a copied folder holds already."""
        unique = {(each["source"], Path(each["destination"])): each for each in self.files}

        def is_needed(source: Path, there: Path, entry: Copy) -> bool:
            if DEPENDENCIES.fullmatch(str(source)):
                return False
            if source.name == "pyproject.toml" and str(there.parent) != self.workdir:
                return False
            return bool(entry["mode"]) or not any(
                (folder, place) in unique and source.relative_to(folder) == there.relative_to(place)
                for folder, place in zip(source.parents, there.parents, strict=False)
            )

        return [_as_keys(each, user) for key, each in unique.items() if is_needed(*key, each)]


def _as_keys(entry: Copy, user: str) -> Copy:
    owner, mode = entry["owner"] or "", entry["mode"] or ""
    if not re.fullmatch(r"\d+(:\d+)?", owner):  # of all names, the image has only its user's
        owner = user if owner.partition(":")[0] == user.partition(":")[0] else ""
    keys = {"destination": literal(entry["destination"]), "owner": owner}
    return {**entry, **keys, "mode": mode if mode.isdecimal() else ""}
