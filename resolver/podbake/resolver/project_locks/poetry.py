"""poetry.lock, of Poetry 1.3 and later."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from podbake.core.files import read_toml
from podbake.resolver.lock import Lock
from podbake.resolver.profile import Venv
from podbake.resolver.project_locks.pylock import lock_of, refuse_other_platform
from podbake.resolver.pyproject import Project, by_name, holds
from podbake.resolver.sources import Index

_CLAUSE = re.compile(r"(\^|~=?|[<>=!]=?|)\s*(\d[\w.*+!-]*)")
_Table = dict[str, Any]


def _content_hashes(project: Project) -> Iterator[str]:
    """As Poetry sums up a pyproject.toml: with [dependency-groups], and as it did before those."""
    stated, poetry = project.table("project"), project.table("tool", "poetry")
    keys = ("requires-python", "dependencies", "optional-dependencies")
    standard = {key: stated[key] for key in keys if key in stated}
    always = ("dependencies", "source", "extras", "dev-dependencies")
    own = {key: poetry[key] for key in (*always, "group") if key in poetry}
    for groups in (project.table("dependency-groups"), {}):
        content: _Table = {
            k: v for k, v in (("project", standard), ("dependency-groups", groups)) if v
        }
        content = {**content, "tool": {"poetry": own}} if content else dict.fromkeys(always) | own
        yield hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _specifier(operator: str, version: str) -> str:
    if operator not in ("^", "~"):
        return f"{operator if operator.strip('=') else '=='}{version}"
    release = Version(version).release
    first_set = next((at for at, part in enumerate(release) if part), len(release) - 1)
    fixed = first_set if operator == "^" else min(1, len(release) - 1)
    return f">={version},<{'.'.join(map(str, (*release[:fixed], release[fixed] + 1)))}"


def allows(constraint: str, version: str) -> bool:
    """In Poetry's language, which has ^, ~ and ||."""
    return any(
        SpecifierSet(",".join(_specifier(*clause) for clause in _CLAUSE.findall(choice))).contains(
            version, prereleases=True
        )
        for choice in re.split(r"\|+", constraint)
    )


def _needs(table: _Table, venv: Venv, extras: set[str]) -> Iterator[tuple[str, _Table]]:
    """The entries of a table of dependencies that hold on the venv's platform."""
    markers = venv.target.markers
    for name, given in by_name(table).items():
        for each in given if isinstance(given, list) else [given]:
            entry = {"version": each} if isinstance(each, str) else each
            if (
                name != "python"
                and any(holds(entry.get("markers"), markers, extra) for extra in ("", *extras))
                and allows(entry.get("python", "*"), venv.target.python_full_version)
                and entry.get("platform", "linux") == "linux"
            ):
                yield name, entry


def _wanted(table: _Table, extras_table: _Table, venv: Venv, extras: set[str]) -> list[Any]:
    lines = (line for extra in extras for line in by_name(extras_table).get(extra, ()))
    switched_on = {canonicalize_name(re.split(r"[^\w.-]", line)[0]) for line in lines}
    needs = _needs(table, venv, extras)
    return [(name, need) for name, need in needs if not need.get("optional") or name in switched_on]


def _roots(project: Project, venv: Venv) -> list[tuple[str, _Table]]:
    poetry, groups = (
        project.table("tool", "poetry"),
        by_name(project.table("tool", "poetry", "group")),
    )
    tables = [poetry.get("dependencies", {})]
    tables += [groups.get(group, {}).get("dependencies", {}) for group in venv.groups]
    tables += [poetry.get("dev-dependencies", {})] if "dev" in venv.groups else []
    extras = poetry.get("extras", {})
    return [need for table in tables for need in _wanted(table, extras, venv, set(venv.extras))]


def _by_walking(packages: list[_Table], project: Project, venv: Venv) -> list[_Table]:
    """For a lock before format 2.1, which says of no package when it is needed."""
    releases: dict[str, list[_Table]] = {}
    for package in sorted(packages, key=lambda each: Version(each["version"]), reverse=True):
        if allows(package["python-versions"], venv.target.python_full_version):
            releases.setdefault(canonicalize_name(package["name"]), []).append(package)
    limits: dict[str, set[str]] = {}
    while True:  # Again whenever a limit that was found late rules out a release taken early.
        before, chosen = sum(map(len, limits.values())), dict[str, _Table]()
        pending, seen = _roots(project, venv), set()
        for name, need in pending:
            limits.setdefault(name, set()).add(need.get("version", "*"))
            fitting = (
                each
                for each in releases.get(name, ())
                if all(allows(limit, each["version"]) for limit in limits[name])
            )
            if (release := next(fitting, None)) is None:
                raise ValueError(f"it has no {name} for Python {venv.target.python}")
            chosen[name], extras = release, set(map(canonicalize_name, need.get("extras", ())))
            if (visit := (name, release["version"], frozenset(extras))) not in seen:
                seen.add(visit)
                table, optional = release.get("dependencies", {}), release.get("extras", {})
                pending += _wanted(table, optional, venv, {*extras})
        if before == sum(map(len, limits.values())):
            return list(chosen.values())


def _is_needed(package: _Table, venv: Venv) -> bool:
    def compare(match: re.Match[str]) -> str:
        """Poetry tests `extra` against all the chosen extras at once."""
        true = (canonicalize_name(match[2]) in venv.extras) == (match[1] == "==")
        return f'os_name {"==" if true else "!="} "posix"'

    markers = package.get("markers", "")
    for group in package["groups"]:
        marker = markers.get(group, "") if isinstance(markers, dict) else markers
        marker = re.sub(r"""extra\s*([=!]=)\s*["']([^"']*)["']""", compare, marker)
        if canonicalize_name(group) in ("main", *venv.groups) and (
            not marker or (marker != "<empty>" and Marker(marker).evaluate(venv.target.markers))
        ):
            return True
    return False


def _as_pylock(package: _Table) -> _Table:
    source = package.get("source", {})
    kind, subdirectory = source.get("type"), source.get("subdirectory", "")
    needs = [{"name": name} for name in package.get("dependencies", {})]
    entry = {"name": package["name"], "version": package["version"], "dependencies": needs}
    files = [  # Poetry records no address for an index's files.
        {"name": file["file"], "url": "unknown:", "hashes": dict([file["hash"].split(":")])}
        for file in package["files"]
    ]
    if kind == "directory":
        return {**entry, "directory": {"path": source["url"]}}
    if kind == "git":
        commit = {"commit-id": source["resolved_reference"], "subdirectory": subdirectory}
        return {**entry, "vcs": {"type": "git", "url": source["url"], **commit}}
    if kind in ("url", "file"):
        place = {"url" if kind == "url" else "path": source["url"], "subdirectory": subdirectory}
        return {**entry, "archive": {"hashes": files[0]["hashes"] if files else {}, **place}}
    return {**entry, "wheels": files}


def read_poetry_lock(path: Path, project: Project, venv: Venv) -> Lock | str:
    """The lock, or why it is out of date."""
    document = read_toml(path)
    metadata, packages = document["metadata"], document.get("package", [])
    if not metadata["lock-version"].startswith("2."):
        return f"podbake reads its format 2, and this is {metadata['lock-version']}"
    if metadata["content-hash"] not in _content_hashes(project):
        return f"{project.path.name} has changed since"
    refuse_other_platform(path, metadata["python-versions"], [], venv, allows)
    if metadata["lock-version"] == "2.0":
        packages = _by_walking(packages, project, venv)
    else:
        packages = [package for package in packages if _is_needed(package, venv)]
    lock = lock_of(list(map(_as_pylock, packages)), path.parent)
    indexes = {
        str(canonicalize_name(package["name"])): Index(source["url"], source["reference"])
        for package in packages
        if (source := package.get("source", {})).get("type") == "legacy"
    }
    roots = {name: frozenset(need.get("extras", ())) for name, need in _roots(project, venv)}
    return replace(lock, indexes=indexes, roots=roots)
