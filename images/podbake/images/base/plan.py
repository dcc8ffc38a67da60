"""Which sets of pins a profile's base.lock must hold, and whether it does."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from podbake.core.cache import key_of
from podbake.core.platform import Platform
from podbake.resolver.base_lock import BaseLock, PinSet
from podbake.resolver.profile import Profile

# apt's own patterns. Without usr-is-merged, bookworm would take usrmerge and all of Perl.
_MINIMAL = ("?essential", "?priority(required)", "apt", "ca-certificates")
_ALSO_MINIMAL = {"bookworm": ("usr-is-merged",)}


@dataclass(frozen=True)
class SetPlan:
    name: str  # "base", "python3" or "packages"; "build-VENV"; "python-3.12"
    asked: tuple[str, ...] = ()  # Debian's packages
    supplies: Platform | None = None

    @property
    def is_shipped_debian(self) -> bool:
        return is_shipped_debian(self.name)


def is_shipped_debian(name: str) -> bool:
    return not re.match("build-|python-", name)


def planned_sets(stage: Profile) -> Iterator[SetPlan]:
    """What this profile adds to its parent, from the bottom."""
    base, parent = stage.base, stage.parent
    pythons = [each for each in stage.pythons if not (parent and each in parent.pythons)]
    if base.debian and not parent:
        yield SetPlan("base", _MINIMAL + _ALSO_MINIMAL.get(base.debian, ()))
    if base.debian and base.pythons.keys() & pythons:
        yield SetPlan("python3", ("python3",))
    for python in pythons:
        if python not in base.pythons:
            yield SetPlan(f"python-{python}", supplies=replace(base.target, python=python))
    if packages := [
        each for each in base.packages if not (parent and each in parent.base.packages)
    ]:
        yield SetPlan("packages", tuple(packages))
    for venv in stage.added_venvs:
        if venv.build_packages:
            yield SetPlan(f"build-{venv.name}", venv.build_packages)


def shipped_sets(locks: Sequence[BaseLock]) -> list[PinSet]:
    return [each for lock in locks for name, each in lock.sets.items() if is_shipped_debian(name)]


def inputs_of(plan: SetPlan, stage: Profile, locks: Sequence[BaseLock]) -> str:
    """`locks` are those of the chain, and end with what this one holds below the set."""
    if plan.supplies:
        return key_of(str(plan.supplies))
    origin = stage.base.debian or locks[0].digest
    below = [each.digest for each in shipped_sets(locks)]
    return key_of(origin, stage.architecture.name, plan.asked, below)


def image_keys(stage: Profile) -> dict[str, str]:
    """The images that it copies from, by the name that they have in its lock."""
    return {key_of(entry.image)[:16]: entry.image for entry in stage.added_files if entry.image}


def needs_lock(stage: Profile) -> bool:
    return not stage.parent or bool(image_keys(stage)) or any(planned_sets(stage))


def why_outdated(stage: Profile, lock: BaseLock, parents: Sequence[BaseLock]) -> str | None:
    if not stage.parent and lock.inputs != (stage.base.image and key_of(stage.base.image)):
        return "base.image has changed"
    if lock.images.keys() != image_keys(stage).keys():
        return "the images that `files` copies from have changed"
    so_far = replace(lock, sets={})
    for plan in planned_sets(stage):
        held = lock.sets.get(plan.name)
        if not held or held.inputs != inputs_of(plan, stage, [*parents, so_far]):
            wanted = f"Python {plan.supplies.python}" if plan.supplies else "the Debian packages"
            return f"it lacks {wanted} that the profile and its parents ask for"
        so_far = replace(so_far, sets={**so_far.sets, plan.name: held})
    unused = [name for name, held in lock.sets.items() if name not in so_far.sets and held.pins]
    return f"the profile no longer asks for its set {unused[0]}" if unused else None
