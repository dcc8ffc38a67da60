"""A profile in the making, and its text."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli_w

from podbake.resolver.profile_file import PROFILE_VERSION

_WIDTH = 100
_ORDER = ["name", "description", "no-index", "find-links", "args", "env", "labels", "user"]
_ORDER += ["workdir", "entrypoint", "cmd", "expose", "volumes", "healthcheck", "stop-signal"]


@dataclass
class Draft:
    """Its values are a profile's, but that a `Path` stands for a file on this host."""

    top: dict[str, Any] = field(default_factory=dict)
    base: dict[str, Any] = field(default_factory=dict)
    venv: dict[str, Any] = field(default_factory=dict)
    files: list[dict[str, Any]] = field(default_factory=list)

    def render(self, folder: Path) -> str:
        """For a profile.toml in this folder."""
        top = {"format": PROFILE_VERSION, **{key: self.top.get(key) for key in _ORDER}}
        tables = [("", top), *[("[base]\n", self.base)] * any(self.base.values())]
        tables += [("[venv.main]\n", self.venv), *(("[[files]]\n", each) for each in self.files)]
        return "\n".join(header + "".join(_lines(table, folder)) for header, table in tables)


def extend(table: dict[str, Any], key: str, values: Iterable[object]) -> None:
    table[key] = list(dict.fromkeys([*table.get(key, ()), *values]))


def relative(path: Path, folder: Path) -> str:
    return os.path.relpath(os.path.abspath(path), folder.resolve())


def spelt(value: object, folder: Path = Path()) -> str:
    """As TOML on one line. tomli_w gives each item of a list a line of its own."""
    if isinstance(value, Mapping):
        pairs = (f"{_key(key)} = {spelt(item, folder)}" for key, item in value.items())
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list):
        return f"[{', '.join(spelt(item, folder) for item in value)}]"
    plain = relative(value, folder) if isinstance(value, Path) else value
    return tomli_w.dumps({"_": plain}).removeprefix("_ = ").removesuffix("\n")


def _key(name: str) -> str:
    return tomli_w.dumps({name: 0}).removesuffix(" = 0\n")


def _lines(table: Mapping[str, object], folder: Path) -> Iterator[str]:
    for key, value in table.items():
        if not value:
            continue
        line = f"{key} = {spelt(value, folder)}"
        if len(line) > _WIDTH and isinstance(value, Mapping):
            yield from (f"{key}.{_key(name)} = {spelt(item)}\n" for name, item in value.items())
        elif len(line) > _WIDTH and isinstance(value, list):
            rows = [" "]
            for item in (f" {spelt(each, folder)}," for each in value):
                rows += [" "] * (len(rows[-1] + item) > _WIDTH and rows[-1] != " ")
                rows[-1] += item
            yield "\n".join([f"{key} = [", *rows, "]\n"])
        else:
            yield f"{line}\n"
