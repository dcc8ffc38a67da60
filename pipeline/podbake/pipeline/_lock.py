"""Which locks a relock may touch, and whether they are current."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from packaging.utils import canonicalize_name

from podbake.core.cache import Cache
from podbake.core.errors import InputError
from podbake.core.progress import SILENT, Progress
from podbake.images.base.pinned import lock_base, locked_digest
from podbake.resolver.freshness import relock_hint, require_current
from podbake.resolver.loader import is_read_only, load_profiles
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
    cache: Cache | None = None,
    progress: Progress = SILENT,
) -> Locked:
    """Bring the locks of these profiles up to date, keeping the pins that they have."""
    loaded = load_profiles(profiles, "Name one, or run `podbake init`.")
    if not check:
        return Locked(
            _relock(loaded, upgrade_packages, upgrade, cache or Cache.default(), progress)
        )
    if upgrade or upgrade_packages:
        raise InputError("--check changes nothing, so it cannot upgrade", "Leave one of them out.")
    problems = _problems(loaded)
    return Locked(problems, passed=not any(problems.values()))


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


def _problems(profiles: Sequence[Profile]) -> dict[Path, list[str]]:
    found = {path: _problem(partial(_verify, venv)) for path, venv in _venvs(profiles).items()}
    for base in (profile.base for profile in profiles):
        if base.lock_path:
            found[base.lock_path] = _problem(partial(locked_digest, base))
    return found


def _refuse_unknown(packages: Sequence[str], owned: Sequence[Venv], others: Sequence[Venv]) -> None:
    def holders(name: str, venvs: Sequence[Venv]) -> list[Venv]:
        locked = (venv for venv in venvs if venv.lock_path.exists())
        return [venv for venv in locked if name in read_lock(venv.lock_path).pins]

    for name in map(canonicalize_name, packages):
        if not holders(name, owned) and all(venv.lock_path.exists() for venv in owned):
            owners = sorted({venv.owner for venv in holders(name, others)})
            raise InputError(
                f"no lock that these profiles own pins {name}",
                f"It is pinned by {', '.join(owners)}: lock that profile (or, if it is built in "
                "and read-only, a copy of it)."
                if owners
                else "Check the spelling.",
            )


def _relock(
    profiles: Sequence[Profile],
    packages: Sequence[str],
    upgrade: bool,
    cache: Cache,
    progress: Progress,
) -> dict[Path, list[str]]:
    from podbake.resolver.resolve import lock_venv

    venvs = _venvs(profiles)
    named = {profile.path for profile in profiles if not is_read_only(profile.path)}
    if upgrade and not named:
        raise InputError("the built-in profiles are read-only", "Copy one under ./profiles.")
    owned = [venv for venv in venvs.values() if venv.profile_path in named]
    _refuse_unknown(packages, owned, list(venvs.values()))
    changes: dict[Path, list[str]] = {}
    with cache.in_use():
        for path, venv in venvs.items():
            if venv in owned:
                changes[path] = lock_venv(
                    venv, cache, progress, upgrade=packages, upgrade_all=upgrade
                )
            else:
                outdated = not is_read_only(path) and _problem(partial(_verify, venv))
                changes[path] = lock_venv(venv, cache, progress) if outdated else []
        for profile in profiles:
            if (base_lock := profile.base.lock_path) and base_lock not in changes:
                moves = upgrade and profile.chain[0].path in named
                changes[base_lock] = lock_base(profile.base, cache, progress, upgrade=moves)
    return changes
