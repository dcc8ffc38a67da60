"""Which image is checked against which profile."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from podbake.checks import (
    Finding,
    Report,
    Result,
    Status,
    check_together,
    chosen_checks,
    run_checks,
)
from podbake.core.cache import Cache
from podbake.core.errors import InputError, PodbakeError
from podbake.core.platform import Architecture, parse_architecture
from podbake.core.progress import SILENT, Progress
from podbake.images.contents import read_manifest, verify_blob
from podbake.images.image import Image
from podbake.images.layout import last_built
from podbake.pipeline._profiles import named_or_local
from podbake.resolver.loader import load_profile
from podbake.resolver.profile import Profile


@dataclass(frozen=True)
class Checked:
    reports: tuple[Report, ...]  # one for each image, then one for what they have in common

    @property
    def passed(self) -> bool:
        return all(report.passed for report in self.reports)


def check(
    *profiles: str | Path,
    images: Sequence[str | Path] = (),
    static: bool = False,
    only: Collection[str] = (),
    same: Collection[str] = (),
    platform: str | None = None,
    args: Mapping[str, str] | None = None,
    cache: Cache | None = None,
    progress: Progress = SILENT,
) -> Checked:
    """Check the last builds of these profiles, or the named images."""
    names, cache = chosen_checks(only, static), cache or Cache.default()
    named = profiles if images else named_or_local(profiles, "Name a profile, or --image.")
    given = [load_profile(name, args=args) for name in named]
    picked = parse_architecture(platform) if platform else None
    reports, checked = [], []
    with cache.in_use():
        sources, whole = [*map(str, images)], names != ["pins"]
        for target in _targets(given, sources, picked, cache, progress, whole):
            if isinstance(target, Report):
                reports.append(target)
            else:
                checked.append(target)
                reports.append(
                    run_checks(*target, cache, static=static, only=names, progress=progress)
                )
        if same or (len(checked) > 1 and "pins" in names):
            reports.append(check_together(checked, same))
    return Checked(tuple(reports))


def _targets(
    given: Sequence[Profile],
    sources: Sequence[str],
    picked: Architecture | None,
    cache: Cache,
    progress: Progress,
    whole: bool,
) -> Iterator[tuple[Profile, Image] | Report]:
    """Each image with its profile; a failed report for one that cannot be had."""
    by_name = {profile.name: profile for profile in given}
    opened, wanted = [], picked or (given[0].architecture if len(given) == 1 else None)
    for source in sources:
        try:
            image = _named(source, wanted, cache, whole)
            opened.append((image, read_manifest(image).profile))
        except PodbakeError as error:
            yield _unavailable(source, error)
    covered = {name for _, name in opened}
    if len(given) == 1 and sources and given[0].name not in covered:
        by_name, covered = dict.fromkeys(covered, given[0]), {given[0].name}
    for image, name in opened:
        try:
            yield _for(by_name.get(name) or _profile_named(name), image.architecture), image
        except PodbakeError as error:
            yield _unavailable(image.origin, error)
    for profile in (each for each in given if each.name not in covered):
        try:
            choices = [_for(profile, each) for each in ([picked] if picked else profile.platforms)]
            built = [each for each in choices if last_built(each, cache)] or choices[:1]
            for each in (each.architecture for each in choices if each not in built):
                progress.note(f"{profile.name}: {each} has not been built, so it is not checked")
            yield from ((each, _last_built(each, cache, whole)) for each in built)
        except PodbakeError as error:
            yield _unavailable(profile.name, error)


def _for(profile: Profile, architecture: Architecture) -> Profile:
    same = profile.architecture == architecture
    return profile if same else load_profile(profile.path, architecture, profile.given_args)


def _named(source: str, architecture: Architecture | None, cache: Cache, whole: bool) -> Image:
    from podbake.images.sources import open_image

    image = open_image(source, cache, architecture)
    # Results are cached by digest, so the files on disk must be those digests.
    if whole and os.path.isdir(source):
        for layer in image.layers:
            verify_blob(layer)
    return image


def _last_built(profile: Profile, cache: Cache, whole: bool) -> Image:
    build = f"Run `podbake build {profile.name}`"
    if not (image := last_built(profile, cache)):
        raise PodbakeError("it has not been built", f"{build}, or name an image with --image.")
    for layer in image.layers if whole else ():
        if not cache.has_blob(layer.digest):
            raise PodbakeError(f"layer {layer.digest} is damaged or gone", f"{build} again.")
    return image


def _profile_named(name: str) -> Profile:
    """The name comes from an image, which must not choose a path on this host."""
    if not re.fullmatch(r"[^./][^/]*", name):
        raise InputError(f"{name!r} is not a profile's name", "Name the image's profile.")
    return load_profile(name)


def _unavailable(name: str, error: PodbakeError) -> Report:
    findings = (Finding(error.message),)
    result = Result("image", Status.FAILED, "it cannot be checked", findings, hint=error.hint)
    return Report(name, (result,))
