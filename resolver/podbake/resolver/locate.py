"""Finding the files that could serve a pin."""

import os
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import tomli
from packaging import tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from podbake.core.errors import InputError
from podbake.core.platform import Platform
from podbake.core.torch import TORCH_FAMILY
from podbake.resolver.lock import Pin
from podbake.resolver.origins import Candidate, file_name
from podbake.resolver.profile import Venv
from podbake.resolver.pyproject import Project
from podbake.resolver.requirements import project_of, requirements_of
from podbake.resolver.sources import Index, Sources, user_sources
from podbake.resolver.torch import is_flavour

SUPPLY_HINT = (
    "Build a wheel for it on Linux (`pip wheel --no-deps -w wheels NAME` in a container "
    'like the image), put it beside the profile, and add find-links = ["wheels"] to the profile.'
)
_OLD_NAMES = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


def sources_of(venv: Venv) -> Sources:
    for link in venv.find_links:
        if "://" not in link and not Path(link).exists():
            raise InputError(
                f"{venv.profile_path}: find-links names {link}, which does not exist",
                "Give a folder of wheels, relative to the profile.",
            )
    requirements = requirements_of(venv)
    projects = [Project(item.path) for item in requirements.projects if item.path.is_dir()]
    roots = [each.root for each in (project_of(venv), *projects) if each]
    above = (folder for folder in venv.profile_path.parents if (folder / "uv.toml").is_file())
    sources = user_sources([*(root.folder for root in roots), *islice(above, 1)])
    # A member's own index serves only what is bound to it, but may want its login.
    named = (pair for root in roots for each in root.members[1:] for pair in each.indexes.items())
    indexes = (*sources.project_indexes, *(Index(url, name, explicit=True) for name, url in named))
    sources = replace(sources, bound=requirements.indexes, project_indexes=indexes)
    return sources.with_links(venv.find_links, only=venv.no_index)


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


def pylock_files(package: dict[str, Any], folder: Path) -> list[Candidate]:
    """The files of one package of a pylock.toml that lies in `folder`."""
    files = []
    for entry in (
        *package.get("wheels", []),
        *filter(None, map(package.get, ("sdist", "archive"))),
    ):
        location = entry.get("url") or os.path.normpath(folder / entry["path"])
        filename = entry.get("name") or file_name(location)
        sha256 = entry.get("hashes", {}).get("sha256")
        files.append(Candidate(filename, location, sha256 and sha256.lower(), entry.get("size")))
    return files


def release_options(venv: Venv, sources: Sources | None = None) -> tuple[str, ...]:
    """For uv. An index of the profile's own, or PyTorch's, seldom states a date, so is exempt."""
    if not venv.released_before:
        return ()
    exempt = [*sources.bound] if sources else []
    exempt += TORCH_FAMILY if sources and is_flavour(venv.torch) else ()
    undated = (f"--exclude-newer-package={name}=false" for name in exempt)
    return f"--exclude-newer={venv.released_before}T00:00:00Z", *undated


def resolve_files(
    lines: Sequence[str],
    target: Platform,
    sources: Sources,
    options: tuple[str, ...],
    bound: Sequence[str] = (),
    limits: Sequence[str] = (),
) -> dict[Pin, list[Candidate]]:
    """What meets the lines, with its files. uv knows the indexes; a pylock.toml says where."""
    from podbake.resolver.uvtool import index_options, run_uv_apart, target_options

    with tempfile.TemporaryDirectory(prefix="podbake-") as scratch:
        output = Path(scratch, "pylock.toml")
        command = ["pip", "compile", "-", "--python", sys.executable, f"-o{output}"]
        command += [*target_options(target), *index_options(sources), *options]
        if limits:
            Path(scratch, "limits.txt").write_text("\n".join(limits), encoding="utf-8")
            command += ["--constraints", f"{scratch}/limits.txt"]
        run_uv_apart(command, sources, stdin="\n".join(lines), bound=bound)
        return {
            Pin(package["name"], package["version"], frozenset()): pylock_files(
                package, Path(scratch)
            )
            for package in tomli.loads(output.read_text(encoding="utf-8")).get("packages", [])
        }


def ask_indexes(
    pins: list[Pin], target: Platform, sources: Sources, options: tuple[str, ...]
) -> dict[str, list[Candidate]]:
    """Each pin's files, its sdist too."""
    lines, bound = [pin.exact for pin in pins], [p.name for p in pins if p.name in sources.bound]
    found = resolve_files(lines, target, sources, ("--no-deps", *options), bound)
    return {pin.name: files for pin, files in found.items()}
