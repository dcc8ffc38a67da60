"""Telling when a local project has changed."""

import hashlib
import os
import re
import subprocess
import zipfile
from collections.abc import Iterator
from pathlib import Path

from podbake.core.cache import key_of
from podbake.core.files import sha256_of
from podbake.resolver.pyproject import Project

_NOT_SOURCE = {"__pycache__", "node_modules"}
_OUTPUT_FOLDERS = {"build", "dist"}
_NO_PROJECT_FILES = {"pyvenv.cfg", "oci-layout", "CACHEDIR.TAG"}  # mark the folder they lie in
_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu", ".pyx", ".rs", ".f90")
_INCLUDED = (".h", ".hh", ".hpp", ".cuh", ".pxd", ".pxi", ".inc")
_PURE_BACKENDS = ("uv_build", "flit_core", "hatchling", "pdm", "poetry")
_BACKEND_TABLES = ("hatch", "setuptools", "setuptools_scm", "poetry", "pdm", "flit")
_OWN_CODE_OR_OUTSIDE = re.compile(
    r"""\b(backend-path|hooks|cmdclass|custom-hook)\b|'source': 'code'|\.\.[/'"]|['"]/"""
)
_READ_WHOLE = 1 << 20  # a larger file is known by its size and its times


def _walk(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        if _NO_PROJECT_FILES & set(files):
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (os.path.relpath(os.path.join(parent, name), folder) for name in files)


def _git(folder: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return ""
    return os.fsdecode(done.stdout)


def _git_files(folder: Path) -> list[str]:
    listing = _git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return [name for name in listing.split("\0") if name]


def _is_source(path: Path) -> bool:
    generated = any(
        part in _NOT_SOURCE or part.startswith(".") or part.endswith(".egg-info")
        for part in path.parts
    )
    is_podbakes = path.suffix == ".lock" or path.name == "profile.toml"
    return not (generated or is_podbakes or path.parts[0] in _OUTPUT_FOLDERS)


def project_digest(path: Path) -> str:
    """How the first locks, which pinned a project's code, refer to its file or folder."""
    if path.is_file():
        return sha256_of(path)
    names = sorted(set(_git_files(path) or _walk(path)))
    sources = (name for name in names if _is_source(Path(name)) and (path / name).is_file())
    return key_of([(name, sha256_of(path / name)) for name in sources])


def _watched(folder: Path) -> list[str]:
    """Every file and link, whether git ignores it or not, but for tools' own folders."""
    found = []
    for parent, folders, files in os.walk(folder):
        if _NO_PROJECT_FILES & set(files) and parent != str(folder):
            folders.clear()
            continue
        skipped = (*_NOT_SOURCE, ".git", ".egg-info")
        folders[:] = [name for name in folders if not name.endswith(skipped)]
        links = (name for name in folders if os.path.islink(f"{parent}/{name}"))
        found += [f"{parent}/{name}"[len(str(folder)) + 1 :] for name in (*files, *links)]
    return sorted(found)


def _state(path: Path) -> tuple[object, ...]:
    try:
        status = path.stat()
        if path.is_file() and status.st_size <= _READ_WHOLE:
            return sha256_of(path), status.st_mode & 0o100
    except OSError:  # a dangling link, or another user's file
        return (None,)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def fingerprint(folder: Path) -> str:
    """Changes with any of the project's files, and with what its version may be taken from."""
    versions: list[object] = []
    if "version" not in Project(folder).table("project"):
        versions.append(_git(folder, "describe", "--tags", "--always", "--long", "--dirty"))
        versions += sorted(item for item in os.environ.items() if "VERSION" in item[0])
    return key_of(versions, [(name, _state(folder / name)) for name in _watched(folder)])


def _may_read_elsewhere(project: Project) -> bool:
    if any((project.folder / name).exists() for name in ("setup.py", "pdm_build.py")):
        return True
    tables = [project.table("tool", name) for name in _BACKEND_TABLES]
    tables += [project.table("project"), project.table("build-system")]
    text = str([*tables, project.table("tool", "uv", "build-backend")])
    for path in filter(Path.is_file, map(project.folder.joinpath, ("setup.cfg", "hatch.toml"))):
        text += path.read_text(encoding="utf-8", errors="replace")
    is_scripted = "build" in project.table("tool", "poetry")
    return is_scripted or _OWN_CODE_OR_OUTSIDE.search(text) is not None


def accounts_for(folder: Path, wheel: Path) -> bool:
    """Whether the wheel is only copies of files that `fingerprint` covers."""
    if _may_read_elsewhere(Project(folder)):
        return False
    by_name: dict[str, list[Path]] = {}
    for name in _watched(folder):
        if (folder / name).is_dir():  # a link, to files that are not covered
            return False
        by_name.setdefault(os.path.basename(name), []).append(folder / name)
    hashes: dict[str, set[str]] = {}
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.namelist():
            if member.partition("/")[0].endswith(".dist-info"):
                continue
            if (name := os.path.basename(member)) not in hashes:
                hashes[name] = set(map(sha256_of, filter(Path.is_file, by_name.get(name, ()))))
            if hashlib.sha256(archive.read(member)).hexdigest() not in hashes[name]:
                return False
    return True


def has_extensions(folder: Path) -> bool:
    """Whether it has code to compile, and a backend that would."""
    backend = str(Project(folder).table("build-system").get("build-backend"))
    return not backend.startswith(_PURE_BACKENDS) and any(
        name.endswith(_COMPILED) for name in _watched(folder)
    )


def files_to_compile(folder: Path, *, whole: bool) -> list[str]:
    """Its files; or only the headers and lists of requirements, which sdists often lack."""
    names = (name for name in _watched(folder) if (folder / name).is_file())
    if whole:
        return [name for name in names if _is_source(Path(name))]
    return [n for n in names if n.endswith(_INCLUDED) or re.fullmatch(r"requirements.*\.txt", n)]


def tree_digest(folder: Path) -> str:
    return key_of([(name, sha256_of(folder / name)) for name in _watched(folder)])
