"""What `inspect`, `why`, `diff` and `sbom` are pointed at: a profile, or an image anywhere."""

from collections.abc import Sequence

from podbake.core.cache import Cache
from podbake.core.errors import InputError, PodbakeError
from podbake.core.progress import SILENT, Progress
from podbake.core.text import closest
from podbake.images.bake import bake
from podbake.images.explain.diff import Difference, diff
from podbake.images.explain.holdings import Holdings, of_image, of_profile
from podbake.images.explain.overview import Overview, overview
from podbake.images.explain.sbom import sbom
from podbake.images.explain.why import Reason, why
from podbake.images.layout import last_built
from podbake.images.sources import open_image
from podbake.resolver.loader import is_profile, load_profile, local_profiles


def holdings_of(
    source: str, cache: Cache, build: bool = False, progress: Progress = SILENT
) -> Holdings:
    if not is_profile(source):
        return of_image(source, open_image(source, cache))
    profile = load_profile(source)
    if build:
        return of_image(source, bake(profile, cache, progress))
    return of_profile(source, profile, last_built(profile, cache))


def overview_of(source: str) -> Overview:
    with (cache := Cache.default()).in_use():
        return overview(open_image(source, cache))


def sbom_of(source: str) -> bytes:
    with (cache := Cache.default()).in_use():
        return sbom(open_image(source, cache), cache)


def difference_of(old: str, new: str, build: bool, progress: Progress) -> Difference:
    with (cache := Cache.default()).in_use():
        return diff(*(holdings_of(source, cache, build, progress) for source in (old, new)))


def reasons_for(package: str, sources: Sequence[str]) -> list[Reason]:
    if not (sources := sources or local_profiles()):
        raise InputError("there is no profile under ./profiles", "Name a profile or an image.")
    with (cache := Cache.default()).in_use():
        searched = [holdings_of(source, cache) for source in sources]
    if reasons := [reason for holdings in searched for reason in why(package, holdings)]:
        return reasons
    names = {name for each in searched for packages in each.venvs.values() for name in packages}
    close = closest(package, sorted(names))
    hint = f"Did you mean {close}?" if close else "`podbake inspect` lists packages."
    if any(each.manifest and package in each.manifest.base.packages for each in searched):
        hint = "It is one of Debian's packages, in the base."
    raise PodbakeError(f"no venv of {', '.join(sources)} holds {package}", hint)
