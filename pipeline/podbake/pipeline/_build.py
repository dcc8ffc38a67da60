"""The order of a build: lock, bake, check, and only then publish."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from podbake.core.cache import Cache
from podbake.core.errors import InputError, PodbakeError
from podbake.core.manifest import ImageManifest
from podbake.core.progress import SILENT, Progress
from podbake.images.bake import bake
from podbake.images.contents import read_manifest
from podbake.images.image import Image
from podbake.images.layout import default_tag, record_build, refuse_foreign_folder, write_layout
from podbake.images.registry import parse_reference
from podbake.resolver.loader import load_profile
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


@dataclass
class Build:
    image: Image
    tag: str
    layout: Path
    report: "Report | None" = None
    loaded: bool = False
    pushed: "PushReport | None" = None
    cache: Cache | None = field(default=None, repr=False, compare=False)

    @property
    def manifest(self) -> ImageManifest:
        return read_manifest(self.image, self.cache)

    @property
    def failed(self) -> bool:
        return self.report is not None and not self.report.passed


def _write_missing_locks(profile: Profile, cache: Cache, progress: Progress) -> None:
    for venv in profile.venvs.values():
        if not venv.lock_path.exists():
            from podbake.resolver.resolve import write_missing_lock

            write_missing_lock(venv, cache, progress)
    if profile.base.lock_path and not profile.base.lock_path.exists():
        from podbake.images.base.pinned import lock_base

        lock_base(profile.base, cache, progress)
        progress.note(f"Wrote {profile.base.lock_path}; keep it with the profile")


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
        from podbake.images.explain.sbom import sbom
        from podbake.images.registry import push

        build.pushed = push(build.image, request.push, cache, progress, sbom(build.image, cache))


def build_image(profile: Profile, request: BuildRequest, cache: Cache, progress: Progress) -> Build:
    _refuse_early(request)
    tag = request.tag or default_tag(profile)
    tag += "" if ":" in tag.rpartition("/")[2] else ":latest"
    with cache.in_use():
        _write_missing_locks(profile, cache, progress)
        image = bake(profile, cache, progress, refresh_base=request.refresh_base)
        build = Build(image, tag, record_build(image, profile, cache, tag), cache=cache)
        if request.out:
            write_layout(image, request.out, tag)
            build.layout = request.out
        if request.check:
            from podbake.checks import run_checks

            build.report = run_checks(profile, image, cache, progress=progress)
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
    refresh_base: bool = False,
    cache: Cache | None = None,
    progress: Progress = SILENT,
) -> Build:
    """Bake a profile into an image and check it. Only an image that passes is loaded or pushed."""
    request = BuildRequest(Path(out) if out else None, tag, load, push, check, refresh_base)
    return build_image(load_profile(profile), request, cache or Cache.default(), progress)
