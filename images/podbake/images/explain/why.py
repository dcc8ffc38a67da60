"""Why a package is in an image, and what it costs."""

from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from podbake.core.cache import Cache
from podbake.core.manifest import ImageManifest
from podbake.images.explain.chains import chain_to, needed_only_by
from podbake.images.explain.debian import DebianPackage, installed_packages, system_layers
from podbake.images.explain.holdings import Held, Holdings
from podbake.images.explain.overview import DEBIAN_NOTE, layer_contents
from podbake.images.image import Image


@dataclass(frozen=True)
class Reason:
    source: str
    venv: str  # empty outside the venvs
    package: str
    version: str
    requested: bool
    chains: list[list[str]]  # one through each package that requires it
    size: int | None  # None where nothing is baked
    brings: list[str]  # what nothing else needs
    size_with_brought: int | None
    shared_with: list[str]  # venvs that hold the same wheel
    layer: str | None = None  # outside the venvs: what the layer that brought it holds


def _reason(source: str, venv: str, held: Held, packages: Mapping[str, Held]) -> Reason:
    others = [each for each in packages.values() if each is not held]
    chains = [[*chain_to(others, parent), held.name] for parent in held.required_by]
    brings = needed_only_by(packages.values(), held.name)
    brought = sum(packages[each].size or 0 for each in brings)
    return Reason(
        source=source,
        venv=venv,
        package=held.name,
        version=held.version,
        requested=held.requested,
        chains=sorted(chains, key=lambda chain: (len(chain), chain)),
        size=held.size,
        brings=brings,
        size_with_brought=None if held.size is None else held.size + brought,
        shared_with=[],
    )


def why(package: str, holdings: Holdings) -> list[Reason]:
    name, reasons = canonicalize_name(package), []
    for venv, packages in holdings.venvs.items():
        if held := packages.get(name):
            sharing = [
                other
                for other, theirs in holdings.venvs.items()
                if other != venv and name in theirs and held.is_same(theirs[name])
                if held.size is not None and theirs[name].size is not None
            ]
            reason = _reason(holdings.name, venv, held, packages)
            reasons.append(replace(reason, shared_with=sharing))
    return reasons


def why_in_system(
    package: str, source: str, image: Image, manifest: ImageManifest, cache: Cache
) -> list[Reason]:
    """For one of Debian's packages, or of a supplied Python."""
    name, reasons = package.lower(), []
    if name in manifest.base.packages:
        reasons += _why_debian(name, source, image, manifest, cache)
    for python, records in manifest.pythons.items():
        for record in (each for each in records if each.name == name):
            held = Held(name, record.version, frozenset(), (), requested=name == "python")
            reason = _reason(source, "", held, {name: held})
            reasons.append(replace(reason, layer=f"Python {python}"))
    return reasons


def _why_debian(
    name: str, source: str, image: Image, manifest: ImageManifest, cache: Cache
) -> list[Reason]:
    layers = system_layers(image, manifest)
    if name not in (installed := installed_packages(layers, cache)):
        return []
    diff_ids = (layer.diff_id for layer in image.layers)
    contents = dict(zip(diff_ids, layer_contents(image, manifest), strict=True))
    level: dict[str, int] = {}  # of the layer that brought each
    for number in range(len(layers)):
        level = dict.fromkeys(installed_packages(layers[: number + 1], cache), number) | level
    notes = [contents[layer.diff_id] for layer in layers]
    asked = {each for note in notes for each in note.removeprefix(DEBIAN_NOTE).split(", ")}
    packages = _held({k: v for k, v in installed.items() if level[k] >= level[name]}, asked)
    # Half of the system needs some packages. Those of its own layer are why it came.
    causes = tuple(each for each in packages[name].required_by if level[each] == level[name])
    packages[name] = replace(packages[name], required_by=causes)
    reason = replace(_reason(source, "", packages[name], packages), layer=notes[level[name]])
    if notes[level[name]].startswith(DEBIAN_NOTE):
        return [reason]
    return [replace(reason, brings=[], size_with_brought=None)]  # what was asked for is unknown


def _held(installed: Mapping[str, DebianPackage], asked: Set[str]) -> dict[str, Held]:
    needed_by = defaultdict(set)
    for name, package in installed.items():
        for needed in package.needs:
            needed_by[needed].add(name)
    held = {}
    for name, package in installed.items():
        aliases = (name, *package.provides)
        parents = tuple(sorted({each for alias in aliases for each in needed_by[alias]} - {name}))
        requested = not asked.isdisjoint(aliases)
        held[name] = Held(name, package.version, frozenset(), parents, requested, package.size)
    return held
