"""What `inspect`, `why`, `diff` and `sbom` are pointed at: a profile, or an image anywhere."""

from collections.abc import Sequence

from podbake.core.cache import Cache
from podbake.core.errors import InputError, PodbakeError
from podbake.core.platform import AMD64, Architecture, parse_architecture
from podbake.core.progress import SILENT, Progress
from podbake.core.text import closest
from podbake.images.bake import bake
from podbake.images.explain.diff import Difference, diff
from podbake.images.explain.holdings import Holdings, of_image, of_lock_folder, of_profile
from podbake.images.explain.overview import Overview, overview
from podbake.images.explain.sbom import sbom
from podbake.images.explain.why import Reason, why, why_in_system
from podbake.images.layout import last_built
from podbake.images.sources import open_image
from podbake.resolver.loader import is_profile, load_profile, local_profiles


def _architecture(platform: str | None) -> Architecture | None:
    return parse_architecture(platform) if platform else None


def holdings_of(
    source: str,
    cache: Cache,
    build: bool = False,
    progress: Progress = SILENT,
    architecture: Architecture | None = None,
) -> Holdings:
    if not is_profile(source):
        locks = of_lock_folder(source, architecture or AMD64) if source else None
        return locks or of_image(source, open_image(source, cache, architecture))
    profile = load_profile(source, architecture)
    if build:
        return of_image(source, bake(profile, cache, progress))
    return of_profile(source, profile, last_built(profile, cache), cache)


def overview_of(source: str, platform: str | None = None) -> Overview:
    with (cache := Cache.default()).in_use():
        return overview(open_image(source, cache, _architecture(platform)))


def sbom_of(source: str, platform: str | None = None) -> bytes:
    with (cache := Cache.default()).in_use():
        return sbom(open_image(source, cache, _architecture(platform)), cache)


def difference_of(
    old: str, new: str, build: bool, progress: Progress, platform: str | None = None
) -> Difference:
    architecture = _architecture(platform)
    with (cache := Cache.default()).in_use():
        return diff(
            *(holdings_of(each, cache, build, progress, architecture) for each in (old, new))
        )


def reasons_for(
    package: str, sources: Sequence[str], system: bool = False, platform: str | None = None
) -> list[Reason]:
    """`system` asks about Debian's packages and those of supplied Pythons, instead of wheels."""
    if not (sources := sources or local_profiles()):
        raise InputError("there is no profile under ./profiles", "Name a profile or an image.")
    architecture = _architecture(platform)
    with (cache := Cache.default()).in_use():
        searched = [holdings_of(each, cache, architecture=architecture) for each in sources]
        reasons = [
            reason
            for each in searched
            for reason in (_in_system(package, each, cache) if system else why(package, each))
        ]
    if reasons:
        return reasons
    outside = {name for each in searched for name in each.system.names}
    wheels = {name for each in searched for packages in each.venvs.values() for name in packages}
    close = closest(package, sorted(outside if system else wheels))
    hint = f"Did you mean {close}?" if close else "`podbake sbom` lists every package."
    if not system and package.lower() in outside:
        hint = "It is one of Debian's packages, or of a supplied Python's: add --system."
    raise PodbakeError(
        f"no {'base' if system else 'venv'} of {', '.join(sources)} holds {package}", hint
    )


def _in_system(package: str, holdings: Holdings, cache: Cache) -> list[Reason]:
    if holdings.image and holdings.manifest:
        return why_in_system(package, holdings.name, holdings.image, holdings.manifest, cache)
    raise PodbakeError(
        f"{holdings.name} has no build that matches its locks, and they do not say what needs what",
        "Build it first, or name an image.",
    )
