"""uv.lock. uv itself picks the packages; only their markers are left to evaluate."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import tomli
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from podbake.core.errors import InputError
from podbake.core.files import read_text
from podbake.resolver.lock import Lock
from podbake.resolver.profile import Venv
from podbake.resolver.project_locks.pylock import lock_of, refuse_other_platform, selected
from podbake.resolver.pyproject import Project, holds
from podbake.resolver.sources import Sources

_REVISIONS = ("rev", "tag", "branch")
_FOLDERS = ("editable", "directory", "virtual")
# A package's name, its extras, its versions or where it comes from, and its own index.
_Need = tuple[str, frozenset[str], SpecifierSet | str, str]
_parse = lru_cache(maxsize=8)(tomli.loads)


@lru_cache(maxsize=8)
def _export(root: Path, options: tuple[str, ...], _lock_text: str) -> str:
    from podbake.resolver.uvtool import UvError, run_uv

    command = ["export", "--frozen", "--no-config", "--offline", "--format", "pylock.toml"]
    command += ["--directory", str(root), "--no-default-groups", *options]
    try:
        return run_uv(command, Sources(), extra_environment={"UV_LOCKED": "0", "UV_NO_DEV": "0"})
    except UvError as error:
        raise InputError(
            f"{root / 'uv.lock'}: {error.message}",
            f"Check the venv's `extras` and `groups`, or run `uv lock` in {root}.",
        ) from None


def _folder_in(table: dict[str, Any], root: Path) -> Path | None:
    return next(((root / table[key]).resolve() for key in _FOLDERS if key in table), None)


def _place(url: str) -> str:
    """An address without what uv adds or drops. A folder is written in too many ways to tell."""
    parts = urlsplit(url)
    path = parts.path.partition("@")[0].rstrip("/").removesuffix(".git")
    return unquote(f"{parts.hostname}{path}").lower() if parts.hostname else url and "folder"


def _locked(entries: Iterable[dict[str, Any]], root: Path, venv: Venv, extra: str) -> set[_Need]:
    found: set[_Need] = set()
    for entry in entries:
        if not holds(entry.get("marker"), venv.target.markers, extra):
            continue
        what: SpecifierSet | str = SpecifierSet(entry.get("specifier", ""))
        if "git" in entry:
            query = parse_qs(urlsplit(entry["git"]).query)
            revision = next((query[key][0] for key in _REVISIONS if key in query), "")
            what = f"{_place(entry['git'])}@{revision}"
        elif "url" in entry:
            what = _place(entry["url"])
        elif "path" in entry or _folder_in(entry, root):
            what = str(_folder_in(entry, root) or (root / entry["path"]).resolve())
        extras = frozenset(entry.get("extras", ()))
        found.add((entry["name"], extras, what, _place(entry.get("index", ""))))
    return found


def _stated(project: Project, lines: Iterable[str], venv: Venv, chosen: str) -> set[_Need]:
    found: set[_Need] = set()
    for need in map(Requirement, lines):
        if not holds(need.marker, venv.target.markers, chosen):
            continue
        name = canonicalize_name(need.name)
        markers = venv.target.markers
        source = project.source_of(name, [chosen], markers) if name != project.name else {}
        url = source.get("url") or need.url or ""
        what: SpecifierSet | str = need.specifier
        if "git" in source:
            revision = next((source[key] for key in _REVISIONS if key in source), "")
            what = f"{_place(source['git'])}@{revision}"
        elif url.startswith("git+"):
            what = f"{_place(url)}@{unquote(urlsplit(url).path.partition('@')[2])}"
        elif source.get("path") or url.startswith("file:"):
            given = unquote(urlsplit(url).path).replace("/${PROJECT_ROOT}", ".")
            what = str(source.get("path") or (project.folder / given).resolve())
        elif url:
            what = _place(url)
        index = _place(project.index_url(source["index"])) if "index" in source else ""
        found.add((name, frozenset(map(canonicalize_name, need.extras)), what, index))
    return found


def _differences(
    document: dict[str, Any], project: Project, venv: Venv, used: set[str]
) -> Iterator[set[_Need]]:
    """Between what each project states now, and what the lock records that it stated."""
    root = project.root.folder
    manifest = document.get("manifest", {})
    for package in document.get("package", ()):
        folder, metadata = _folder_in(package["source"], root), package.get("metadata", {})
        is_chosen = folder == project.folder
        if not folder or not (is_chosen or package["name"] in used):
            continue
        other = Project(folder)
        for extra in ("", *other.extras) if other.states_needs else ():
            lines = [*other.table("project").get("dependencies", ()), *other.extras.get(extra, ())]
            locked = _locked(metadata.get("requires-dist", ()), root, venv, extra)
            stated = _stated(other, lines, venv, extra)
            # Some versions of uv write out what a project's own extras stand for.
            own = {need for need in stated | locked if need[0] == other.name}
            if not own or own <= locked:
                yield stated ^ locked
        for group in set(venv.groups) & other.groups.keys() if is_chosen else ():
            locked = _locked(metadata.get("requires-dev", {}).get(group, ()), root, venv, "")
            yield _stated(other, other.group(group), venv, group) ^ locked
    for group in set(venv.groups) & manifest.get("dependency-groups", {}).keys():
        locked = _locked(manifest["dependency-groups"][group], root, venv, "")
        yield _stated(project.root, project.root.group(group), venv, group) ^ locked
    for key in ("override", "constraint"):
        lines = project.root.table("tool", "uv").get(f"{key}-dependencies", ())
        stated = _stated(project.root, [x for x in lines if isinstance(x, str)], venv, "")
        entries = [entry for entry in manifest.get(f"{key}s", ()) if "name" in entry]
        yield stated ^ _locked(entries, root, venv, "")


def read_uv_lock(path: Path, project: Project, venv: Venv) -> Lock | str:
    """The lock, or why it is out of date."""
    text = read_text(path)
    document = _parse(text)
    python, environments = document["requires-python"], document.get("supported-markers", [])
    names = {each["name"] for each in document.get("package", ())}
    wanted = {project.name} if project.name else {each.name for each in project.members}
    if lacking := sorted(map(str, wanted - names - {None})):
        return f"it lacks {lacking[0]}"
    if names and wanted == {None} and not project.groups:
        return f"{project.path.name} names no project"
    refuse_other_platform(path, python, environments, venv)
    options = [f"--package={project.name}" if project.name else "--all-packages"]
    options += [f"--extra={extra}" for extra in venv.extras]
    options += [f"--group={group}" for group in venv.groups]
    packages = selected(_parse(_export(path.parent, tuple(options), text)), venv)
    chosen = {(package["name"], package.get("version")) for package in packages}
    used = {name for name, _ in chosen} | {str(each.name) for each in project.members}
    if changed := {
        need[0] for each in _differences(document, project, venv, used) for need in each
    }:
        return f"the project now asks otherwise for {', '.join(sorted(changed))}"
    edges = {
        package["name"]: [
            need
            for needs in (
                package.get("dependencies", ()),
                *package.get("optional-dependencies", {}).values(),
            )
            for need in needs
        ]
        for package in document.get("package", ())
        if chosen & {(package["name"], package.get("version")), (package["name"], None)}
    }
    return lock_of(
        [{**each, "dependencies": edges[each["name"]]} for each in packages], path.parent
    )
