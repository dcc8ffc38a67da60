"""Writing base.lock: Debian's packages, supplied Pythons, and the digests of images."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from podbake.core.cache import Cache, key_of
from podbake.core.errors import InputError
from podbake.core.files import write_atomic
from podbake.core.progress import Progress
from podbake.images.base.pinned import pull_locked
from podbake.images.base.plan import (
    SetPlan,
    image_keys,
    inputs_of,
    needs_lock,
    planned_sets,
    shipped_sets,
    why_outdated,
)
from podbake.resolver.base_lock import (
    BaseLock,
    PinSet,
    SystemPin,
    describe_base_changes,
    read_base_lock,
)
from podbake.resolver.loader import BUILT_IN, is_read_only, load_profile
from podbake.resolver.profile import Profile

if TYPE_CHECKING:
    from podbake.images.base.apt import Archives


def _place(stage: Profile, cache: Cache) -> Path:
    """A Debian lock that cannot be written where it belongs is kept in the cache."""
    path = stage.base_lock_path
    if stage.base.image or (not is_read_only(path) and os.access(path.parent, os.W_OK)):
        return path
    return cache.root / "base-locks" / key_of(str(path), path.exists() and path.read_bytes().hex())


def stored_lock(stage: Profile, cache: Cache) -> BaseLock | None:
    return read_base_lock(_place(stage, cache)) or read_base_lock(stage.base_lock_path)


def stored_locks(profile: Profile, cache: Cache) -> list[BaseLock]:
    return [stored_lock(stage, cache) or BaseLock() for stage in profile.chain]


def locked_packages(profile: Profile, cache: Cache | None = None) -> dict[str, str]:
    """The version of each Debian package that the profile's locks ship."""
    sets = shipped_sets(stored_locks(profile, cache or Cache.default()))
    return {name: pin.version for each in sets for name, pin in each.pins.items()}


def require_current_base(stage: Profile, cache: Cache) -> None:
    """Format 1 needs no lock of its packages, as its release wrote none."""
    path, lock = stage.base_lock_path, stored_lock(stage, cache)
    hint = f"Run `podbake lock {path.parent}`."
    if lock is None:
        if needs_lock(stage) and (stage.format > 1 or (stage.base.image and not stage.parent)):
            raise InputError(f"{path}: the base has no lock", hint)
        return
    as_released = stage.format == 1 and not lock.sets and lock.inputs == key_of(stage.base.image)
    parents = stored_locks(stage, cache)[:-1]
    if not as_released and (reason := why_outdated(stage, lock, parents)):
        raise InputError(f"{path} is out of date: {reason}", hint)


@contextmanager
def archives_of(
    profile: Profile, root_lock: BaseLock, cache: Cache, progress: Progress
) -> Iterator["Archives"]:
    from podbake.images.base.apt import Archives
    from podbake.images.base.survey import inventory
    from podbake.images.rootfs import held_rootfs

    base, architecture = profile.base, profile.architecture
    if base.debian:
        yield Archives(base.debian, architecture, cache, progress)
        return
    image = pull_locked(str(base.image), str(root_lock.digest), architecture, cache, progress)
    system = inventory(image, cache, progress)
    if not (system["apt"] and system["suite"]):
        raise InputError(
            f"{profile.path}: `packages` needs a Debian or Ubuntu base with apt, and {base.image} "
            f"is {system['vendor'] or 'neither'}{' without it' * bool(system['packages'])}",
            "Install them in a [[step]], with before-venvs = true and network = true.",
        )
    with held_rootfs(image.layers, cache, progress) as root:
        yield Archives(system["suite"], architecture, cache, progress, system["vendor"], root)


@dataclass
class _Relock(ExitStack):
    stage: Profile
    parents: Sequence[BaseLock]
    cache: Cache
    progress: Progress
    head: BaseLock  # without its sets
    # conda-forge's pins share names with Debian's, such as tzdata, and do not move with them.
    moving_in_pythons: Collection[str]

    def __post_init__(self) -> None:
        super().__init__()

    @cached_property
    def _archives(self) -> "Archives":
        root_lock = self.parents[0] if self.parents else self.head
        return self.enter_context(archives_of(self.stage, root_lock, self.cache, self.progress))

    def run(self, old: Mapping[str, PinSet], moving: Collection[str]) -> BaseLock:
        """A pin stays unless it is `moving`, is gone, or stands in the way of a new package."""
        from podbake.images.base.apt import Conflict

        lock = self.head
        kept = {
            name: pin
            for set_name, each in old.items()
            for name, pin in each.pins.items()
            if name not in moving and not set_name.startswith("python-")
        }
        for plan in planned_sets(self.stage):
            inputs, held = inputs_of(plan, self.stage, [*self.parents, lock]), old.get(plan.name)
            loose = self.moving_in_pythons if plan.supplies else moving
            if not (held and held.inputs == inputs and held.pins.keys().isdisjoint(loose)):
                try:
                    held = PinSet(inputs, self._resolve(plan, inputs, lock, kept))
                except Conflict:
                    if not kept:
                        raise
                    return self.run(old, {*moving, *kept})
                # Rather than ship two versions, move the pin in the layer below.
                own = {name for each in shipped_sets([lock]) for name in each.pins}
                if not plan.supplies and (upgraded := (own & held.pins.keys()) - set(moving)):
                    return self.run({**old, **lock.sets}, {*moving, *upgraded})
            if held.pins or self.stage.format > 1 or self.head.glibc or self.stage.base.debian:
                lock = replace(lock, sets={**lock.sets, plan.name: held})
        return lock

    def _resolve(
        self, plan: SetPlan, inputs: str, lock: BaseLock, kept: Mapping[str, SystemPin]
    ) -> dict[str, SystemPin]:
        from podbake.images.base.apt import Conflict, OutOfReach
        from podbake.images.base.conda import resolve_python

        if plan.supplies:
            return resolve_python(plan.supplies, self.cache, self.progress)
        sets = shipped_sets([*self.parents, lock])
        below = {name: pin for each in sets for name, pin in each.pins.items()}
        if set(plan.asked) <= {*below, *self._installed()}:
            return {}
        asked = [*plan.asked, *below]
        try:
            found = self._archives.resolve(asked, {**kept, **below})
        except Conflict:
            if kept or not self.parents:
                raise
            found = self._archives.resolve(asked, {})  # the parent's pins are too old for it
        except OutOfReach as error:
            if kept or not (found := _built_in_pins(self.stage, inputs)):
                raise
            self.progress.note(f"{error.message}\nTaking the pins that podbake ships instead")
        return {name: pin for name, pin in found.items() if below.get(name) != pin}

    def _installed(self) -> Collection[str]:
        from podbake.images.base.survey import inventory

        if not (image := self.stage.base.image):
            return ()
        digest = str((self.parents[0] if self.parents else self.head).digest)
        pulled = pull_locked(image, digest, self.stage.architecture, self.cache, self.progress)
        return set(inventory(pulled, self.cache, self.progress)["packages"])


def _built_in_pins(stage: Profile, inputs: str) -> dict[str, SystemPin]:
    locks = map(read_base_lock, sorted(BUILT_IN.glob(f"*/{stage.base_lock_path.name}")))
    sets = (each for lock in locks if lock for each in lock.sets.values())
    return next((dict(each.pins) for each in sets if each.inputs == inputs), {})


def _images(
    stage: Profile, old: BaseLock, upgrade: bool, cache: Cache, progress: Progress
) -> BaseLock:
    from podbake.images.base.survey import inventory, pythons_of
    from podbake.images.registry import pull

    def look_up(name: str) -> str:
        with progress.step(f"Looking up {name}"):
            return pull(name, cache, stage.architecture).digest

    images = {
        key: (not upgrade and old.images.get(key)) or look_up(name)
        for key, name in image_keys(stage).items()
    }
    if stage.parent or not (name := stage.base.image):
        return BaseLock(images=images)
    same = old.inputs == key_of(name) and not upgrade
    if same and (old.glibc or stage.format == 1):
        return replace(old, images=images, sets={})
    digest = str(old.digest) if same else look_up(name)
    image = pull_locked(name, digest, stage.architecture, cache, progress)
    glibc = inventory(image, cache, progress)["glibc"]
    return BaseLock(key_of(name), digest, glibc, pythons_of(image, cache) if glibc else (), images)


def lock_stage(
    stage: Profile,
    cache: Cache,
    progress: Progress,
    *,
    upgrade: bool = False,
    moving: Collection[str] = (),
    write: bool = True,
    debian_only: bool = False,
) -> list[str]:
    """Bring one profile's own base.lock up to date, keeping its pins. Gives what changed."""
    stored = stored_lock(stage, cache)
    old, parents = stored or BaseLock(), stored_locks(stage, cache)[:-1]
    if not (upgrade or moving or why_outdated(stage, old, parents) or _lacks_facts(stage, old)):
        return []
    head = _images(stage, old, upgrade, cache, progress)
    if head.digest:  # what the image holds decides which Pythons it is to be given
        stage = _on_image(stage, head)
    with _Relock(stage, parents, cache, progress, head, () if debian_only else moving) as relock:
        lock = relock.run({} if upgrade else old.sets, moving)
    if lock == old:
        return []
    if write:
        write_atomic(_place(stage, cache), lock.render())
    return describe_base_changes(old, lock) or ["~ what was asked for"]


def _lacks_facts(stage: Profile, lock: BaseLock) -> bool:
    """A lock of format 1 does not say what its image holds."""
    return bool(stage.format > 1 and lock.digest and not lock.glibc and stage.pythons)


def _on_image(stage: Profile, lock: BaseLock) -> Profile:
    """The profile as it will load once this lock is written."""
    return load_profile(stage.path, stage.architecture, stage.args, root_lock=lock)
