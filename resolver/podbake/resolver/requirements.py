"""Requirements as people write them, in a profile or in pip's file format."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from podbake.core.errors import InputError
from podbake.core.files import read_text, sha256_of
from podbake.core.text import redact
from podbake.resolver.origins import Address, parse_address
from podbake.resolver.profile import Venv
from podbake.resolver.pyproject import PYPROJECT, Project, holds, well_formed
from podbake.resolver.sources import Index

_COMMENT = re.compile(r"(^|\s)#.*")
_HASH = re.compile(r"\s--hash[=\s]+(\S+)")
_OPTION = re.compile(r"(--[\w-]+|-\w)[=\s]*(.*)")
_LOCAL = re.compile(r"(?:[\w.-]+(\[.*?\])?\s*@\s*)?((?:\.|/|file:).*?|[^@:]*/[^@:]*?)(\[.*\])?")
_REMOTE = re.compile(r"(?:([\w.-]+)\s*(\[.*?\])?\s*@\s*)?([a-z+]+://\S+)")
_MARKER = re.compile(r"\s;|;\s")
SOURCE_OPTIONS = {"-i", "--index-url", "--extra-index-url", "-f", "--find-links", "--no-index"}
SOURCE_OPTIONS |= {"--trusted-host"}
# podbake does these anyway.
_NEEDLESS_OPTIONS = {"--require-hashes", "--prefer-binary", "--only-binary"}


@dataclass(frozen=True)
class Entry:
    requirement: Requirement
    origin: str  # file and line
    hashes: frozenset[str] = frozenset()

    @property
    def name(self) -> str:
        return canonicalize_name(self.requirement.name)

    def __str__(self) -> str:
        extras = ",".join(sorted(map(canonicalize_name, self.requirement.extras)))
        marker = f" ; {self.requirement.marker}" if self.requirement.marker else ""
        return f"{self.name}{f'[{extras}]' if extras else ''}{self.requirement.specifier}{marker}"

    def applies(self, markers: dict[str, str]) -> bool:
        return self.requirement.marker is None or self.requirement.marker.evaluate(markers)


@dataclass(frozen=True)
class LocalProject:
    """A project's folder, an sdist or a wheel, named by its path."""

    path: Path
    extras: str
    origin: str
    marker: Marker | None = None

    @property
    def key(self) -> str:
        """How a lock, which holds no path, refers to it."""
        return Project(self.path).needs_digest if self.path.is_dir() else sha256_of(self.path)


@dataclass(frozen=True)
class RemoteProject:
    """A wheel, an sdist or a git repository, named by its address."""

    address: Address
    extras: str
    origin: str
    marker: Marker | None = None
    hashes: frozenset[str] = frozenset()
    line: str = field(default="", repr=False)  # as it was written

    @property
    def key(self) -> str:
        return self.address.key


DirectProject = LocalProject | RemoteProject


@dataclass(frozen=True)
class SourceOption:
    option: str
    value: str = field(repr=False)  # it may hold a password
    origin: str


@dataclass
class Requirements:
    wanted: list[Entry] = field(default_factory=list)
    constraints: list[Entry] = field(default_factory=list)
    projects: list[LocalProject] = field(default_factory=list)
    source_options: list[SourceOption] = field(default_factory=list)
    remote: list[RemoteProject] = field(default_factory=list)
    # What stands in for an index's package of that name, wherever one is needed.
    linked: dict[str, DirectProject] = field(default_factory=dict)
    indexes: dict[str, Index] = field(default_factory=dict)  # by the package that is bound to it
    overrides: list[Entry] = field(default_factory=list)
    excluded: set[str] = field(default_factory=set)
    metadata: list[dict[str, Any]] = field(default_factory=list)  # as uv's dependency-metadata

    @property
    def direct(self) -> list[DirectProject]:
        return [*self.projects, *self.remote]


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line without its comment, continuations joined, with the number it starts on."""
    start, parts = 0, []
    for number, raw in enumerate([*text.split("\n"), ""], 1):
        line = (_COMMENT.sub("", raw) if "#" in raw else raw).rstrip()
        start = start or number
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if joined := "".join(parts).strip():
                yield start, joined
            start, parts = 0, []


def split_hashes(line: str, origin: str) -> tuple[str, frozenset[str]]:
    """A requirement line without its --hash options, and their sha256 values."""
    hashes = [value.lower() for value in _HASH.findall(line)]
    for value in hashes:
        if not re.fullmatch(r"sha256:[0-9a-f]{64}", value):
            raise InputError(f"{origin}: {value} is not a sha256 hash", "Use sha256:<64 digits>.")
    return _HASH.sub("", line).strip(), frozenset(value[7:] for value in hashes)


def _direct(text: str, origin: str, folder: Path, hashes: frozenset[str]) -> DirectProject | None:
    place, *condition = (part.strip() for part in _MARKER.split(text, maxsplit=1))
    local, remote = _LOCAL.fullmatch(place), _REMOTE.fullmatch(place)
    try:
        marker = Marker(condition[0]) if condition and (local or remote) else None
    except InvalidMarker:
        raise InputError(f'{origin}: "{condition[0]}" is not a marker', "Correct it.") from None
    if local:
        is_url = local[2].startswith("file:")
        path = folder / (unquote(urlsplit(local[2]).path) if is_url else local[2])
        if not path.exists():
            raise InputError(f"{origin}: {path} does not exist", "Correct the path.")
        return LocalProject(path.resolve(), local[1] or local[3] or "", origin, marker)
    if not remote:
        return None
    address, fragment = parse_address(remote[3], origin)
    extras = remote[2] or "".join(fragment.get("egg", "").partition("[")[1:])
    hashes |= {fragment["sha256"].lower()} if "sha256" in fragment else set()
    return RemoteProject(address, extras, origin, marker, hashes, text)


def _entry(text: str, origin: str, hashes: frozenset[str] = frozenset()) -> Entry:
    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        raise InputError(
            f'{origin}: "{redact(text)}" is not a requirement: {str(error).splitlines()[0]}',
            'Write it like "name==1.2" or "name[extra]>=1", or "./folder" for a project.',
        ) from None
    return Entry(requirement, origin, hashes)


def _limit(found: Requirements, text: str, origin: str, folder: Path) -> Entry:
    """A constraint or an override. One with an address says where the package comes from."""
    text, hashes = split_hashes(text, origin)
    entry = _entry(text, origin, hashes)
    if entry.requirement.url and (project := _direct(text, origin, folder, hashes)):
        found.linked[entry.name] = project
    return entry


def _add(found: Requirements, line: str, origin: str, folder: Path, *, constraint: bool) -> None:
    text, hashes = split_hashes(line, origin)
    if constraint:
        found.constraints.append(_limit(found, line, origin, folder))
    elif isinstance(project := _direct(text, origin, folder, hashes), LocalProject):
        found.projects.append(project)
    elif project:
        found.remote.append(project)
    else:
        found.wanted.append(_entry(text, origin, hashes))


def _read(found: Requirements, path: Path, seen: set[tuple[Path, bool]], constraint: bool) -> None:
    if (path.resolve(), constraint) in seen:
        return
    seen.add((path.resolve(), constraint))
    if path.name in (PYPROJECT, "uv.lock", "poetry.lock", "pylock.toml"):
        raise InputError(
            f"{path} is not a requirements file", "Give its folder as `project`, in format 2."
        )
    for number, line in logical_lines(read_text(path)):
        origin = f"{path}:{number}"
        match = _OPTION.fullmatch(line)
        option, value = (match[1], match[2].strip("'\"")) if match else ("", line)
        if option in ("", "-e", "--editable"):
            _add(found, value, origin, path.parent, constraint=constraint)
        elif option in ("-r", "--requirement", "-c", "--constraint"):
            if not (path.parent / value).is_file():
                raise InputError(
                    f"{origin}: no such file: {redact(value)}", "Give a path relative to this file."
                )
            _read(found, path.parent / value, seen, constraint or option in ("-c", "--constraint"))
        elif option in SOURCE_OPTIONS:
            found.source_options.append(SourceOption(option, value, origin))
        elif option not in _NEEDLESS_OPTIONS:
            raise InputError(f"{origin}: podbake does not take {option}", "Remove the line.")


def read_requirements(path: Path) -> Requirements:
    found = Requirements()
    _read(found, path, set(), constraint=False)
    return found


def extras_in(text: str) -> set[str]:
    """From "[a, b]"."""
    return {canonicalize_name(extra) for extra in re.findall(r"[\w.-]+", text)}


def project_of(venv: Venv) -> Project | None:
    if venv.project is None:
        return None
    project = Project(venv.project.parent if venv.project.is_file() else venv.project)
    if not (project.path.is_file() or project.is_package):
        raise InputError(
            f"{venv.profile_path}: venv.{venv.name}.project: {project.folder} has no {PYPROJECT}",
            "Give its folder, relative to the profile. For requirements.txt: `requirements-file`.",
        )
    return project


def source_address(source: dict[str, Any], origin: str) -> Address:
    """From an entry of [tool.uv.sources] that has `git` or `url`."""
    url = f"git+{source['git'].removeprefix('git+')}" if "git" in source else source["url"]
    address, _ = parse_address(url, origin)
    revision = source.get("rev") or source.get("tag") or source.get("branch") or address.revision
    return Address(address.url, revision, source.get("subdirectory", address.subdirectory))


@dataclass
class _Links:
    """Follows [tool.uv.sources] from project to project."""

    found: Requirements
    markers: dict[str, str]
    seen: set[tuple[Path, frozenset[str]]] = field(default_factory=set)

    def follow(self, project: Project, extras: Collection[str], groups: Collection[str]) -> None:
        if (visit := (project.folder, frozenset([*extras, *groups]))) in self.seen:
            return
        self.seen.add(visit)
        needs = project.needs(extras, groups, self.markers)
        if not project.states_needs:
            needs += map(Requirement, sorted(project.sourced - {project.name}))
        for need in needs:
            source = project.source_of(canonicalize_name(need.name), visit[1], self.markers)
            with well_formed(project.path):
                self._link(project, need, source)

    def want(self, project: Project, needs: list[Requirement]) -> None:
        self.found.wanted += [Entry(need, str(project.path)) for need in needs]

    def _link(self, project: Project, need: Requirement, source: dict[str, Any]) -> None:
        name, origin, found = canonicalize_name(need.name), str(project.path), self.found
        if index := source.get("index"):
            found.indexes[name] = Index(project.index_url(index), index)
        elif source.keys() & {"git", "url"}:
            found.linked[name] = RemoteProject(source_address(source, origin), "", origin)
        elif place := source.get("path") or need.url:
            text = place.as_uri() if isinstance(place, Path) else place
            if linked := _direct(text, origin, project.folder, frozenset()):
                found.linked[name] = linked
            if isinstance(linked, LocalProject) and linked.path.is_dir():
                other, extras = Project(linked.path), set(map(canonicalize_name, need.extras))
                if other.declines_packaging or source.get("package") is False:
                    del found.linked[name]
                    found.excluded.add(name)
                    self.want(other, other.needs(extras, (), self.markers))
                self.follow(other, extras, ())


def _add_project(found: Requirements, project: Project, venv: Venv, links: _Links) -> None:
    project.refuse_unknown(venv.extras, venv.groups)
    root, origin = project.root, str(project.root.path)
    settings = root.table("tool", "uv")
    with well_formed(root.path):
        found.overrides += [
            _entry(line, origin) if project.lock_file else _limit(found, line, origin, root.folder)
            for line in settings.get("override-dependencies", ())
            if isinstance(line, str)
        ]
        found.excluded |= {
            canonicalize_name(name)
            for name in settings.get("exclude-dependencies", ())
            if isinstance(name, str)
        }
        found.metadata += settings.get("dependency-metadata", ())
    if project.lock_file:
        # Wheels may ask for such a member, and uv installs only what it needs.
        found.excluded |= {str(each.name) for each in root.members[1:] if each.declines_packaging}
        return
    for line in settings.get("constraint-dependencies", ()):
        _add(found, line, origin, root.folder, constraint=True)
    in_groups = {*project.groups, *root.groups}.issuperset(venv.groups)
    if not (in_groups and (project.is_package or project.states_needs or root.members[1:])):
        raise InputError(
            f"{project.path}: [project] does not list these dependencies, and there is no lock",
            f"List them there, or if it is Poetry's run `poetry lock` in {project.folder}.",
        )
    markers = venv.target.markers
    if project.is_package:
        extras = f"[{','.join(venv.extras)}]" if venv.extras else ""
        found.projects.append(LocalProject(project.folder, extras, str(project.path)))
        lines = (line for name in venv.groups for line in project.group(name))
        found.wanted += [_entry(line, str(project.path)) for line in lines]
    else:
        links.want(project, project.needs(venv.extras, venv.groups, markers))
    if not project.name:  # a workspace's bare root stands for its members
        members = [member for member in project.members[1:] if member.name]
        links.want(project, [Requirement(str(m.name)) for m in members if m.is_package])
        for member in members:
            if member.is_package:
                found.linked[str(member.name)] = LocalProject(member.folder, "", origin)
            else:
                links.want(member, member.needs((), (), markers))
            links.follow(member, (), ())
    links.follow(project, venv.extras, venv.groups)


def requirements_of(venv: Venv) -> Requirements:
    """Everything that the venv asks for, but for what a project's own lock settles."""
    found = read_requirements(venv.requirements_file) if venv.requirements_file else Requirements()
    if found.source_options:
        places = ", ".join(f"{item.origin} ({item.option})" for item in found.source_options)
        raise InputError(
            f"a requirements file may not choose where packages come from: {places}",
            "Set mirrors for pip or uv (PIP_INDEX_URL, pip.conf, uv.toml). In the profile, use "
            '`find-links`, torch = "cpu" or "cu129", or [index.NAME] with `sources`.',
        )
    origin, folder = f"{venv.profile_path} (venv.{venv.name})", venv.profile_path.parent
    for lines, constraint in ((venv.requirements, False), (venv.constraints, True)):
        for line in lines:
            _add(found, " ".join(line.split()), origin, folder, constraint=constraint)
    markers = venv.target.markers
    found.projects = [item for item in found.projects if holds(item.marker, markers)]
    found.remote = [item for item in found.remote if holds(item.marker, markers)]
    links = _Links(found, markers)
    if project := project_of(venv):
        _add_project(found, project, venv, links)
    for item in found.projects:
        if item.path.is_dir():
            links.follow(Project(item.path), extras_in(item.extras), ())
    own = [_limit(found, line, origin, folder) for line in venv.overrides]
    replaced = {entry.name for entry in own}
    found.overrides = [*(each for each in found.overrides if each.name not in replaced), *own]
    found.excluded |= set(venv.exclude)
    found.indexes |= {name: Index(venv.indexes[at], at) for name, at in venv.sources.items()}
    named = {item.key for item in found.direct} if found.linked else set()
    found.linked = {
        name: item
        for name, item in found.linked.items()
        if holds(item.marker, markers) and item.key not in named and name not in found.excluded
    }
    return found
