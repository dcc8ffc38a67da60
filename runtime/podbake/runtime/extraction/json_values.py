"""Strict JSON parsing, and JSON Pointers into the result."""

import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

Path = tuple[str | int, ...]
MAX_DEPTH = 40


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text} is not a JSON number")
    return number


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite, strict=False)


def parse_prefix(text: str, start: int = 0) -> tuple[Any, int]:
    """The value at `start` and its end. Raises ValueError unless it can be sent on as JSON."""
    try:
        value, end = _DECODER.raw_decode(text, start)
        too_deep = _depth(value) > MAX_DEPTH
    except RecursionError:
        too_deep = True
    if too_deep:
        raise ValueError(f"nested more than {MAX_DEPTH} levels deep")
    try:
        json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        raise ValueError("holds half of a surrogate pair") from error
    return value, end


def parse_json(text: str) -> Any:
    value, end = parse_prefix(text, len(text) - len(text.lstrip("\ufeff \t\r\n")))
    if text[end:].strip():
        raise json.JSONDecodeError("Extra data", text, end)
    return value


def _depth(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def pointer(path: Iterable[str | int]) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Every scalar that says something, with its path."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield from leaves(child, (*path, key))
    elif isinstance(value, list):
        for index, child in enumerate(value):
            yield from leaves(child, (*path, index))
    elif value is not None and str(value).strip():
        yield path, value
