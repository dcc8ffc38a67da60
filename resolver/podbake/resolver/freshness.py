"""Whether a lock still answers what its profile asks, and what its wheels need."""

from collections.abc import Iterator, Mapping, Sequence

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from podbake.core.cache import key_of
from podbake.core.errors import InputError
from podbake.resolver.lock import Lock, read_lock
from podbake.resolver.profile import Venv
from podbake.resolver.projects import project_digest
from podbake.resolver.requirements import Requirements, requirements_of


def inputs_digest(venv: Venv, requirements: Requirements) -> str:
    """Of everything that decides a resolution, but for where wheels come from."""
    return "sha256:" + key_of(
        sorted({(str(entry), *sorted(entry.hashes)) for entry in requirements.wanted}),
        sorted({(str(entry), *sorted(entry.hashes)) for entry in requirements.constraints}),
        sorted((project_digest(item.path), item.extras) for item in requirements.projects),
        venv.exclude,
        venv.torch,
        venv.target.python,
        (venv.locked_for or venv.target).glibc,
        *([{"released-before": venv.released_before}] if venv.released_before else []),
    )


def why_outdated(venv: Venv, lock: Lock) -> str | None:
    requirements = requirements_of(venv)
    for entry in (*requirements.wanted, *requirements.constraints):
        if entry.name in venv.exclude or not entry.applies(venv.target.markers):
            continue
        pin = lock.pins.get(entry.name)
        if pin is None and entry in requirements.wanted:
            return f"it lacks {entry}"
        if pin and not entry.requirement.specifier.contains(pin.version, prereleases=True):
            return f"it has {pin}, and the profile asks for {entry}"
    if excluded := [name for name in venv.exclude if name in lock.pins]:
        return f"it holds {excluded[0]}, which the profile excludes"
    if lock.inputs not in (None, inputs_digest(venv, requirements)):
        return "the venv's requirements, exclusions, torch setting or Python have changed"
    return None


def relock_hint(venv: Venv) -> str:
    return f"Run `podbake lock {venv.profile_path.parent}`."


def require_current(venv: Venv) -> Lock:
    """The venv's lock; an error if it is missing, unreadable or outdated."""
    if not venv.lock_path.exists():
        raise InputError(f"{venv.lock_path}: venv {venv.name} has no lock", relock_hint(venv))
    lock = read_lock(venv.lock_path)
    if reason := why_outdated(venv, lock):
        raise InputError(f"{venv.lock_path} is out of date: {reason}", relock_hint(venv))
    return lock


def requested(venv: Venv, lock: Lock) -> dict[str, set[str]]:
    """The packages that the profile itself names, with their extras."""
    found: dict[str, set[str]] = {}
    requirements = requirements_of(venv)
    for entry in requirements.wanted:
        if entry.applies(venv.target.markers):
            found.setdefault(entry.name, set()).update(entry.requirement.extras)
    for project in requirements.projects:
        extras = filter(None, project.extras.strip("[]").replace(" ", "").split(","))
        found.setdefault(lock.projects.get(project_digest(project.path), ""), set()).update(extras)
    return {name: extras for name, extras in found.items() if name in lock.pins}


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
    seen = set(pending)
    for name, extra in pending:
        for need in _needs(requires[name], extra, venv.target.markers):
            needed = canonicalize_name(need.name)
            if needed in venv.exclude:
                continue
            pin = lock.pins.get(needed)
            if not pin or not need.specifier.contains(pin.version, prereleases=True):
                raise InputError(
                    f"{venv.lock_path}: {name} needs {needed}{need.specifier}, "
                    f"and the lock has {pin or 'none'}",
                    relock_hint(venv),
                )
            found[needed] |= {name} - {needed}
            fresh = sorted({(str(needed), extra) for extra in need.extras} - seen)
            seen.update(fresh)
            pending += fresh
    return found
