"""What brought a package into a venv, and what came with it."""

from collections.abc import Collection
from typing import Protocol

from podbake.resolver.lock import shortest_chain


class Required(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def required_by(self) -> tuple[str, ...]: ...
    @property
    def requested(self) -> bool: ...


def chain_to(packages: Collection[Required], name: str) -> list[str]:
    """A shortest chain from a package that the profile asks for to this one."""
    parents = {each.name: each.required_by for each in packages if not each.requested}
    return shortest_chain(name, lambda each: parents.get(each, ()))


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
