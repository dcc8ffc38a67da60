"""Why a package is in an image, and what it costs."""

from dataclasses import dataclass

from packaging.utils import canonicalize_name

from podbake.images.explain.chains import chain_to, needed_only_by
from podbake.images.explain.holdings import Holdings


@dataclass(frozen=True)
class Reason:
    source: str
    venv: str
    package: str
    version: str
    requested: bool
    chains: list[list[str]]  # one through each package that requires it
    size: int | None  # None where nothing is baked
    brings: list[str]  # what nothing else needs
    size_with_brought: int | None
    shared_with: list[str]  # venvs that hold the same wheel


def why(package: str, holdings: Holdings) -> list[Reason]:
    name, reasons = canonicalize_name(package), []
    for venv, packages in holdings.venvs.items():
        if not (held := packages.get(name)):
            continue
        others = [each for each in packages.values() if each is not held]
        chains = [[*chain_to(others, parent), name] for parent in held.required_by]
        brings = needed_only_by(packages.values(), name)
        brought = sum(packages[each].size or 0 for each in brings)
        reasons.append(
            Reason(
                source=holdings.name,
                venv=venv,
                package=name,
                version=held.version,
                requested=held.requested,
                chains=sorted(chains, key=lambda chain: (len(chain), chain)),
                size=held.size,
                brings=brings,
                size_with_brought=None if held.size is None else held.size + brought,
                shared_with=[
                    other
                    for other, theirs in holdings.venvs.items()
                    if other != venv and name in theirs and held.is_same(theirs[name])
                    if held.size is not None and theirs[name].size is not None
                ],
            )
        )
    return reasons
