"""The order of a build: lock, bake, check, and only then publish."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from podbake.core.cache import Cache
from podbake.core.errors import InputError, PodbakeError
from podbake.core.manifest import ImageManifest
from podbake.core.progress import SILENT, Progress
from podbake.images.bake import bake
from podbake.images.bake.compiling import compiler_for
from podbake.images.bake.verify import differences, forgetful
from podbake.images.base.prepare import settle_base_locks
from podbake.images.contents import read_manifest
from podbake.images.image import Image
from podbake.images.layout import default_tag, record_build, refuse_foreign_folder, write_layout
from podbake.images.registry import parse_reference
from podbake.images.writer import Watcher
from podbake.pipeline._profiles import for_platforms, reloaded, with_stages
from podbake.resolver.profile import Profile

if TYPE_CHECKING:
    from podbake.checks import Report
    from podbake.images.registry import PushReport


@dataclass(frozen=True)
class BuildRequest:
    out: Path | None = None
    tag: str | None = None
    load: bool = False
    push: str | None = None
    check: bool = True
    refresh_base: bool = False
    locked: bool = False
    verify: bool = False
    static: bool = False


@dataclass
class Build:
    image: Image
    tag: str
    layout: Path
    report: "Report | None" = None
    loaded: bool = False
    pushed: "PushReport | None" = None
    cache: Cache | None = field(default=None, repr=False, compare=False)
    differences: tuple[str, ...] | None = None  # from a second build, with `verify`
    others: tuple["Build", ...] = ()  # for the profile's other platforms

    @property
    def manifest(self) -> ImageManifest:
        return read_manifest(self.image, self.cache)

    @property
    def failed(self) -> bool:
        return bool(self.differences) or (self.report is not None and not self.report.passed)


def _with_locks(
    profile: Profile, request: BuildRequest, cache: Cache, progress: Progress
) -> Profile:
    """Write those that are missing. The bases' tell which Python the venvs are locked for."""
    refresh, locked = request.refresh_base, request.locked
    if sum(
        settle_base_locks(each, cache, progress, refresh=refresh, locked=locked)
        for each in with_stages(profile)
    ):
        profile = reloaded(profile)
    for each in with_stages(profile):
        for venv in each.venvs.values():
            if not (locked or venv.lock_path.exists()):
                from podbake.resolver.resolve import write_missing_lock

                write_missing_lock(
                    venv, cache, progress, compiler=compiler_for(each, venv, cache, progress)
                )
    return profile


def _refuse_early(request: BuildRequest) -> None:
    """What would otherwise fail only after minutes of work."""
    for name in filter(None, (request.tag, request.push)):
        if parse_reference(name).digest:
            raise InputError(f"{name} names a digest", "Give a name and a tag, such as name:1.")
    if request.out:
        refuse_foreign_folder(request.out)
    if request.load:
        from podbake.images.daemon import connect

        if (client := connect()) is None:
            raise PodbakeError(
                "--load needs a Docker engine, and none answers",
                "Start Docker or set DOCKER_HOST. `podbake run` also works without one.",
            )
        client.close()


def _publish(build: Build, request: BuildRequest, cache: Cache, progress: Progress) -> None:
    if request.load:
        from podbake.images.daemon import load

        load(build.image, build.tag, progress)
        build.loaded = True
    if request.push:
        from podbake.images import registry
        from podbake.images.explain.sbom import sbom

        images = [each.image for each in (build, *build.others)]
        sboms = [sbom(image, cache) for image in images]
        build.pushed = (
            registry.push_index(images, request.push, cache, progress, sboms)
            if build.others
            else registry.push(build.image, request.push, cache, progress, sboms[0])
        )


@dataclass(frozen=True)
class _ForChecks:
    unpacks: bool

    def __call__(self, scratch: Path) -> Watcher:
        from podbake.checks.scan.index import Indexing

        return Indexing(scratch, self.unpacks)


def _baked(profile: Profile, request: BuildRequest, cache: Cache, progress: Progress) -> Build:
    tag = request.tag or default_tag(profile)
    tag += "" if ":" in tag.rpartition("/")[2] else ":latest"
    profile = _with_locks(profile, request, cache, progress)
    watch = _ForChecks(unpacks=not request.static) if request.check else None
    image = bake(profile, cache, progress, locked=request.locked, watch=watch)
    build = Build(image, tag, record_build(image, profile, cache, tag), cache=cache)
    if request.verify:
        progress.note("Building it again, from what was fetched alone")
        with forgetful(cache) as fresh:
            again = bake(profile, fresh, progress, locked=request.locked)
            build.differences = tuple(differences(image, again))
    if request.check:
        from podbake.checks import run_checks

        build.report = run_checks(profile, image, cache, static=request.static, progress=progress)
    return build


def build_image(
    profile: Profile,
    request: BuildRequest,
    cache: Cache,
    progress: Progress,
    others: Sequence[Profile] = (),
) -> Build:
    """`others` are the profile for its other platforms. If one fails, it is the result."""
    _refuse_early(request)
    with cache.in_use():
        builds = [_baked(each, request, cache, progress) for each in (profile, *others)]
        build, *rest = sorted(builds, key=lambda each: not each.failed)
        build.others = tuple(rest)
        if request.out:
            write_layout(build.image, request.out, build.tag, [each.image for each in rest])
            build.layout = request.out
        if not build.failed:
            _publish(build, request, cache, progress)
    return build


def build(
    profile: str | Path,
    *,
    out: str | Path | None = None,
    tag: str | None = None,
    load: bool = False,
    push: str | None = None,
    check: bool = True,
    static: bool = False,
    refresh_base: bool = False,
    locked: bool = False,
    verify: bool = False,
    platform: str | None = None,
    args: Mapping[str, str] | None = None,
    cache: Cache | None = None,
    progress: Progress = SILENT,
) -> Build:
    """Bake a profile into an image and check it. Only an image that passes is loaded or pushed."""
    if locked and refresh_base:
        raise InputError(
            "--locked changes no lock, so it cannot refresh the base", "Leave one out."
        )
    if static and not check:
        raise InputError("--static runs some checks, and --no-check none", "Leave one out.")
    request = BuildRequest(
        Path(out) if out else None, tag, load, push, check, refresh_base, locked, verify, static
    )
    first, *others = for_platforms(profile, platform, args)
    return build_image(first, request, cache or Cache.default(), progress, others)
