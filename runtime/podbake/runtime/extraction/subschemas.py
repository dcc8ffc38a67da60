"""Walking a JSON Schema through its own references, and deriving variants of it."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

from podbake.runtime.extraction.check_digits import format_named
from podbake.runtime.extraction.json_values import Path

JsonSchema = dict[str, Any]
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "dependencies")
_DEFINITIONS = ("$defs", "definitions")
_ALTERNATIVES = ("allOf", "anyOf", "oneOf", "then", "else")
_IN_PLACE = (*_ALTERNATIVES, "not", "if")
_BELOW = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
)


def _under(node: JsonSchema, keywords: tuple[str, ...]) -> Iterator[JsonSchema]:
    for keyword in keywords:
        value = node.get(keyword)
        if isinstance(value, dict) and keyword in _BY_NAME + _DEFINITIONS:
            value = list(value.values())
        children = value if isinstance(value, list) else [value]
        yield from (child for child in children if isinstance(child, dict))


def _target(root: JsonSchema, reference: object) -> Any:
    if not isinstance(reference, str) or not reference.startswith("#"):
        raise ValueError(f"$ref {reference!r} points outside the schema, and nothing is fetched")
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    resource = DRAFT202012.create_resource(root)
    try:
        target = Registry().resolver_with_root(resource).lookup(reference).contents
    except (Unresolvable, ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"$ref {reference!r} points to nothing") from error
    if not isinstance(target, dict | bool):
        raise ValueError(f"$ref {reference!r} points to something that is not a schema")
    return target


def _referred(root: JsonSchema, node: JsonSchema) -> list[JsonSchema]:
    keywords = ("$ref", "$dynamicRef", "$recursiveRef")
    targets = (_target(root, node[keyword]) for keyword in keywords if keyword in node)
    return [target for target in targets if isinstance(target, dict)]


def _reachable(root: JsonSchema, start: JsonSchema, keywords: tuple[str, ...]) -> list[JsonSchema]:
    seen: dict[int, JsonSchema] = {}
    waiting = [start]
    while waiting:
        node = waiting.pop()
        if id(node) not in seen:
            seen[id(node)] = node
            waiting += [*_under(node, keywords), *_referred(root, node)]
    return list(seen.values())


def subschemas(root: JsonSchema) -> list[JsonSchema]:
    return _reachable(root, root, _BY_NAME + _DEFINITIONS + _IN_PLACE + _BELOW)


def check_references(schema: JsonSchema) -> list[JsonSchema]:
    """What the references point to. Raises ValueError if one cannot be followed to its end."""
    targets = {}
    for node in subschemas(schema):
        if node is not schema and not str(node.get("$id", "#")).startswith("#"):
            inner = _reachable(schema, node, _BY_NAME + _IN_PLACE + _BELOW)
            if any("$ref" in other for other in inner):
                raise ValueError(f"a $ref stands under the nested $id {node['$id']!r}")
        for target in _referred(schema, node):
            same_value = (*_IN_PLACE, "dependentSchemas", "dependencies")
            if any(other is node for other in _reachable(schema, target, same_value)):
                raise ValueError("a $ref leads back to itself")
            targets[id(target)] = target
    return list(targets.values())


def describing(schema: JsonSchema, path: Path) -> list[JsonSchema]:
    """The subschemas that may describe the value at `path`."""
    nodes = _reachable(schema, schema, _ALTERNATIVES)
    for step in path:
        children = [
            node.get("items")
            if isinstance(step, int)
            else node.get("properties", {}).get(step, node.get("additionalProperties"))
            for node in nodes
        ]
        nodes = [
            node
            for child in children
            if isinstance(child, dict)
            for node in _reachable(schema, child, _ALTERNATIVES)
        ]
    return nodes


def without(schema: JsonSchema, unwanted: Callable[[str, Any], object]) -> JsonSchema:
    trimmed = copy.deepcopy(schema)
    for node in subschemas(trimmed):
        for keyword in [keyword for keyword, value in node.items() if unwanted(keyword, value)]:
            del node[keyword]
    return trimmed


def for_part(schema: JsonSchema) -> JsonSchema:
    """What one part of a document can satisfy: it cannot be asked for what another part holds."""
    demands = ("required", "dependentRequired", "minItems", "minProperties")
    # These would change their meaning if `required` were taken out from under them.
    conditions = ("not", "if", "then", "else")
    relaxed = copy.deepcopy(schema)
    for node in subschemas(relaxed):
        for keyword in demands + conditions:
            node.pop(keyword, None)
        if "oneOf" in node:
            node["anyOf"] = node.pop("oneOf")
    try:
        subschemas(relaxed)
    except ValueError:  # a $ref led into what was removed
        return {key: schema[key] for key in ("type",) if key in schema}
    return relaxed


def for_server(schema: JsonSchema) -> JsonSchema:
    """What constrains the reply. Grammar compilers refuse formats and keywords of ours."""
    grammar = without(
        schema,
        lambda keyword, value: (
            keyword == "x-derived" or (keyword == "format" and format_named(value))
        ),
    )
    nodes = subschemas(grammar)
    if any(node.keys() & {"oneOf", "not", "if", "maxProperties"} for node in nodes):
        return grammar
    # A grammar lets the model skip optional keys for good; asking for null costs nothing.
    for node in nodes:
        nullable = [
            name
            for name, child in node.get("properties", {}).items()
            if isinstance(child, dict) and "null" in child.get("type", ())
        ]
        if nullable:
            node["required"] = list(dict.fromkeys([*node.get("required", []), *nullable]))
    return grammar
