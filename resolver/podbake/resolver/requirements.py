"""Requirements as people write them, in a profile or in pip's file format."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from podbake.core.errors import InputError
from podbake.core.files import read_text
from podbake.core.text import redact
from podbake.resolver.profile import Venv

_COMMENT = re.compile(r"(^|\s)#.*")
_HASH = re.compile(r"\s--hash[=\s]+(\S+)")
_OPTION = re.compile(r"(--[\w-]+|-\w)[=\s]*(.*)")
_LOCAL = re.compile(r"(?:[\w.-]+(\[.*?\])?\s*@\s*)?((?:\.|/|file:).*?|[^@:]*/[^@:]*?)(\[.*\])?")
_SOURCE_OPTIONS = {"-i", "--index-url", "--extra-index-url", "-f", "--find-links", "--no-index"}
_SOURCE_OPTIONS |= {"--trusted-host"}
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


def _add(found: Requirements, line: str, origin: str, folder: Path, *, constraint: bool) -> None:
    text, hashes = split_hashes(line, origin)
    if not constraint and (local := _LOCAL.fullmatch(text)):
        is_url = local[2].startswith("file:")
        path = folder / (unquote(urlsplit(local[2]).path) if is_url else local[2])
        if not path.exists():
            raise InputError(f"{origin}: {path} does not exist", "Correct the path.")
        found.projects.append(LocalProject(path.resolve(), local[1] or local[3] or "", origin))
        return
    if "://" in text:
        raise InputError(
            f"{origin}: {redact(text)} names an address, and a lock holds none",
            "Download or clone it beside the profile, and give its path, such as ./vendor/name.",
        )
    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        raise InputError(
            f'{origin}: "{text}" is not a requirement: {str(error).splitlines()[0]}',
            'Write it like "name==1.2" or "name[extra]>=1", or "./folder" for a local project.',
        ) from None
    (found.constraints if constraint else found.wanted).append(Entry(requirement, origin, hashes))


def _read(found: Requirements, path: Path, seen: set[tuple[Path, bool]], constraint: bool) -> None:
    if (path.resolve(), constraint) in seen:
        return
    seen.add((path.resolve(), constraint))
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
        elif option in _SOURCE_OPTIONS:
            found.source_options.append(SourceOption(option, value, origin))
        elif option not in _NEEDLESS_OPTIONS:
            raise InputError(f"{origin}: podbake does not take {option}", "Remove the line.")


def read_requirements(path: Path) -> Requirements:
    found = Requirements()
    _read(found, path, set(), constraint=False)
    return found


def requirements_of(venv: Venv) -> Requirements:
    """Everything that the venv asks for, from its list and its file."""
    found = read_requirements(venv.requirements_file) if venv.requirements_file else Requirements()
    if found.source_options:
        places = ", ".join(f"{item.origin} ({item.option})" for item in found.source_options)
        raise InputError(
            f"a requirements file may not choose where packages come from: {places}",
            "Set indexes for pip or uv (PIP_INDEX_URL, pip.conf, uv.toml), and use `find-links` "
            'or torch = "cpu" in the profile.',
        )
    origin = f"{venv.profile_path} (venv.{venv.name})"
    for lines, constraint in ((venv.requirements, False), (venv.constraints, True)):
        for line in lines:
            _add(
                found,
                " ".join(line.split()),
                origin,
                venv.profile_path.parent,
                constraint=constraint,
            )
    return found
