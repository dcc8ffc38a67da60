"""pylock.toml, as PEP 751 gives it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

from podbake.core.errors import InputError
from podbake.core.files import read_toml, sha256_of
from podbake.resolver.locate import pylock_files
from podbake.resolver.lock import Lock, Pin
from podbake.resolver.origins import Address, Candidate
from podbake.resolver.profile import Venv
from podbake.resolver.pyproject import Project, holds
from podbake.resolver.requirements import requirements_of


def _hashed(file: Candidate) -> Candidate:
    """uv states no hash for a file of a local folder."""
    if file.sha256 or not Path(file.location).is_file():
        return file
    return replace(file, sha256=sha256_of(Path(file.location)))


def _version_of(filename: str) -> str:
    parse = parse_wheel_filename if filename.endswith(".whl") else parse_sdist_filename
    return str(parse(filename)[1])


def lock_of(packages: list[dict[str, Any]], folder: Path) -> Lock:
    """From entries of `packages`, each of which is to be installed."""
    pins, commits, adopted = {}, {}, {}
    origins: dict[str, Path | Address] = {}
    needed_by: dict[str, set[str]] = {}
    for package in packages:
        for need in package.get("dependencies", ()):
            parents = needed_by.setdefault(canonicalize_name(need["name"]), set())
            parents.add(canonicalize_name(package["name"]))
    for package in packages:
        name, version = str(canonicalize_name(package["name"])), package.get("version")
        files = tuple(map(_hashed, pylock_files(package, folder)))
        hashes = frozenset(file.sha256 for file in files if file.sha256)
        if directory := package.get("directory"):
            path = (folder / directory["path"] / directory.get("subdirectory", "")).resolve()
            if not path.is_dir():
                raise ValueError(f"{name} is to come from {path}, which does not exist")
            origins[name], version = path, Project(path).version
        elif vcs := package.get("vcs"):
            if vcs["type"] != "git":
                raise ValueError(f"{name} comes from {vcs['type']}, and podbake reads only git")
            commits[name] = commit = vcs["commit-id"]
            url = vcs.get("url") or str(folder / vcs["path"])
            origins[name] = address = Address(url, commit, vcs.get("subdirectory", ""))
            hashes = frozenset([address.commit_digest(commit)])
        elif archive := package.get("archive"):
            origins[name] = Address(files[0].location, None, archive.get("subdirectory", ""))
        if name in pins:
            raise ValueError(f"it has {name} twice for this platform")
        version = version or (_version_of(files[0].filename) if files else "0")
        via = tuple(sorted(needed_by.get(name, set()) - {name}))
        pins[name], adopted[name] = Pin(name, version, hashes, via), files
    return Lock(pins, commits=commits, origins=origins, adopted=adopted)


def selected(document: dict[str, Any], venv: Venv) -> list[dict[str, Any]]:
    groups = {*venv.groups, *document.get("default-groups", ())}
    chosen = {"extras": frozenset(venv.extras), "dependency_groups": frozenset(groups)}
    environment: Mapping[str, Any] = {**venv.target.markers, **chosen}
    return [
        package
        for package in document["packages"]
        if "marker" not in package or Marker(package["marker"]).evaluate(environment, "lock_file")
    ]


def refuse_other_platform(
    path: Path,
    python: str,
    environments: list[str],
    venv: Venv,
    allows: Callable[[str, str], bool] = lambda python, version: version in SpecifierSet(python),
) -> None:
    target = venv.target
    # Until base.lock is written, the patch release of a supplied Python is not known.
    patches = [target.python_patch] if target.python_patch else [0, 99]
    if not any(allows(python, f"{target.python}.{patch}") for patch in patches):
        has = target.python_full_version if target.python_patch else target.python
        raise InputError(
            f"{path} is for Python {python}, and venv {venv.name} has {has}",
            f"Set `python` under [base] in {venv.profile_path}.",
        )
    if environments and not any(holds(marker, target.markers) for marker in environments):
        raise InputError(
            f"{path} is only for {' or '.join(environments)}, which {target} on Linux is not",
            "Lock the project for that platform too.",
        )


def read_pylock(path: Path, project: Project, venv: Venv) -> Lock | str:
    """The lock, or why it is out of date."""
    document = read_toml(path)
    if not document["lock-version"].startswith("1."):
        raise InputError(
            f"{path}: format {document['lock-version']} is unknown", "Upgrade podbake."
        )
    python, environments = document.get("requires-python", ""), document.get("environments", [])
    refuse_other_platform(path, python, environments, venv)
    lock, requirements = lock_of(selected(document, venv), path.parent), requirements_of(venv)
    settled = {*requirements.excluded, *lock.origins, *(e.name for e in requirements.overrides)}
    for need in project.needs(venv.extras, venv.groups, venv.target.markers):
        pin = lock.pins.get(name := canonicalize_name(need.name))
        met = pin and need.specifier.contains(pin.version, prereleases=True)
        if not met and name not in settled:
            return f"the project asks for {need.name}{need.specifier}, and it has {pin or 'none'}"
    return lock
