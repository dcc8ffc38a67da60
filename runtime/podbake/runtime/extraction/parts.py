"""Splitting a text that is longer than the model's context, and merging the parts' fields."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from podbake.runtime.extraction.json_values import Path, pointer

_BOUNDARIES = ("\n\n", "\n", ". ", " ")


def estimate_tokens(text: str) -> int:
    """On the high side: many tokenizers spend a token on each digit."""
    encoded = text.encode(errors="replace")
    digits = len(encoded) - len(encoded.translate(None, b"0123456789"))
    return digits + math.ceil((len(encoded) - digits) / 2.5)


def split(text: str, tokens: int) -> list[str]:
    """Parts of at most `tokens` that join into the text again, cut between paragraphs or lines."""
    parts = []
    start = 0
    while start < len(text):
        length = min(len(text) - start, tokens * 3)
        while length > 1 and (cost := estimate_tokens(text[start : start + length])) > tokens:
            length = max(min(length * tokens // cost, length - 1), 1)
        end = start + length
        if end < len(text):
            end = _boundary(text, start + length // 2, end)
        parts.append(text[start:end])
        start = end
    return parts


def halve(text: str) -> list[str]:
    cut = _boundary(text, len(text) // 3, len(text) * 3 // 5)
    return [text[:cut], text[cut:]]


def _boundary(text: str, earliest: int, latest: int) -> int:
    for mark in _BOUNDARIES:
        if (found := text.rfind(mark, earliest, latest)) >= 0:
            return found + len(mark)
    return latest


@dataclass
class Merger:
    """Objects are merged by key and lists joined. Of rival values, the first one stated wins."""

    is_stated: Callable[[Any], object]
    conflicts: dict[str, list[Any]] = field(default_factory=dict)

    def merge(self, values: list[Any], path: Path = ()) -> Any:
        given = [value for value in values if value not in (None, "", [], {})]
        if len(given) <= 1:
            return given[0] if given else next((v for v in values if v is not None), None)
        if all(isinstance(value, dict) for value in given):
            keys = dict.fromkeys(key for value in given for key in value)
            return {
                key: self.merge([value[key] for value in given if key in value], (*path, key))
                for key in keys
            }
        if all(isinstance(value, list) for value in given):
            return _joined(given)
        rivals = [value for place, value in enumerate(given) if value not in given[:place]]
        rivals.sort(key=lambda value: not self.is_stated(value))
        if len(rivals) > 1:
            self.conflicts[pointer(path)] = rivals
        return rivals[0]


def _joined(lists: list[list[Any]]) -> list[Any]:
    """A law cited in two parts is one citation, but two equal invoice rows are two rows."""
    joined: list[Any] = []
    for items in lists:
        joined += [item for item in items if not (isinstance(item, str) and item in joined)]
    return joined
