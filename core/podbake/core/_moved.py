"""Released names that now live elsewhere, and the import hook that keeps them working.

`moved.txt` is the one table. Each part imports this module, so the hook is in place before any
old path is asked for. An old name gives the very object that the new one does.
"""

import sys
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType


@cache
def _table() -> dict[str, list[str]]:
    with open(__file__.removesuffix("_moved.py") + "moved.txt", encoding="utf-8") as stream:
        rows = [line.split() for line in stream if line.strip() and not line.startswith("#")]
    table: dict[str, list[str]] = {}
    for old, *homes in rows:
        table.setdefault(f"podbake.{old}", []).extend(homes)
    return table


def _find(module: str, name: str) -> object:
    homes = _table()[module]
    if name == "__all__":
        places = [module, *(f"podbake.{home}" for home in homes if "=" not in home)]
        names = [each for place in places for each in vars(import_module(place))]
        names += [home.partition("=")[0] for home in homes if "=" in home]
        return [each for each in names if not each.startswith("_")]
    for home in homes:
        if home.startswith(f"{name}="):
            place, _, new_name = home.partition("=")[2].rpartition(".")
            return getattr(import_module(f"podbake.{place}"), new_name)
    # `from package import module` asks for an attribute first, and must not import every home.
    if not name.startswith("_") and f"{module}.{name}" not in _table():
        for place in (home for home in homes if "=" not in home):
            if name in (held := vars(import_module(f"podbake.{place}"))):
                return held[name]
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


class _Hook:
    """Gives a module of the table, whether or not it still exists, a fallback for lost names."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, _: object = None
    ) -> ModuleSpec | None:
        if not name.startswith("podbake.") or name not in _table():
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.loader is None:  # a folder left with only bytecode has no loader
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        spec.loader.create_module = self.create_module  # type: ignore[method-assign]
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = ModuleType(spec.name)
        vars(module)["__getattr__"] = lambda name: _find(spec.name, name)
        return module

    def exec_module(self, module: ModuleType) -> None:
        """A module that is gone has no code of its own."""


sys.meta_path.insert(0, _Hook())
