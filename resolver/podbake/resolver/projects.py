"""Telling when a local project has changed."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from podbake.core.cache import key_of
from podbake.core.files import sha256_of

_NOT_SOURCE = {"__pycache__", "node_modules"}
_OUTPUT_FOLDERS = {"build", "dist"}


def _walk(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        if {"pyvenv.cfg", "oci-layout", "CACHEDIR.TAG"} & set(files):
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (os.path.relpath(os.path.join(parent, name), folder) for name in files)


def _git_files(folder: Path) -> list[str]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    try:
        listing = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return []
    return [os.fsdecode(name) for name in listing.split(b"\0") if name]


def _is_source(path: Path) -> bool:
    generated = any(
        part in _NOT_SOURCE or part.startswith(".") or part.endswith(".egg-info")
        for part in path.parts
    )
    is_podbakes = path.suffix == ".lock" or path.name == "profile.toml"
    return not (generated or is_podbakes or path.parts[0] in _OUTPUT_FOLDERS)


def project_digest(path: Path) -> str:
    """Of a file, or of a folder's sources: not what git ignores or a build leaves behind."""
    if path.is_file():
        return sha256_of(path)
    names = sorted(set(_git_files(path) or _walk(path)))
    sources = (name for name in names if _is_source(Path(name)) and (path / name).is_file())
    return key_of([(name, sha256_of(path / name)) for name in sources])
