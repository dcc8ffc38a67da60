"""podbake check"""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from podbake.checks import (
    CHECKS,
    Finding,
    Report,
    Result,
    Status,
    check_together,
    chosen_checks,
    run_checks,
)
from podbake.checks.report import REPORT_VERSION
from podbake.cli.console import TerminalProgress, new_app, print_json
from podbake.cli.reports import print_report
from podbake.core.cache import Cache
from podbake.core.errors import InputError, PodbakeError
from podbake.core.files import write_atomic
from podbake.images.contents import read_manifest, verify_blob
from podbake.images.image import Image
from podbake.images.layout import last_built
from podbake.resolver.loader import load_profile, local_profiles
from podbake.resolver.profile import Profile

app = new_app()


@app.command()
def check(
    profiles: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PROFILE]...", help="By default, all under ./profiles."),
    ] = None,
    images: Annotated[
        list[str] | None,
        typer.Option(
            "--image",
            metavar="DIR|REF",
            help="An OCI layout, an image in Docker or a registry reference. Repeatable.",
        ),
    ] = None,
    static: Annotated[
        bool, typer.Option("--static", help="Leave out what runs code in the image.")
    ] = False,
    only: Annotated[
        list[str] | None, typer.Option(metavar="CHECK", help=f"Of: {', '.join(CHECKS)}.")
    ] = None,
    same: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Venvs of this name must match, whatever their locks."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
) -> None:
    """Check built images against their profiles. Exits with 1 unless every check passed."""
    names = chosen_checks(only or (), static)
    wanted = profiles or ([] if images else local_profiles())
    if not wanted and not images:
        raise InputError("there is no profile under ./profiles", "Name a profile, or --image.")
    cache, progress = Cache.default(), TerminalProgress()
    reports, checked = [], []
    with cache.lock("use", shared=True):
        given = [load_profile(name) for name in wanted]
        for target in _targets(given, images or [], cache, whole=names != ["pins"]):
            if isinstance(target, Report):
                reports.append(target)
            else:
                checked.append(target)
                reports.append(
                    run_checks(*target, cache, static=static, only=names, progress=progress)
                )
        if same or (len(checked) > 1 and "pins" in names):
            reports.append(check_together(checked, same or ()))
    passed = all(report.passed for report in reports)
    if as_json:
        documents = [report.as_json() for report in reports]
        print_json({"format": REPORT_VERSION, "passed": passed, "reports": documents})
    else:
        for number, report in enumerate(reports):
            print(end="\n" if number else "")
            print_report(report)
    if junit:
        from podbake.checks.junit import junit as as_junit

        write_atomic(junit, as_junit(reports))
    raise typer.Exit(0 if passed else 1)


def _targets(
    given: Sequence[Profile], sources: Sequence[str], cache: Cache, whole: bool
) -> Iterator[tuple[Profile, Image] | Report]:
    """Each image with its profile; a failed report for one that cannot be had."""
    by_name = {profile.name: profile for profile in given}
    opened = []
    for source in sources:
        try:
            image = _named(source, cache, whole)
            opened.append((image, read_manifest(image).profile))
        except PodbakeError as error:
            yield _unavailable(source, error)
    covered = {name for _, name in opened}
    if len(given) == 1 and sources and given[0].name not in covered:
        yield from ((given[0], image) for image, _ in opened)
        return
    for image, name in opened:
        try:
            yield by_name.get(name) or _profile_named(name), image
        except PodbakeError as error:
            yield _unavailable(image.origin, error)
    for profile in (each for each in given if each.name not in covered):
        try:
            yield profile, _last_built(profile, cache, whole)
        except PodbakeError as error:
            yield _unavailable(profile.name, error)


def _named(source: str, cache: Cache, whole: bool) -> Image:
    from podbake.images.sources import open_image

    image = open_image(source, cache)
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
