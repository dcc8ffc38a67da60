"""The lock format: a hashed requirements file under a short header."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from podbake.core.errors import InputError
from podbake.core.files import read_text
from podbake.core.platform import Platform
from podbake.core.text import redact
from podbake.resolver.origins import Address, Candidate
from podbake.resolver.pyproject import holds
from podbake.resolver.requirements import SOURCE_OPTIONS, logical_lines, split_hashes
from podbake.resolver.sources import Index

LOCK_VERSION = 1
AS_GIVEN = "-"  # in place of a build backend's pin
_HEADER = re.compile(r"^# (podbake-lock|inputs|python|platform|torch): *(\S+) *$", re.MULTILINE)
_BUILT = re.compile(r"^# built: (\S+) with (\S+) *$", re.MULTILINE)
_PROJECT = re.compile(r"^# project: (\S+) from (\S+) *$", re.MULTILINE)
_COMMIT = re.compile(r"^# commit: (\S+) at ([0-9a-f]{40,64}) *$", re.MULTILINE)
_COMPILED = re.compile(r"^# compiled: (\S+)(?: with (.*))? *$", re.MULTILINE)
_PIN = re.compile(r"([A-Za-z0-9][\w.-]*)(?:\[.*?\])?\s*===?\s*([^\s;]+)\s*(?:;(.*))?")
_VIA = re.compile(r"\s+# via (.*)")
_RELOCK = "Restore the file, or delete it and run `podbake lock`."
_NOT_EXPORTABLE = (
    "A lock holds no path or address. Export it again with --no-emit-project, or delete it and "
    "name the project's folder as `project`."
)


def shortest_chain(name: str, parents: Callable[[str], Sequence[str]]) -> list[str]:
    """From a package that has no parents down to this one."""
    chains, seen = [[name]], {name}
    for chain in chains:
        if not (above := parents(chain[0])):
            return chain
        chains += [[parent, *chain] for parent in above if parent not in seen]
        seen.update(above)
    return chains[-1]


@dataclass(frozen=True)
class Pin:
    name: str
    version: str
    hashes: frozenset[str]  # sha256, in hexadecimal
    via: tuple[str, ...] = ()  # the packages that need it

    def __str__(self) -> str:
        return f"{self.name}=={self.version}"

    @property
    def exact(self) -> str:
        """A requirement that 1.0+cpu does not meet when the pin is 1.0."""
        return f"{self.name}==={self.version}"


@dataclass(frozen=True)
class Lock:
    pins: Mapping[str, Pin] = field(default_factory=dict)
    inputs: str | None = None  # None in a file that another tool wrote
    python: str | None = None
    platform: str | None = None
    torch: str | None = None
    # The packages whose wheel podbake builds, each with the backend that built the locked one.
    built: Mapping[str, str] = field(default_factory=dict)
    # The packages that are named by a path or an address, by its `key`. A folder has no pin in
    # the file, as its code may change.
    projects: Mapping[str, str] = field(default_factory=dict)
    # The packages that are built in the image's base, each with its build requirements.
    compiled: Mapping[str, tuple[Pin, ...]] = field(default_factory=dict)
    commits: Mapping[str, str] = field(default_factory=dict)  # of those that come from git

    # The rest is in no file of podbake's: `require_current` takes it from the profile and project.
    origins: Mapping[str, Path | Address] = field(default_factory=dict)
    roots: Mapping[str, frozenset[str]] = field(default_factory=dict)  # asked for, with extras
    # What another tool locked, with the files that it names. An sdist's hash may be all it has.
    adopted: Mapping[str, tuple[Candidate, ...]] = field(default_factory=dict, compare=False)
    indexes: Mapping[str, Index] = field(default_factory=dict)  # by package

    def folder_of(self, name: str) -> Path | None:
        """Where a local project's code lies."""
        origin = self.origins.get(name)
        return origin if isinstance(origin, Path) and origin.is_dir() else None

    @property
    def pins_digest(self) -> str:
        """Tells locks apart by what they install, whatever their comments and line ends."""
        lines = sorted(f"{pin} {' '.join(sorted(pin.hashes))}\n" for pin in self.pins.values())
        return hashlib.sha256("".join(lines).encode()).hexdigest()

    def chain(self, name: str) -> list[str]:
        """A shortest chain of packages that ends at `name` and starts at one that none needs."""
        return shortest_chain(name, lambda each: self.pins[each].via if each in self.pins else ())

    def render(self) -> str:
        header = {
            "podbake-lock": LOCK_VERSION,
            "inputs": self.inputs,
            "python": self.python,
            "platform": self.platform,
            "torch": self.torch,
        }
        lines = ["# Written by `podbake lock`. Install it with --no-deps."]
        lines += [f"# {key}: {value}" for key, value in header.items() if value]
        lines += [f"# built: {name} with {backend}" for name, backend in sorted(self.built.items())]
        lines += sorted(f"# project: {name} from {key}" for key, name in self.projects.items())
        lines += [f"# commit: {name} at {commit}" for name, commit in sorted(self.commits.items())]
        for name, tools in sorted(self.compiled.items()):
            pinned = (f" with {pin} --hash=sha256:{min(pin.hashes)}" for pin in tools)
            lines += [f"# compiled: {name}{each}" for each in [*pinned] or [""]]
        for _, pin in sorted(self.pins.items()):
            hashes = (f"    --hash=sha256:{value}" for value in sorted(pin.hashes))
            lines.append(" \\\n".join([str(pin), *hashes]))
            if pin.via:
                lines.append(f"    # via {', '.join(pin.via)}")
        return "\n".join(lines) + "\n"


def _via(lines: list[str], start: int) -> tuple[str, ...]:
    """The names in the comment under the entry that starts on that line."""
    index = start
    while index < len(lines) and lines[index - 1].rstrip().endswith("\\"):
        index += 1
    match = _VIA.match(lines[index]) if index < len(lines) else None
    names = (name.strip() for name in match[1].split(",")) if match else ()
    return tuple(name for name in names if re.fullmatch(r"\w[\w.-]*", name))


def parse_pins(
    text: str, source: str, markers: Mapping[str, str] | None = None
) -> Iterator[tuple[str, Pin]]:
    """Each pin whose marker holds, with its file and line."""
    lines = text.split("\n")
    for number, line in logical_lines(text):
        origin = f"{source}:{number}"
        if re.split(r"[=\s]", line)[0] in SOURCE_OPTIONS:
            continue  # An export's own index; the hashes hold whichever serves the files.
        pin, hashes = split_hashes(line, origin)
        match = _PIN.fullmatch(pin)
        try:
            if not match:
                raise ValueError
            version = str(Version(match[2]))
            if match[3] and not holds(match[3], markers or Platform().markers):
                continue
        except ValueError:
            is_direct = pin.startswith(("-e", ".")) or "://" in pin
            hint = _NOT_EXPORTABLE if is_direct else _RELOCK
            raise InputError(f'{origin}: "{redact(pin)}" is not name==version', hint) from None
        yield origin, Pin(canonicalize_name(match[1]), version, hashes, _via(lines, number))


@lru_cache(maxsize=32)  # a build reads each lock again for the pins check
def parse_lock(text: str, source: str, markers: tuple[tuple[str, str], ...] = ()) -> Lock:
    header = dict(_HEADER.findall(text))
    version = header.get("podbake-lock", str(LOCK_VERSION))
    if version != str(LOCK_VERSION):
        raise InputError(f"{source}: lock format {version} is unknown", "Upgrade podbake.")
    pins: dict[str, Pin] = {}
    for origin, pin in parse_pins(text, source, dict(markers)):
        if not pin.hashes:
            raise InputError(f"{origin}: {pin} has no hash", _RELOCK)
        earlier = pins.setdefault(pin.name, pin)
        if (earlier.version, earlier.hashes) != (pin.version, pin.hashes):
            raise InputError(f"{origin}: {pin.name} is pinned twice", _RELOCK)
    if not pins and not header:
        raise InputError(f"{source}: the lock is empty", _RELOCK)
    inputs, python, platform, torch = map(header.get, ("inputs", "python", "platform", "torch"))
    projects = {digest: name for name, digest in _PROJECT.findall(text)}
    held = {*pins, *projects.values()}
    built = {name: backend for name, backend in _BUILT.findall(text) if name in held}
    compiled: dict[str, tuple[Pin, ...]] = {}
    for name, line in _COMPILED.findall(text):
        tools = [tool for _, tool in parse_pins(line, f"{source} (compiled: {name})")]
        compiled[name] = (*compiled.get(name, ()), *tools)
    commits = dict(_COMMIT.findall(text))
    adopted = dict.fromkeys(() if inputs else pins, ())
    return Lock(
        pins, inputs, python, platform, torch, built, projects, compiled, commits, adopted=adopted
    )


def read_lock(path: Path, target: Platform | None = None) -> Lock:
    """`target` decides the markers of a file that another tool exported."""
    return parse_lock(read_text(path), str(path), tuple(target.markers.items()) if target else ())


def describe_changes(old: Lock, new: Lock) -> list[str]:
    changes = []
    for name in sorted({*old.pins, *new.pins}):
        before, after = old.pins.get(name), new.pins.get(name)
        if not before or not after:
            changes.append(f"+ {after}" if after else f"- {before}")
        elif before.version != after.version:
            changes.append(f"~ {name} {before.version} -> {after.version}")
        elif before.hashes != after.hashes:
            added, dropped = after.hashes - before.hashes, before.hashes - after.hashes
            changes.append(f"~ {after}: hashes +{len(added)} -{len(dropped)}")
    return changes
