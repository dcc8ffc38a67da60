"""A client for OCI registries. Its network code is imported only when it is used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from podbake.images.registry.reference import Reference, parse_reference

if TYPE_CHECKING:
    from podbake.images.registry.pulling import fetch_layers, pull
    from podbake.images.registry.pushing import PushReport, push, push_index

__all__ = [
    "PushReport",
    "Reference",
    "fetch_layers",
    "parse_reference",
    "pull",
    "push",
    "push_index",
]
_HOMES = dict.fromkeys(("pull", "fetch_layers"), "pulling")
_HOMES |= dict.fromkeys(("push", "push_index", "PushReport"), "pushing")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
