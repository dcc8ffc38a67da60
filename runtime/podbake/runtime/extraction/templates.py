"""Templates: an example object whose values are hints, read as a JSON Schema."""

import re
from typing import Any

from podbake.runtime.extraction.check_digits import format_named

DERIVED = "x-derived"
_TYPES = ("string", "number", "integer", "boolean")


def template_schema(template: Any) -> dict[str, Any]:
    """Every value may be null or absent, as a document seldom states them all."""
    root = _node(template)
    return {**root, "type": root["type"][0]}


def _node(hint: Any) -> dict[str, Any]:
    if isinstance(hint, dict):
        named = {key: _node(value) for key, value in hint.items() if not _is_placeholder(key)}
        if not named:
            return {"type": ["object", "null"], "additionalProperties": True}
        node: dict[str, Any] = {"type": ["object", "null"], "properties": named}
        return node if len(named) == len(hint) else {**node, "additionalProperties": True}
    if isinstance(hint, list):
        return {"type": ["array", "null"], "items": _node(hint[0]) if hint else {}}
    return _scalar(hint if isinstance(hint, str) else "")


def _is_placeholder(key: str) -> bool:
    return key.startswith("<") and key.endswith(">")


def _leading_words(hint: str) -> list[str]:
    text = re.sub(r"^(codice|partita)\s+(fiscale|iva)\b", r"\1-\2", hint.strip().lower())
    head = re.match(r"([\w-]+(?:\s*\|\s*[\w-]+)*)(\s+\w)?", text)
    # "number of the judgment" is a sentence, and its value may well be 412/2031.
    if not head or (head[2] and "|" not in head[1] and not format_named(head[1])):
        return []
    return [word.strip() for word in head[1].split("|")]


def _scalar(hint: str) -> dict[str, Any]:
    """A hint such as "number|null: the total" starts with its types; free text allows any."""
    words = [word for word in _leading_words(hint) if word != "null"]
    node: dict[str, Any] = {"type": ["string", "number", "boolean", "null"]}
    if words and all(word in _TYPES for word in words):
        node = {"type": [*dict.fromkeys(words), "null"]}
    elif len(words) == 1 and (code := format_named(words[0])):
        node = {"type": ["string", "null"], "format": code}
    elif words == ["date"]:
        node = {"type": ["string", "null"], "format": "date"}
    if "(derived)" in hint.lower():
        node[DERIVED] = True
    return node
