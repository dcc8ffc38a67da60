"""Where each extracted value stands on the page, and which ones need a person's eye."""

from typing import Any

from podbake.runtime.extraction.check_digits import format_named, is_valid, suggest
from podbake.runtime.extraction.json_values import Path, leaves, pointer
from podbake.runtime.extraction.readings import Span
from podbake.runtime.extraction.subschemas import JsonSchema, describing
from podbake.runtime.extraction.templates import DERIVED
from podbake.runtime.extraction.text_index import TextIndex

Source = dict[str, Any]


def trace(fields: Any, schema: JsonSchema, index: TextIndex) -> dict[str, Source]:
    """A source for every value, by its JSON Pointer."""
    values = dict(leaves(fields))
    candidates = {path: index.find(value) for path, value in values.items()}
    chosen = _choose(candidates, index)
    return {
        pointer(path): _source(value, chosen.get(path), len(candidates[path]), schema, path, index)
        for path, value in values.items()
    }


def flagged(sources: dict[str, Source]) -> list[str]:
    return [
        path
        for path, source in sources.items()
        if source["status"] in ("approximate", "not_found") or source.get("valid") is False
    ]


def is_derived(schema: JsonSchema, path: Path, value: Any) -> bool:
    """The model's own judgement or wording, which the text is not expected to hold."""
    return (
        isinstance(value, bool)
        or any("enum" in node or "const" in node for node in describing(schema, path))
        or any(
            node.get(DERIVED)
            for length in range(1, len(path) + 1)
            for node in describing(schema, path[:length])
        )
    )


def _choose(candidates: dict[Path, list[Span]], index: TextIndex) -> dict[Path, Span]:
    """A quantity of 1 stands in many places: take the one beside the rest of its row."""
    chosen: dict[Path, Span] = {}
    anchors: dict[Path, int] = {}
    taken: set[Span] = set()
    found = [path for path, spans in candidates.items() if spans]
    for path in sorted(found, key=lambda path: len(candidates[path])):
        spans = [span for span in candidates[path] if span not in taken] or candidates[path]
        parent = path[:-1]
        if parent and parent in anchors:
            line = anchors[parent]
            # A place already taken on the same line beats a free one elsewhere.
            span = min(candidates[path], key=lambda s: abs(index.line_of(s[0]) - line))
        else:
            span = spans[0]
            anchors[parent] = index.line_of(span[0])
        chosen[path] = span
        taken.add(span)
    return chosen


def _source(
    value: Any, span: Span | None, count: int, schema: JsonSchema, path: Path, index: TextIndex
) -> Source:
    if span:
        source: Source = {"status": "found", "occurrences": count}
    elif is_derived(schema, path, value):
        source = {"status": "derived"}
    else:
        span = index.find_similar(value)
        source = {"status": "approximate" if span else "not_found"}
    if span:
        place = index.place(span)
        source.update(page=place.page, bbox=place.bbox and list(place.bbox), text=place.text)
    return source | _check_digit(value, describing(schema, path))


def _check_digit(value: Any, nodes: list[JsonSchema]) -> Source:
    formats = [name for node in nodes if (name := format_named(node.get("format")))]
    if not formats or not isinstance(value, str):
        return {}
    for name in formats:
        if is_valid(name, value):
            return {"format": name, "valid": True}
    invalid: Source = {"format": formats[0], "valid": False}
    suggestion = suggest(formats[0], value)
    return invalid | {"suggestion": suggestion} if suggestion else invalid
