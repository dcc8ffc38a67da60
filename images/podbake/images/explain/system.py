"""What lies around the venvs: the base, Debian's packages, supplied Pythons and steps."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from podbake.core.cache import Cache
from podbake.core.manifest import ImageManifest
from podbake.images.base.locking import require_current_base, stored_locks
from podbake.images.base.plan import shipped_sets
from podbake.resolver.base_lock import BaseLock
from podbake.resolver.profile import Profile

Versions = Mapping[str, str]


@dataclass(frozen=True)
class System:
    """None stands for what is not known."""

    source: str | None = None  # "debian:bookworm", or a reference that ends with its digest
    debian: Versions | None = None
    # A lock names neither a pulled base's own packages nor those that a step fetches.
    lists_all_debian: bool = True
    pythons: Mapping[str, Versions] = field(default_factory=dict)  # conda-forge's packages
    steps: Sequence[str] | None = None

    @property
    def names(self) -> set[str]:
        return set(self.debian or ()).union(*self.pythons.values())


def system_of_image(manifest: ImageManifest) -> System:
    pythons = {
        python: {record.name: record.version for record in records}
        for python, records in manifest.pythons.items()
    }
    steps = [step.command for step in manifest.steps]
    return System(manifest.base.source, manifest.base.packages, True, pythons, steps)


def system_of_locks(locks: Sequence[BaseLock]) -> System:
    """`locks` are those of a profile and its parents, the root first."""
    debian = {name: pin.version for each in shipped_sets(locks) for name, pin in each.pins.items()}
    pythons = {
        name.removeprefix("python-"): {pin.name: pin.version for pin in pinned.pins.values()}
        for lock in locks
        for name, pinned in lock.sets.items()
        if name.startswith("python-")
    }
    pulled = locks[0].digest
    return System(pulled, debian if debian or pulled else None, not pulled, pythons)


def system_of_profile(profile: Profile, cache: Cache) -> System:
    for stage in (each for each in profile.chain if each.format > 1):  # format 1 needs no lock
        require_current_base(stage, cache)
    locked, base = system_of_locks(stored_locks(profile, cache)), profile.base
    pulled = locked.source and f"{str(base.image).partition('@')[0]}@{locked.source}"
    in_order = sorted(profile.steps, key=lambda step: not step.before_venvs)
    return replace(
        locked,
        source=pulled if base.image else f"debian:{base.debian}",
        lists_all_debian=locked.lists_all_debian and not any(s.network for s in profile.steps),
        steps=[step.title for step in in_order],
    )


def system_changes(old: System, new: System) -> list[tuple[str, str, str | None, str | None]]:
    """The place, the name, and what it was and will be, as far as both sides are known."""
    changes: list[tuple[str, str, str | None, str | None]] = []

    def compare(place: str, before: Versions, after: Versions, names: Iterable[str]) -> None:
        rows = ((place, name, before.get(name), after.get(name)) for name in names)
        changes.extend(row for row in rows if row[2] != row[3])

    if old.source and new.source and old.source.split("@")[-1] != new.source.split("@")[-1]:
        changes.append(("base", "(image)", old.source, new.source))
    if old.debian is not None and new.debian is not None:
        names = {*old.debian, *new.debian}
        if old.lists_all_debian != new.lists_all_debian:
            names = set(new.debian if old.lists_all_debian else old.debian)
        compare("base", old.debian, new.debian, sorted(names))
    for python in sorted({*old.pythons, *new.pythons}):
        before, after = old.pythons.get(python, {}), new.pythons.get(python, {})
        compare(f"Python {python}", before, after, sorted({*before, *after}))
    if old.steps is not None and new.steps is not None:
        before, after = (
            {f"step {number}": command for number, command in enumerate(steps, 1)}
            for steps in (old.steps, new.steps)
        )
        compare("steps", before, after, {**before, **after})
    return changes
