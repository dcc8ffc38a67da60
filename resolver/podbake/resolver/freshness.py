"""Whether a lock still answers what its profile asks, and what its wheels need."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from podbake.core.cache import key_of
from podbake.core.errors import InputError
from podbake.core.platform import AMD64
from podbake.resolver.locate import best_first
from podbake.resolver.lock import Lock, Pin, read_lock
from podbake.resolver.origins import Address
from podbake.resolver.profile import Venv
from podbake.resolver.projects import project_digest
from podbake.resolver.pyproject import Project
from podbake.resolver.requirements import (
    DirectProject,
    LocalProject,
    Requirements,
    extras_in,
    project_of,
    requirements_of,
)
from podbake.resolver.sources import Index


def project_lock(venv: Venv) -> Lock | None:
    """What the lock of the venv's project holds for it, if there is one."""
    if venv.project is None:
        return None
    from podbake.resolver.project_locks import read_project_lock

    held = read_project_lock(venv)
    if held and (reason := _unmet(venv, held, replace(requirements_of(venv), wanted=[]))):
        raise InputError(
            f"{lock_source(venv, adopted=True)} does not suit venv {venv.name}: {reason}",
            "podbake moves none of its pins. Change the project. "
            + relock_hint(venv, adopted=True),
        )
    return held


def needs_own_lock(venv: Venv) -> bool:
    """False where the lock of the venv's project leaves nothing to pin."""
    return lock_source(venv) == venv.lock_path


def _adds_requirements(venv: Venv) -> bool:
    return bool(venv.requirements or venv.requirements_file)


def lock_source(venv: Venv, *, adopted: bool = False) -> Path:
    """The file to name as the venv's lock, or as that of a pin which another tool locked."""
    adds = _adds_requirements(venv) or venv.build_packages
    project = project_of(venv) if adopted or not adds else None
    return (project and project.lock_file) or venv.lock_path


def held_sources(venv: Venv, held: Lock) -> dict[str, Pin]:
    """The project's pins that have no wheel, by what decides their build requirements.

    Its own lock does not pin those, so with `build-packages` the venv's does.
    """
    found = {}
    for name, pin in held.pins.items() if venv.build_packages else ():
        if folder := held.folder_of(name):
            found[key_of(name, Project(folder).table("build-system"))] = pin
        elif not best_first(pin, list(held.adopted[name]), venv.target):
            found[key_of(str(pin), held.commits.get(name))] = pin
    return found


def _index_key(index: Index) -> tuple[str | None, str]:
    """Without the host, which a mirror changes, or a folder's place on this machine."""
    path = urlsplit(index.url).path.rstrip("/")
    return index.name, Path(path).name if index.url.startswith("file:") else path


def _inputs(venv: Venv, requirements: Requirements, keys: list[str]) -> str:
    held, architecture = project_lock(venv) or Lock(), venv.target.architecture
    project = project_of(venv)
    indexes = [(name, _index_key(index)) for name, index in requirements.indexes.items()]
    # Only what is set, so that a lock stays current when a setting is added to podbake.
    settings = {
        "released-before": venv.released_before,
        "architecture": architecture != AMD64 and architecture.name,
        "addresses": sorted((x.key, x.extras, *sorted(x.hashes)) for x in requirements.remote),
        "linked": {name: item.key for name, item in requirements.linked.items()},
        "sources": dict(indexes),
        "overrides": sorted(map(str, requirements.overrides)),
        "excluded": sorted(requirements.excluded - set(venv.exclude)),
        "no-deps": venv.no_deps,
        "metadata": requirements.metadata,
        "project": _adds_requirements(venv)
        and sorted(str(pin) for pin in held.pins.values() if pin.hashes),
        "build-constraints": project and project.build_constraints,
        "compiled": sorted(held_sources(venv, held)),
    }
    return "sha256:" + key_of(
        sorted({(str(entry), *sorted(entry.hashes)) for entry in requirements.wanted}),
        sorted({(str(entry), *sorted(entry.hashes)) for entry in requirements.constraints}),
        sorted((key, item.extras) for key, item in zip(keys, requirements.projects, strict=True)),
        venv.exclude,
        venv.torch,
        venv.target.python,
        (venv.locked_for or venv.target).glibc,
        *({key: value} for key, value in settings.items() if value),
    )


def inputs_digest(venv: Venv, requirements: Requirements) -> str:
    """Of everything that decides a resolution, but for which mirror serves it."""
    return _inputs(venv, requirements, [item.key for item in requirements.projects])


def _key_in(lock: Lock, item: DirectProject) -> str:
    """The first locks know a folder by its code, and stay current while that is unchanged."""
    if (key := item.key) in lock.projects or not isinstance(item, LocalProject):
        return key
    return project_digest(item.path) if lock.projects else key


def completed(lock: Lock, requirements: Requirements, held: Lock | None) -> Lock:
    """A venv's own lock, with where its direct projects lie and with its project's lock."""
    if not held and (lock.roots or not lock.projects):
        return lock
    held = held or Lock()
    pins, roots = {**held.pins, **lock.pins}, dict(held.roots)
    origins: dict[str, Path | Address] = dict(held.origins)
    for item in (*requirements.direct, *requirements.linked.values()):
        if not (name := lock.projects.get(_key_in(lock, item))):
            continue
        origins[name] = item.path if isinstance(item, LocalProject) else item.address
        if isinstance(item, LocalProject) and item.path.is_dir():
            pins[name] = Pin(name, Project(item.path).version, frozenset())
        if item in requirements.direct:
            roots[name] = roots.get(name, frozenset()) | extras_in(item.extras)
    return replace(
        lock,
        pins=pins,
        origins=origins,
        roots=roots,
        commits={**held.commits, **lock.commits},
        adopted={**held.adopted, **lock.adopted},
        indexes=held.indexes,
    )


def _unmet(venv: Venv, lock: Lock, requirements: Requirements) -> str | None:
    markers = venv.target.markers
    overridden = {entry.name for entry in requirements.overrides if entry.applies(markers)}
    for entry in (*requirements.wanted, *requirements.constraints, *requirements.overrides):
        if entry.name in requirements.excluded or not entry.applies(markers):
            continue
        pin = lock.pins.get(entry.name)
        if pin is None and entry in requirements.wanted:
            return f"it lacks {entry}"
        is_moot = entry.name in overridden and entry in requirements.wanted
        if not pin or is_moot or entry.name in lock.origins:
            continue
        if not entry.requirement.specifier.contains(pin.version, prereleases=True):
            return f"it has {pin}, and the profile asks for {entry}"
    if excluded := [name for name in venv.exclude if name in lock.pins]:
        return f"it holds {excluded[0]}, which the profile excludes"
    return None


def why_outdated(venv: Venv, lock: Lock) -> str | None:
    requirements = requirements_of(venv)
    lock = completed(lock, requirements, project_lock(venv))
    if reason := _unmet(venv, lock, requirements):
        return reason
    if lock.inputs is None:
        is_whole = not (requirements.direct or requirements.linked)
        return None if is_whole else "an exported file cannot hold a project or an address"
    keys = [_key_in(lock, item) for item in requirements.projects]
    if lock.inputs != _inputs(venv, requirements, keys):
        return (
            "the venv's requirements, its settings, a project's dependencies or Python have changed"
        )
    return None


def relock_hint(venv: Venv, *, adopted: bool = False) -> str:
    if (path := lock_source(venv, adopted=adopted)) == venv.lock_path:
        return f"Run `podbake lock {venv.profile_path.parent}`."
    from podbake.resolver.project_locks import relock_command

    return relock_command(path)


def refuse_unshippable(venv: Venv, lock: Lock) -> None:
    """A pod builds a venv with bake = false from pins alone."""
    if venv.bake:
        return
    bound = lock.pins.keys() & {*requirements_of(venv).indexes, *lock.indexes}
    if names := sorted({*lock.origins, *lock.compiled, *bound} & lock.pins.keys()):
        raise InputError(
            f"{venv.profile_path}: venv {venv.name} has bake = false, and {names[0]} is a local "
            "project, comes from an address or an index of its own, or has to be compiled",
            "A pod cannot reach it. Bake the venv, or publish a wheel to the pod's index.",
        )


def require_current(venv: Venv) -> Lock:
    """All that the venv is to hold; an error if a lock is missing, unreadable or outdated.

    A local project's pin has no hashes, and only as much of a version as its files state.
    """
    if (held := project_lock(venv)) and not needs_own_lock(venv):
        return held
    if not venv.lock_path.exists():
        raise InputError(f"{venv.lock_path}: venv {venv.name} has no lock", relock_hint(venv))
    lock = read_lock(venv.lock_path, venv.target)
    if reason := why_outdated(venv, lock):
        raise InputError(f"{venv.lock_path} is out of date: {reason}", relock_hint(venv))
    return completed(lock, requirements_of(venv), held)


def requested(venv: Venv, lock: Lock) -> dict[str, set[str]]:
    """The packages that the profile itself names, with their extras."""
    requirements = requirements_of(venv)
    lock = completed(lock, requirements, None)
    found = {name: set(extras) for name, extras in lock.roots.items()}
    for entry in requirements.wanted:
        if entry.applies(venv.target.markers):
            found.setdefault(entry.name, set()).update(entry.requirement.extras)
    return {name: extras for name, extras in found.items() if name in lock.pins}


def dropped_requirements(venv: Venv) -> list[str]:
    """A warning for each package that the profile both asks for and excludes."""
    entries = requirements_of(venv).wanted if venv.exclude else []
    return [
        f"{entry.origin} asks for {entry.name}, but `exclude` leaves it out of venv {venv.name}"
        for entry in entries
        if entry.name in venv.exclude and not entry.origin.endswith("pyproject.toml")
    ]


def _needs(lines: Sequence[str], extra: str, markers: dict[str, str]) -> Iterator[Requirement]:
    for line in lines:
        # Most lines belong to extras, and parsing is the cost of a small rebuild.
        if ("extra" in line.partition(";")[2]) != bool(extra):
            continue
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            continue  # uv mends such lines as it resolves; they cannot be judged here.
        if not requirement.marker or requirement.marker.evaluate({**markers, "extra": extra}):
            yield requirement


def dependents(
    venv: Venv, lock: Lock, requires: Mapping[str, Sequence[str]], roots: Mapping[str, set[str]]
) -> dict[str, set[str]]:
    """For each pin, the pins that need it. A lock that leaves a need unmet is refused."""
    found: dict[str, set[str]] = {name: set() for name in lock.pins}
    pending = [(name, "") for name in lock.pins]
    pending += [(name, extra) for name, extras in roots.items() for extra in extras]
    seen, requirements, markers = set(pending), requirements_of(venv), venv.target.markers
    overrides = {e.name: e.requirement for e in requirements.overrides if e.applies(markers)}
    restated = {*venv.no_deps, *(canonicalize_name(e["name"]) for e in requirements.metadata)}
    for name, extra in pending:
        for stated in _needs(requires[name], extra, markers):
            needed = canonicalize_name(stated.name)
            need, pin = overrides.get(needed, stated), lock.pins.get(needed)
            is_void = any(entry.name == needed for entry in requirements.overrides) and not pin
            if needed in requirements.excluded or name in restated or is_void:
                continue
            if not pin or not (
                needed in lock.origins or need.specifier.contains(pin.version, prereleases=True)
            ):
                adopted = name in lock.adopted
                raise InputError(
                    f"{lock_source(venv, adopted=adopted)}: {name} needs "
                    f"{needed}{need.specifier}, and the lock has {pin or 'none'}",
                    relock_hint(venv, adopted=adopted),
                )
            found[needed] |= {name} - {needed}
            fresh = sorted({(str(needed), extra) for extra in need.extras} - seen)
            seen.update(fresh)
            pending += fresh
    return found
