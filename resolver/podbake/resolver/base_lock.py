"""The format of base.lock: what lies under and beside the venvs, by hash and with no address."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from podbake.core.cache import key_of
from podbake.core.errors import InputError
from podbake.core.files import read_toml
from podbake.core.text import counted

BASE_LOCK_VERSION = 2
_SHA256 = "[0-9a-f]{64}"
_RELATIVE_PATH = r"(?!.*\.\./)[\w.+~%-]+(/[\w.+~%-]+)*"


@dataclass(frozen=True)
class SystemPin:
    """A Debian package, or one of conda-forge's."""

    name: str
    version: str
    sha256: str
    file: str  # its path in any mirror

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


@dataclass(frozen=True)
class PinSet:
    """What one layer installs."""

    inputs: str  # a digest of what was asked for, and of the pins below
    pins: Mapping[str, SystemPin] = field(default_factory=dict)

    @property
    def digest(self) -> str:
        return key_of(sorted(pin.sha256 for pin in self.pins.values()))


@dataclass(frozen=True)
class BaseLock:
    # Of a base from a registry. Format 1 has only the first two.
    inputs: str | None = None
    digest: str | None = None
    glibc: str | None = None
    pythons: tuple[str, ...] = ()  # full versions, the one that comes first on PATH first
    # The digests of the images that files come from, by a digest of their names.
    images: Mapping[str, str] = field(default_factory=dict)
    sets: Mapping[str, PinSet] = field(default_factory=dict)

    def render(self) -> str:
        beyond_format_1 = self.glibc or self.images or self.sets or not self.digest
        head = {"format": 2 if beyond_format_1 else 1, "inputs": self.inputs, "digest": self.digest}
        head |= {"glibc": self.glibc}
        lines = ["# Written by `podbake lock`.", *_assignments({**head, "pythons": self.pythons})]
        lines += ["", "[images]", *_assignments(self.images)] if self.images else []
        for name, pinned in self.sets.items():
            table = f"sets.{json.dumps(name)}"
            lines += ["", f"[{table}]", f'inputs = "{pinned.inputs}"', f"[{table}.pins]"]
            lines += [
                f"{json.dumps(name)} = {json.dumps([pin.version, pin.sha256, pin.file])}"
                for name, pin in sorted(pinned.pins.items())
            ]
        return "\n".join(lines) + "\n"

    def python_patch(self, python: str) -> int | None:
        """Of a Python that this lock supplies."""
        pin = self.sets.get(f"python-{python}", PinSet("")).pins.get("python")
        return patch_of(pin.version) if pin else None


def patch_of(version: str) -> int:
    return int(match[1]) if (match := re.match(r"\d+\.\d+\.(\d+)", version)) else 0


def _assignments(values: Mapping[str, object]) -> Iterator[str]:
    return (f"{key} = {json.dumps(value)}" for key, value in values.items() if value)


def _checked(value: Any, pattern: str, meaning: str) -> str:
    if not isinstance(value, str) or not re.fullmatch(pattern, value):
        raise ValueError(f"{value!r} is not {meaning}")
    return value


def _pin(name: str, version: Any, sha256: Any, file: Any) -> SystemPin:
    return SystemPin(
        _checked(name, r"\w[\w.+-]*", "a package's name"),
        _checked(version, r"\w[\w.+~:!-]*", "a version"),
        _checked(sha256.lower(), _SHA256, "a sha256 hash"),
        _checked(file, _RELATIVE_PATH, "a path in a mirror"),
    )


def _parsed(document: dict[str, Any]) -> BaseLock:
    def digest(value: object) -> str:
        return _checked(value, f"sha256:{_SHA256}", "a sha256 digest")

    sets = {
        name: PinSet(table["inputs"], {key: _pin(key, *row) for key, row in table["pins"].items()})
        for name, table in document.get("sets", {}).items()
    }
    return BaseLock(
        document.get("inputs"),
        digest(document.get("digest")) if "inputs" in document else None,
        _checked(document["glibc"], r"2\.\d+", "a glibc") if "glibc" in document else None,
        tuple(_checked(each, r"3\.\d+\.\d+", "a Python") for each in document.get("pythons", ())),
        {name: digest(value) for name, value in document.get("images", {}).items()},
        sets,
    )


def read_base_lock(path: Path) -> BaseLock | None:
    """None if there is no such file."""
    if not path.is_file():
        return None
    document, hint = read_toml(path), "Restore the file, or delete it and run `podbake lock`."
    if not isinstance(version := document.get("format"), int):
        raise InputError(f"{path}: it has no `format`", hint)
    if not 1 <= version <= BASE_LOCK_VERSION:
        raise InputError(f"{path}: format {version} is unknown", "Upgrade podbake.")
    try:
        return _parsed(document)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = error if isinstance(error, ValueError) else "an entry is incomplete"
        raise InputError(f"{path}: {cause}", hint) from None


def describe_base_changes(old: BaseLock, new: BaseLock) -> list[str]:
    def versions(lock: BaseLock) -> dict[str, str]:
        found = {f"image {name[:8]}": digest for name, digest in lock.images.items()}
        for set_name, pinned in lock.sets.items():
            # Debian's packages that are shipped may pass from one layer to another.
            where = f" ({set_name})" if set_name.startswith(("python-", "build-")) else ""
            found |= {f"{name}{where}": pin.version for name, pin in pinned.pins.items()}
        return found | ({"": lock.digest} if lock.digest else {})

    before, after = versions(old), versions(new)
    if new.sets and not before:  # a first lock would fill the screen
        sets = ((name, counted(len(each.pins), "package")) for name, each in new.sets.items())
        images = describe_base_changes(old, replace(new, sets={}))
        return [*images, *(f"+ {name}: {count}" for name, count in sets)]
    changes = []
    for name in sorted({*before, *after}):
        one, other = before.get(name), after.get(name)
        sign = "+" if not one else "-" if not other else "~"
        if one != other:
            changes.append(
                " ".join(filter(None, [sign, name, " -> ".join(filter(None, [one, other]))]))
            )
    return changes
