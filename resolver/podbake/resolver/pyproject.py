"""What a project's pyproject.toml asks for, and from where, with its uv workspace."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from podbake.core.cache import key_of
from podbake.core.errors import InputError
from podbake.core.files import read_toml
from podbake.core.text import redact

PYPROJECT = "pyproject.toml"
_LOCKS = ("uv.lock", "poetry.lock", "pylock.toml")
_NEEDS = ("name", "requires-python", "dependencies", "optional-dependencies", "dynamic")
_POETRY_NEEDS = ("name", "dependencies", "extras")


@contextmanager
def well_formed(path: Path, hint: str = "Correct the file.") -> Iterator[None]:
    """For reading another tool's file, whose own tool is the one to validate it."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).split("\n")[0]
        raise InputError(redact(f"{path}: not as its format requires: {cause}"), hint) from None


def by_name(table: Mapping[str, Any]) -> dict[str, Any]:
    return {canonicalize_name(name): value for name, value in table.items()}


def holds(marker: Marker | str | None, markers: Mapping[str, str], extra: str = "") -> bool:
    parsed = Marker(marker) if marker and isinstance(marker, str) else marker
    return not isinstance(parsed, Marker) or parsed.evaluate({**markers, "extra": extra})


@dataclass(frozen=True)
class Project:
    folder: Path

    @property
    def path(self) -> Path:
        return self.folder / PYPROJECT

    @cached_property
    def document(self) -> dict[str, Any]:
        return read_toml(self.path) if self.path.is_file() else {}

    def table(self, *keys: str) -> dict[str, Any]:
        found = self.document
        for key in keys:
            if not isinstance(found := found.get(key, {}), dict):
                raise InputError(f"{self.path}: {key} is not a table", "Correct the file.")
        return found

    def _field(self, key: str) -> Any:
        return self.table("project").get(key) or self.table("tool", "poetry").get(key)

    @property
    def name(self) -> str | None:
        return canonicalize_name(str(name)) if (name := self._field("name")) else None

    @property
    def version(self) -> str:
        """As far as it can be told without building."""
        return str(self._field("version") or 0)

    @property
    def declines_packaging(self) -> bool:
        uv, poetry = self.table("tool", "uv"), self.table("tool", "poetry")
        return False in (uv.get("package"), poetry.get("package-mode"))

    @property
    def is_package(self) -> bool:
        """If not, only its dependencies are installed, as uv and Poetry have it."""
        buildable = self.table("build-system") or (self.folder / "setup.py").is_file()
        return not self.declines_packaging and bool(
            buildable or self.table("tool", "uv").get("package")
        )

    @property
    def states_needs(self) -> bool:
        """Whether [project] lists all its dependencies, so that no build is needed to tell."""
        dynamic = set(self.table("project").get("dynamic", ()))
        in_poetry = "dependencies" not in self.table("project") and self._field("dependencies")
        return bool(self.table("project")) and not (in_poetry or dynamic & set(_NEEDS[2:]))

    @cached_property
    def members(self) -> list["Project"]:
        """Of the workspace whose root this is."""
        table = self.table("tool", "uv", "workspace")

        def matching(key: str) -> set[Path]:
            globs = [glob.rstrip("/") for glob in table.get(key, ()) if glob.strip("./")]
            return {path.resolve() for glob in globs for path in self.folder.glob(glob)}

        with well_formed(self.path):
            folders = sorted(matching("members") - matching("exclude") - {self.folder})
        return [self, *(Project(folder) for folder in folders if (folder / PYPROJECT).is_file())]

    @cached_property
    def root(self) -> "Project":
        """The root of its workspace, or itself."""
        for above in (self, *map(Project, self.folder.parents)):
            if "workspace" in above.table("tool", "uv"):
                return above if self in above.members else self
        return self

    @property
    def lock_file(self) -> Path | None:
        places = (self.root.folder / _LOCKS[0], *(self.folder / name for name in _LOCKS[1:]))
        return next(filter(Path.is_file, places), None)

    @property
    def extras(self) -> dict[str, list[str]]:
        return by_name(self.table("project", "optional-dependencies"))

    @property
    def groups(self) -> dict[str, list[Any]]:
        found = by_name(self.table("dependency-groups"))
        if legacy := self.table("tool", "uv").get("dev-dependencies"):
            found["dev"] = [*found.get("dev", ()), *legacy]
        return found

    @property
    def build_constraints(self) -> tuple[str, ...]:
        with well_formed(self.root.path):
            listed = self.root.table("tool", "uv").get("build-constraint-dependencies", ())
            return tuple(each if isinstance(each, str) else each["requirement"] for each in listed)

    def refuse_unknown(self, extras: Collection[str], groups: Collection[str]) -> None:
        poetry = self.table("tool", "poetry")
        known_groups = {*self.groups, *self.root.groups, *by_name(poetry.get("group", {}))}
        known_groups |= {"dev"} if "dev-dependencies" in poetry else set()
        known_extras = {*self.extras, *by_name(poetry.get("extras", {}))}
        for kind, wanted, known in (
            ("extra", extras if self.states_needs or poetry else (), known_extras),
            ("group", groups, known_groups),
        ):
            if unknown := sorted(set(wanted) - known):
                raise InputError(
                    f"{self.path}: the project has no {kind} {unknown[0]}",
                    f"It has: {', '.join(sorted(known)) or 'none'}.",
                )

    def group(self, name: str) -> list[str]:
        """Its lines, with those of the groups that it includes."""
        groups = self.groups if name in self.groups else self.root.groups
        lines, names = [], [name] if name in groups else []  # Else it is Poetry's.
        with well_formed(self.path):
            for each in names:
                for item in groups[each]:
                    if isinstance(item, str):
                        lines.append(item)
                    elif (included := canonicalize_name(item["include-group"])) not in names:
                        names.append(included)
        return lines

    def needs(
        self, extras: Collection[str], groups: Collection[str], markers: Mapping[str, str]
    ) -> list[Requirement]:
        """What it states for these markers. An extra that names its own extras is followed."""
        found, chosen = [], set(extras)
        with well_formed(self.path):
            lines = [*self.table("project").get("dependencies", ())]
            lines += [line for extra in extras for line in self.extras.get(extra, ())]
            lines += [line for name in groups for line in self.group(name)]
            for line in lines:
                need = Requirement(line)
                if not holds(need.marker, markers):
                    continue
                if canonicalize_name(need.name) != self.name:
                    found.append(need)
                    continue
                for extra in sorted(set(map(canonicalize_name, need.extras)) - chosen):
                    chosen.add(extra)
                    lines += self.extras.get(extra, ())
        return found

    @property
    def sourced(self) -> set[str]:
        tables = (each.table("tool", "uv", "sources") for each in (self, self.root))
        return {name for table in tables for name in by_name(table)}

    def source_of(
        self, name: str, chosen: Collection[str], markers: Mapping[str, str]
    ) -> dict[str, Any]:
        """Its entry of [tool.uv.sources] under these extras and groups, with a whole `path`."""
        member = next((each for each in self.root.members if each.name == name), None)
        for owner in (self, self.root):
            entries = by_name(owner.table("tool", "uv", "sources")).get(name, [])
            with well_formed(owner.path):
                for entry in [entries] if isinstance(entries, dict) else entries:
                    only = entry.get("extra") or entry.get("group")
                    if only and canonicalize_name(only) not in chosen:
                        continue
                    if "workspace" in entry and not member:
                        raise InputError(
                            f"{owner.path}: {name} is to come from the workspace, which lacks it",
                            "Correct `members` under [tool.uv.workspace].",
                        )
                    if holds(entry.get("marker"), markers) and "workspace" not in entry:
                        path = entry.get("path")
                        return {**entry, "path": path and (owner.folder / path).resolve()}
        return {"path": member.folder} if member else {}

    @property
    def indexes(self) -> dict[str, str]:
        """The addresses of those that it names."""
        with well_formed(self.path):
            entries = self.table("tool", "uv").get("index", ())
            named = {entry["name"]: entry["url"] for entry in entries if "name" in entry}
            return {
                name: url if "://" in url else (self.folder / url).resolve().as_uri()
                for name, url in named.items()
            }

    def index_url(self, name: str) -> str:
        if url := {**self.root.indexes, **self.indexes}.get(name):
            return url
        raise InputError(f"{self.path}: it has no index {name}", "Declare it: [[tool.uv.index]].")

    @property
    def needs_digest(self) -> str:
        """Of what decides its dependencies and its build tools; an edit to its code keeps it."""
        stated = {key: self.table("project").get(key) for key in _NEEDS}
        poetry = {key: self.table("tool", "poetry").get(key) for key in _POETRY_NEEDS}
        files: list[Path] = []
        if not self.states_needs:
            named = re.findall(r"'([^']+\.(?:txt|in))'", str(self.table("tool")))
            files = [self.folder / name for name in ("setup.py", "setup.cfg", *named)]
            files += sorted(self.folder.glob("requirements*.txt"))
            files += sorted(self.folder.glob("requirements/*.txt"))
        texts = [path.read_bytes().split() for path in files if path.is_file()]
        return key_of(stated, poetry, self.table("build-system"), str(texts))
