"""A project's own uv.lock, poetry.lock or pylock.toml, as the Lock of one venv."""

from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from podbake.core.errors import InputError
from podbake.resolver.lock import Lock, Pin
from podbake.resolver.profile import Venv
from podbake.resolver.project_locks.poetry import read_poetry_lock
from podbake.resolver.project_locks.pylock import read_pylock, refuse_other_platform
from podbake.resolver.project_locks.uv import read_uv_lock
from podbake.resolver.pyproject import well_formed
from podbake.resolver.requirements import project_of

_READERS = {"uv.lock": read_uv_lock, "poetry.lock": read_poetry_lock, "pylock.toml": read_pylock}


def relock_command(path: Path) -> str:
    commands = {"uv.lock": "Run `uv lock`", "poetry.lock": "Run `poetry lock`"}
    again = "Write it again with its tool, as `uv export -o pylock.toml` or `pip lock .` do,"
    return f"{commands.get(path.name, again)} in {path.parent}."


def _without_excluded(lock: Lock, venv: Venv) -> Lock:
    """Also without what only they, or those of `no-deps`, need."""
    if not (venv.exclude or venv.no_deps):
        return lock
    kept = [name for name, pin in lock.pins.items() if name in lock.roots or not pin.via]
    kept = [name for name in kept if name not in venv.exclude]
    for parent in kept:
        needed = (name for name, pin in lock.pins.items() if parent in pin.via)
        if parent not in venv.no_deps:
            kept += [name for name in needed if name not in kept and name not in venv.exclude]
    return replace(lock, pins={name: lock.pins[name] for name in sorted(kept)})


def read_project_lock(venv: Venv) -> Lock | None:
    """None if the venv has no project, or that has no lock. An outdated one is refused."""
    project = project_of(venv)
    if not (project and (path := project.lock_file)):
        return None
    project.refuse_unknown(venv.extras, venv.groups)
    with well_formed(project.path):
        python = project.table("project").get("requires-python", "")
        refuse_other_platform(project.path, python, [], venv)
    with well_formed(path, relock_command(path)):
        found = _READERS[path.name](path, project, venv)
    if isinstance(found, str):
        raise InputError(f"{path} is out of date: {found}", relock_command(path))
    pins, origins, roots = dict(found.pins), dict(found.origins), dict(found.roots)
    for need in project.needs(venv.extras, venv.groups, venv.target.markers):
        name = str(canonicalize_name(need.name))
        roots[name] = roots.get(name, frozenset()) | need.extras
    if project.name and (project.is_package or project.name in pins):
        pins[project.name] = Pin(project.name, project.version, frozenset())
        origins[project.name], roots[project.name] = project.folder, frozenset(venv.extras)
    elif project.is_package and project.folder not in origins.values():
        raise InputError(f"{project.path}: the project has no name", "Set `name` under [project].")
    target = venv.target
    lock = replace(found, pins=pins, origins=origins, roots=roots, inputs=path.name)
    lock = replace(lock, python=target.python, platform=target.platform, torch=venv.torch)
    lock = _without_excluded(lock, venv)
    for name, pin in lock.pins.items():
        if not pin.hashes and not lock.folder_of(name):
            raise InputError(
                f"{path}: {pin} has no sha256 hash",
                f"Lock {name} again from an index that states hashes. {relock_command(path)}",
            )
    return lock
