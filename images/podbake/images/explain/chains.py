"""What brought a package into a venv, and what came with it."""

from collections.abc import Collection
from typing import Protocol


class Required(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def required_by(self) -> tuple[str, ...]: ...
    @property
    def requested(self) -> bool: ...


def chain_to(packages: Collection[Required], name: str) -> list[str]:
    """A shortest chain from a package that the profile asks for to this one."""
    by_name = {package.name: package for package in packages}
    chains, seen = [[name]], {name}
    for chain in chains:
        package = by_name.get(chain[0])
        if package is None or package.requested or not package.required_by:
            return chain
        chains += [[parent, *chain] for parent in package.required_by if parent not in seen]
        seen.update(package.required_by)
    return chains[-1]


def needed_only_by(packages: Collection[Required], name: str) -> list[str]:
    """The packages that nothing would need without this one."""

    def reached(without: str) -> set[str]:
        others = [package for package in packages if package.name != without]
        found = {each.name for each in others if each.requested or not each.required_by}
        while (
            more := {each.name for each in others if found.intersection(each.required_by)} - found
        ):
            found |= more
        return found

    return sorted(reached("") - reached(name) - {name})
