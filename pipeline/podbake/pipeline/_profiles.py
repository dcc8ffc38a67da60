"""The profiles that one name stands for: one for each platform, and those of its stages."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from podbake.core.errors import InputError
from podbake.core.platform import parse_architecture
from podbake.resolver.loader import load_profile, local_profiles
from podbake.resolver.profile import Profile


def named_or_local(names: Sequence[str | Path], hint: str) -> Sequence[str | Path]:
    if not (names := names or local_profiles()):
        raise InputError("there is no profile under ./profiles", hint)
    return names


def for_platforms(
    name: str | Path, platform: str | None = None, args: Mapping[str, str] | None = None
) -> list[Profile]:
    """For the one platform that is picked; else for all that it lists, this host's first."""
    first = load_profile(name, parse_architecture(platform) if platform else None, args)
    others = [each for each in first.platforms if not platform and each != first.architecture]
    return [first, *(load_profile(first.path, architecture, args) for architecture in others)]


def reloaded(profile: Profile) -> Profile:
    """As it is now that its base.lock has been written."""
    declared = {name for each in with_stages(profile) for name in each.args}
    args = {name: value for name, value in profile.given_args.items() if name in declared}
    return load_profile(profile.path, profile.architecture, args)


def with_stages(profile: Profile) -> Iterator[Profile]:
    """Those that it copies files from, then itself."""
    for entry in profile.files:
        yield from with_stages(entry.stage) if entry.stage else ()
    yield profile
