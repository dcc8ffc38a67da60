"""The lock format: a hashed requirements file under a short header."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from podbake.core.errors import InputError
from podbake.core.files import read_text
from podbake.core.text import redact
from podbake.resolver.requirements import logical_lines, split_hashes

LOCK_VERSION = 1
AS_GIVEN = "-"  # in place of a build backend's pin
_HEADER = re.compile(r"^# (podbake-lock|inputs|python|platform|torch): *(\S+) *$", re.MULTILINE)
_BUILT = re.compile(r"^# built: (\S+) with (\S+) *$", re.MULTILINE)
_PROJECT = re.compile(r"^# project: (\S+) from (\S+) *$", re.MULTILINE)
_PIN = re.compile(r"([A-Za-z0-9][\w.-]*)\s*==\s*(\S+)")
_VIA = re.compile(r"\s+# via (.*)")
_RELOCK = "Restore the file, or delete it and run `podbake lock`."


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
    # Those of them that are local projects, by the digest of their sources.
    projects: Mapping[str, str] = field(default_factory=dict)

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


def parse_pins(text: str, source: str) -> Iterator[tuple[str, Pin]]:
    """Each pin with its file and line."""
    lines = text.split("\n")
    for number, line in logical_lines(text):
        origin = f"{source}:{number}"
        pin, hashes = split_hashes(line, origin)
        match = _PIN.fullmatch(pin)
        try:
            if not match:
                raise InvalidVersion
            version = str(Version(match[2]))
        except InvalidVersion:
            raise InputError(f'{origin}: "{redact(pin)}" is not name==version', _RELOCK) from None
        yield origin, Pin(canonicalize_name(match[1]), version, hashes, _via(lines, number))


@lru_cache(maxsize=32)  # a build reads each lock again for the pins check
def parse_lock(text: str, source: str) -> Lock:
    header = dict(_HEADER.findall(text))
    version = header.get("podbake-lock", str(LOCK_VERSION))
    if version != str(LOCK_VERSION):
        raise InputError(f"{source}: lock format {version} is unknown", "Upgrade podbake.")
    pins: dict[str, Pin] = {}
    for origin, pin in parse_pins(text, source):
        if not pin.hashes:
            raise InputError(f"{origin}: {pin} has no hash", _RELOCK)
        earlier = pins.setdefault(pin.name, pin)
        if (earlier.version, earlier.hashes) != (pin.version, pin.hashes):
            raise InputError(f"{origin}: {pin.name} is pinned twice", _RELOCK)
    if not pins and not header:
        raise InputError(f"{source}: the lock is empty", _RELOCK)
    inputs, python, platform, torch = map(header.get, ("inputs", "python", "platform", "torch"))
    built = {name: backend for name, backend in _BUILT.findall(text) if name in pins}
    projects = {digest: name for name, digest in _PROJECT.findall(text)}
    return Lock(pins, inputs, python, platform, torch, built, projects)


def read_lock(path: Path) -> Lock:
    return parse_lock(read_text(path), str(path))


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
