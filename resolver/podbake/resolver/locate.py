"""Finding the files that could serve a pin."""

import os
import sys
import tempfile
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import tomli
from packaging import tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from podbake.core.errors import InputError
from podbake.core.platform import Platform
from podbake.resolver.lock import Pin
from podbake.resolver.profile import Venv
from podbake.resolver.sources import Sources, user_sources

SUPPLY_HINT = (
    "Build a wheel for it on Linux (`pip wheel --no-deps -w wheels NAME` in a container "
    'like the image), put it beside the profile, and add find-links = ["wheels"] to the profile.'
)
_OLD_NAMES = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


@dataclass(frozen=True)
class Candidate:
    filename: str
    location: str = field(repr=False)  # an address or a path
    sha256: str | None = None  # as the index states it
    size: int | None = None


def sources_of(venv: Venv) -> Sources:
    for link in venv.find_links:
        if "://" not in link and not Path(link).exists():
            raise InputError(
                f"{venv.profile_path}: find-links names {link}, which does not exist",
                "Give a folder of wheels, relative to the profile.",
            )
    return user_sources().with_links(venv.find_links, only=venv.no_index)


@cache
def _ranks(target: Platform) -> dict[tags.Tag, int]:
    names = []
    for minor in range(target.glibc_minor, 4, -1):
        names += [f"manylinux_2_{minor}", *filter(None, [_OLD_NAMES.get(minor)])]
    platforms = [f"{name}_{target.architecture.machine}" for name in (*names, "linux")]
    python = tuple(map(int, target.python.split(".")))
    abi = f"cp{python[0]}{python[1]}"
    supported = [
        *tags.cpython_tags(python, [abi], platforms),
        *tags.compatible_tags(python, abi, platforms),
    ]
    return {tag: rank for rank, tag in enumerate(reversed(supported))}


def best_first(pin: Pin, candidates: list[Candidate], target: Platform) -> list[Candidate]:
    """The wheels of this pin that the target can run, in pip's order of preference."""
    ranks, ranked = _ranks(target), []
    for candidate in candidates:
        try:
            name, version, build, wheel_tags = parse_wheel_filename(candidate.filename)
        except InvalidWheelFilename:
            continue
        fits = [ranks[tag] for tag in wheel_tags if tag in ranks]
        if fits and name == pin.name and version == Version(pin.version):
            ranked.append(((max(fits), build), candidate))
    return [candidate for _, candidate in sorted(ranked, key=lambda pair: pair[0], reverse=True)]


def _candidate(entry: dict[str, Any], folder: Path) -> Candidate:
    location = entry.get("url") or os.path.normpath(folder / entry["path"])
    filename = entry.get("name") or unquote(urlsplit(location).path).rpartition("/")[2]
    return Candidate(filename, location, entry.get("hashes", {}).get("sha256"), entry.get("size"))


def ask_indexes(
    pins: list[Pin], target: Platform, sources: Sources, options: tuple[str, ...]
) -> dict[str, list[Candidate]]:
    """Each pin's files, its sdist too. uv knows the indexes; a throwaway pylock.toml says where."""
    from podbake.resolver.uvtool import index_options, run_uv, target_options

    with tempfile.TemporaryDirectory(prefix="podbake-") as scratch:
        output = Path(scratch, "pylock.toml")
        command = ["pip", "compile", "-", "--no-deps", "--python", sys.executable, f"-o{output}"]
        command += [*target_options(target), *index_options(sources), *options]
        run_uv(command, sources, stdin="\n".join(pin.exact for pin in pins))
        packages = tomli.loads(output.read_text(encoding="utf-8")).get("packages", [])
        found = {}
        for package in packages:
            files = [*package.get("wheels", []), *filter(None, [package.get("sdist")])]
            found[package["name"]] = [_candidate(entry, output.parent) for entry in files]
    return found
