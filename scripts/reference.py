"""Write the docs' reference tables from pydantic models: .venv/bin/python scripts/reference.py

A page asks for them with two lines, and whatever stands between the two is replaced:

    <!-- reference: podbake.runtime.settings.Settings -->
    <!-- end of reference -->

The model's own keys come first, and then a section for each model inside it, headed as in TOML.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, get_args, get_origin

from pydantic import BaseModel

DOCS = Path(__file__).parents[1] / "docs"
_BLOCK = re.compile(r"(<!-- reference: (\S+) -->\n).*?(<!-- end of reference -->)", re.DOTALL)
_TYPES = {
    "string": "text",
    "integer": "whole number",
    "number": "number",
    "boolean": "true or false",
    "array": "list",
    "object": "table",
}
_BOUNDS = {
    "minimum": "from",
    "exclusiveMinimum": "above",
    "maximum": "up to",
    "exclusiveMaximum": "below",
}

Schema = dict[str, Any]


def _kind(schema: Schema) -> str:
    """What a value may be, in words."""
    if "anyOf" in schema:
        options = (_kind(each) for each in schema["anyOf"] if each.get("type") != "null")
        return " or ".join(dict.fromkeys(options))
    if "enum" in schema:
        return ", ".join(f"`{choice}`" for choice in schema["enum"])
    if schema.get("format") in ("path", "date"):
        return str(schema["format"])
    bounds = (f"{word} {schema[key]:,}" for key, word in _BOUNDS.items() if key in schema)
    return " ".join([_TYPES[schema.get("type", "object")], *bounds])


def _default(schema: Schema, required: bool) -> str:
    """Nothing for an empty one, or one that is worked out: the description tells of those."""
    value = schema.get("default")
    if value in (None, "", [], {}):
        return "required" if required else ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _sentences(text: str) -> str:
    """With a full stop, and with nothing that Markdown would take for markup outside `code`."""
    text = re.sub(r"(`[^`]*`)|([<*])", lambda m: m[1] or f"\\{m[2]}", " ".join(text.split()))
    return text.removesuffix(".").replace("|", r"\|") + "."


def _inner(annotation: Any) -> tuple[type[BaseModel], type | None] | None:
    """The model in an annotation, and the list or dict that holds it."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation, None
    for model, holder in filter(None, map(_inner, get_args(annotation))):
        origin = get_origin(annotation)
        return model, origin if origin in (list, dict) else holder
    return None


def _table(rows: list[dict[str, str]]) -> str:
    """Without the columns that are empty."""
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    lines = [columns, ["---"] * len(columns), *([row[each] for each in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _blocks(
    model: type[BaseModel], path: str, prefix: str, seen: set[type[BaseModel]]
) -> Iterator[str]:
    """`path` is the model's place in a TOML file, and `prefix` what its keys are shown after."""
    properties = model.model_json_schema()["properties"]
    editable = getattr(model, "editable", "").split()
    rows, sections = [], []
    for name, field in model.model_fields.items():
        key = field.alias or name
        schema, inner = properties[key], _inner(field.annotation)
        if inner:
            sections.append((key, *inner))
        if inner and not field.description:
            continue
        if not field.description:
            raise ValueError(f"{path}{key} has no description. Give {model.__name__}.{name} one.")
        rows.append(
            {
                "Key": f"`{prefix}{key}`",
                "Value": _kind(schema),
                "Default": _default(schema, field.is_required()),
                "Editable": "yes" if name in editable else "",
                "Since format": str(schema.get("x-format", "")),
                "Meaning": _sentences(field.description),
            }
        )
    if rows:
        yield _table(rows)
    # A model that has two places is described at the one nearer the top.
    fresh = [section for section in sections if section[1] not in seen]
    seen.update(section[1] for section in sections)
    for key, nested, holder in fresh:
        place = f"{path}{key}.NAME" if holder is dict else path + key
        yield f"### `[[{place}]]`" if holder is list else f"### `[{place}]`"
        if nested.__doc__:
            yield _sentences(nested.__doc__)
        yield from _blocks(nested, f"{place}.", "" if holder else f"{prefix}{key}.", seen)


def reference(model: type[BaseModel]) -> str:
    return "\n\n".join(_blocks(model, "", "", {model}))


def refreshed(page: str) -> str:
    return _BLOCK.sub(lambda m: f"{m[1]}\n{reference(resolve_name(m[2]))}\n\n{m[3]}", page)


def main() -> None:
    for path in sorted(DOCS.rglob("*.md")):
        page = path.read_text(encoding="utf-8")
        try:
            fresh = refreshed(page)
        except ValueError as error:
            sys.exit(f"{path}: {error}")
        if fresh != page:
            path.write_text(fresh, encoding="utf-8")
            print(f"Wrote {path}")


if __name__ == "__main__":
    main()
