"""pydantic's complaints about a value, in words for the person who typed it."""

from collections.abc import Mapping, Sequence
from typing import Any

_DEMANDS = {
    "missing": "is needed",
    "greater_than": "must be more than {gt}",
    "greater_than_equal": "must be at least {ge}",
    "less_than": "must be less than {lt}",
    "less_than_equal": "must be at most {le}",
    "finite_number": "must be a finite number",
    "literal_error": "must be {expected}",
    "string_too_short": "must not be empty",
    "string_pattern_mismatch": "has a character that it cannot have, or is too long",
    "extra_forbidden": "is not known",
    "json_invalid": "is not JSON",
}
# By the first word of the complaint's type, such as int_parsing or int_from_float.
_KINDS = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "string": "text",
    "path": "a path",
    "list": "a list",
    "tuple": "a list",
    "dict": "an object",
    "model": "an object",
}


def demand(fault: Mapping[str, Any], examples: Sequence[object] | None = None) -> str:
    """What follows the value's name, such as "must be at least 36". `fault` is of `errors()`."""
    kind = fault["type"]
    if kind == "string_pattern_mismatch" and examples:
        return f"must look like {' or '.join(map(str, examples))}"
    if kind in _DEMANDS:
        limits = {
            name: int(limit) if isinstance(limit, float) and limit.is_integer() else limit
            for name, limit in fault.get("ctx", {}).items()
        }
        return _DEMANDS[kind].format(**limits)
    if wanted := _KINDS.get(kind.partition("_")[0]):
        return f"must be {wanted}"
    return f"cannot be used: {fault['msg'].removeprefix('Value error, ')}"
