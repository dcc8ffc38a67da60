"""/docs: the OpenAPI description as one plain page. Swagger UI would load from another host."""

from collections.abc import Iterator
from html import escape
from typing import Any

_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8"><title>podbake API</title>
<meta name="viewport" content="width=device-width"><meta name="color-scheme" content="light dark">
<style>body{font:16px/1.5 system-ui,sans-serif;max-width:56rem;margin:2rem auto;padding:0 1rem}
h3{font-family:monospace;border-top:1px solid #8886;padding-top:1rem;overflow-wrap:anywhere}
td,th{padding:.1rem 1.2rem .1rem 0;text-align:left;vertical-align:top}table{margin:.6rem 0}</style>
<h1>podbake API</h1><p>For tools: <a href="openapi.json">openapi.json</a>.
Routes under /v1, and /boot, take <code>Authorization: Bearer TOKEN</code>.</p>"""


def _type(schema: dict[str, Any]) -> str:
    if "$ref" in schema:
        name = escape(schema["$ref"].rpartition("/")[2])
        return f'<a href="#{name}">{name}</a>'
    if "anyOf" in schema:
        return " or ".join(map(_type, schema["anyOf"]))
    if "enum" in schema:
        return escape(" | ".join(map(str, schema["enum"])))
    if "items" in schema:
        return f"list of {_type(schema['items'])}"
    kind = "file" if "contentMediaType" in schema else schema.get("type", "")
    return escape(kind if isinstance(kind, str) else " or ".join(kind))


def _table(first: str, rows: list[tuple[str, dict[str, Any], str]]) -> str:
    cells = "".join(
        f"<tr><td><code>{escape(name)}</code><td>{_type(schema)}<td>{escape(meaning)}"
        for name, schema, meaning in rows
    )
    return f"<table><tr><th>{first}<th>Type<th>Meaning{cells}</table>" if rows else ""


def _fields(schema: dict[str, Any]) -> list[tuple[str, dict[str, Any], str]]:
    members = schema.get("properties", {})
    return [(name, each, each.get("description", "")) for name, each in members.items()]


def _body(entry: dict[str, Any]) -> dict[str, Any]:
    return next((each.get("schema", {}) for each in entry.get("content", {}).values()), {})


def _sections(openapi: dict[str, Any]) -> Iterator[str]:
    types = openapi["components"]["schemas"]
    yield "<h2>Routes</h2>"
    for path, methods in openapi["paths"].items():
        for method, route in methods.items():
            yield f"<h3>{method.upper()} {escape(path)}</h3>"
            yield f"<p>{escape(route.get('description', route['summary']))}</p>"
            body = _body(route.get("requestBody", {}))
            body = types.get(body.get("$ref", "").rpartition("/")[2], body)
            parameters = [
                (each["name"], each["schema"], each.get("description", ""))
                for each in route.get("parameters", [])
            ]
            yield _table("Takes", parameters + _fields(body))
            replies = sorted(route["responses"].items())
            yield _table("Status", [(s, _body(r), r["description"]) for s, r in replies])
    yield "<h2>Types</h2>"
    for name, schema in types.items():
        yield f'<h3 id="{escape(name)}">{escape(name)}</h3>{_table("Field", _fields(schema))}'


def docs_page(openapi: dict[str, Any]) -> str:
    return "\n".join([_HEAD, *_sections(openapi)])
