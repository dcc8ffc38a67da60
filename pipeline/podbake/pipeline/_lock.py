"""Which locks a relock may touch, and whether they are current."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from packaging.utils import canonicalize_name

from podbake.core.cache import Cache
from podbake.core.errors import InputError
from podbake.core.platform import ARCHITECTURES
from podbake.core.progress import SILENT, Progress
from podbake.images.bake.compiling import compiler_for
from podbake.images.base.locking import lock_stage, require_current_base, stored_lock
from podbake.images.base.plan import needs_lock
from podbake.pipeline._profiles import for_platforms, named_or_local, reloaded, with_stages
from podbake.resolver.freshness import (
    lock_source,
    needs_own_lock,
    project_lock,
    relock_hint,
    require_current,
)
from podbake.resolver.loader import is_read_only, load_profile
from podbake.resolver.lock import read_lock
from podbake.resolver.profile import Profile, Venv
from podbake.resolver.torch import refuse_wrong_packages


@dataclass(frozen=True)
class Locked:
    locks: Mapping[Path, list[str]]  # what changed in each; with `check`, what is wrong with it
    passed: bool = True


def lock(
    *profiles: str | Path,
    check: bool = False,
    upgrade: bool = False,
    upgrade_packages: Sequence[str] = (),
    platform: str | None = None,
    args: Mapping[str, str] | None = None,
    cache: Cache | None = None,
    progress: Progress = SILENT,
) -> Locked:
    """Bring the locks of these profiles up to date, keeping the pins that they have."""
    names, cache = (
        named_or_local(profiles, "Name one, or run `podbake init`."),
        cache or Cache.default(),
    )
    loaded = [each for name in names for each in _locked_platforms(name, platform, args)]
    if not check:
        return Locked(_relock(loaded, upgrade_packages, upgrade, cache, progress))
    if upgrade or upgrade_packages:
        raise InputError("--check changes nothing, so it cannot upgrade", "Leave one of them out.")
    problems = _problems([each for profile in loaded for each in with_stages(profile)], cache)
    return Locked(problems, passed=not any(problems.values()))


def _locked_platforms(
    name: str | Path, platform: str | None, args: Mapping[str, str] | None
) -> list[Profile]:
    """Those that it lists, and any other that it has been locked for."""
    listed = for_platforms(name, platform, args)
    path, own = listed[0].path, {each.architecture for each in listed}
    others = (each for each in ARCHITECTURES.values() if not platform and each not in own)
    locked = (each for each in others if path.with_name(f"base{each.lock_suffix}").exists())
    return [*listed, *(load_profile(path, architecture, args) for architecture in locked)]


def _venvs(profiles: Sequence[Profile]) -> dict[Path, Venv]:
    return {venv.lock_path: venv for profile in profiles for venv in profile.venvs.values()}


def _verify(venv: Venv) -> None:
    current = require_current(venv)
    refuse_wrong_packages(venv, current)
    if current.inputs is None:
        raise InputError(f"{venv.lock_path} was not written by podbake", relock_hint(venv))


def _problem(verify: Callable[[], object]) -> list[str]:
    try:
        verify()
    except InputError as error:
        return [error.message, f"hint: {error.hint}"]
    return []


def _bases(profiles: Sequence[Profile]) -> dict[Path, Profile]:
    """Each that has a base.lock to keep, after its parents."""
    stages = (stage for profile in profiles for stage in profile.chain)
    return {stage.base_lock_path: stage for stage in stages if needs_lock(stage)}


def _problems(profiles: Sequence[Profile], cache: Cache) -> dict[Path, list[str]]:
    found: dict[Path, list[str]] = {}
    for venv in _venvs(profiles).values():  # Several may share the lock of one project.
        path = lock_source(venv)
        found[path] = found.get(path) or _problem(partial(_verify, venv))
    for path, stage in _bases(profiles).items():
        if (problem := _problem(partial(require_current_base, stage, cache))) or path.exists():
            found[path] = problem
    return found


def _refuse_unknown(packages: Sequence[str], owned: Sequence[Venv], others: Sequence[Venv]) -> None:
    def holders(name: str, venvs: Sequence[Venv]) -> list[Venv]:
        locked = (venv for venv in venvs if venv.lock_path.exists())
        return [venv for venv in locked if name in read_lock(venv.lock_path, venv.target).pins]

    for name in map(canonicalize_name, packages):
        if holders(name, owned):
            continue
        for venv in owned:
            if (held := project_lock(venv)) and name in held.pins:
                raise InputError(
                    f"{name} is pinned by {lock_source(venv, adopted=True)}",
                    f"Move it with the project's own tool, as `uv lock -P {name}` or "
                    f"`poetry update --lock {name}` do.",
                )
        if all(venv.lock_path.exists() or not needs_own_lock(venv) for venv in owned):
            owners = sorted({venv.owner for venv in holders(name, others)})
            raise InputError(
                f"no lock that these profiles own pins {name}",
                f"It is pinned by {', '.join(owners)}: lock that profile (or, if it is built in "
                "and read-only, a copy of it)."
                if owners
                else "Check the spelling.",
            )


def _relock_base(
    stage: Profile, packages: Collection[str], upgrade: bool, cache: Cache, progress: Progress
) -> list[str]:
    from podbake.images.base.apt import OutOfReach

    try:
        return lock_stage(stage, cache, progress, upgrade=upgrade, moving=packages)
    except OutOfReach as error:
        # Format 1 could always be locked where there is no apt, or no way to Debian's archive.
        if stage.format > 1 or packages or (upgrade and stage.base_lock_path.exists()):
            raise
        progress.note(f"{stage.base_lock_path} is left to the next build: {error.message}")
        return []


def _relock(
    profiles: Sequence[Profile],
    packages: Sequence[str],
    upgrade: bool,
    cache: Cache,
    progress: Progress,
) -> dict[Path, list[str]]:
    from podbake.resolver.resolve import lock_venv

    everything = [each for profile in profiles for each in with_stages(profile)]
    named = {profile.path for profile in everything if not is_read_only(profile.path)}
    if upgrade and not named:
        raise InputError("the built-in profiles are read-only", "Copy one under ./profiles.")
    bases = _bases(everything)
    moving = {
        path: {name for each in lock.sets.values() for name in each.pins if name in packages}
        for path, stage in bases.items()
        if stage.path in named and (lock := stored_lock(stage, cache))
    }
    venvs = list(_venvs(everything).values())
    wheels = [name for name in packages if not any(name in names for names in moving.values())]
    _refuse_unknown(wheels, [venv for venv in venvs if venv.profile_path in named], venvs)
    changes, done = dict[Path, list[str]](), set[Path]()
    with cache.in_use():
        for path, stage in bases.items():
            stage = reloaded(stage) if stage.parent else stage
            found = _relock_base(
                stage, moving.get(path, ()), upgrade and stage.path in named, cache, progress
            )
            changes |= {path: found} if path.exists() else {}
        for profile in (each for one in profiles for each in with_stages(reloaded(one))):
            for venv in (each for each in profile.venvs.values() if each.lock_path not in done):
                relock = partial(lock_venv, compiler=compiler_for(profile, venv, cache, progress))
                if venv.profile_path in named:
                    found = relock(venv, cache, progress, upgrade=packages, upgrade_all=upgrade)
                else:
                    outdated = not is_read_only(venv.lock_path) and _problem(partial(_verify, venv))
                    found = relock(venv, cache, progress) if outdated else []
                changes[lock_source(venv)] = found
                done.add(venv.lock_path)
    return changes
