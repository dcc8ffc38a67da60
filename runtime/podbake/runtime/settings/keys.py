"""Settings as flat keys ("dpi", "surya.dpi"), the form that every source is brought to."""

import json
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, Literal, get_args, get_origin

from pydantic import BeforeValidator
from pydantic.fields import FieldInfo

from podbake.core.text import closest
from podbake.runtime.settings.root import SECTIONS, Settings


@cache
def fields() -> dict[str, FieldInfo]:
    found = {name: field for name, field in Settings.model_fields.items() if name not in SECTIONS}
    for name, section in SECTIONS.items():
        found |= {f"{name}.{key}": field for key, field in section.model_fields.items()}
    return found


def variable(key: str) -> str:
    return "PODBAKE_" + key.replace(".", "_").upper()


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        key = prefix + name.lower().replace("-", "_")
        if isinstance(value, Mapping) and key not in fields():
            flat |= flatten(value, key + ".")
        else:
            flat[key] = value
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    return nested


def closest_key(key: str) -> str | None:
    return closest(key, fields(), 0.7)


def _types(annotation: Any) -> Iterator[Any]:
    """A type and all that it is made of."""
    yield annotation
    for argument in get_args(annotation):
        yield from _types(argument)


def from_text(key: str, text: str) -> Any:
    """What a value typed as text means: a list, a table, or a choice in any letter case."""
    field = fields()[key]
    if any(isinstance(each, BeforeValidator) for each in field.metadata):
        return text  # the field has a syntax of its own
    types = list(_types(field.annotation))
    origins = {get_origin(each) for each in types}
    text = text.strip()
    if origins & {list, tuple, frozenset, dict}:
        if not text.startswith(("[", "{")):
            return [item.strip() for item in text.split(",") if item.strip()]
        try:
            return json.loads(text)
        except ValueError:
            return text  # validation names the setting and the type that it wants
    return text.lower() if Literal in origins and text.lower() in types else text
