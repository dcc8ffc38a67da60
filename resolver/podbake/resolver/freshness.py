"""Whether a lock still answers what its profile asks."""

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
        venv.target.glibc,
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
