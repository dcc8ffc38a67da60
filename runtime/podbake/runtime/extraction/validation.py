"""Checking a JSON Schema, and checking fields against one. Nothing here opens a connection.

jsonschema is imported on first use: it would delay the pod's first health check.
"""

import copy
import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, reduce
from operator import getitem
from typing import TYPE_CHECKING, Any, cast

from pydantic_core import SchemaError as UnsupportedPattern
from pydantic_core import SchemaValidator, core_schema

from podbake.runtime.extraction.check_digits import format_meant, format_named, is_valid
from podbake.runtime.extraction.json_values import pointer
from podbake.runtime.extraction.subschemas import JsonSchema, check_references, subschemas, without

if TYPE_CHECKING:
    from jsonschema import ValidationError


def _dialect(schema: JsonSchema) -> Any:
    from jsonschema import Draft202012Validator, validators

    if not isinstance(schema.get("$schema", ""), str):
        raise ValueError("$schema is not a string")
    if "draft-03" in schema.get("$schema", ""):
        raise ValueError("draft 3 is too old; drafts 4 to 2020-12 are read")
    return validators.validator_for(schema, default=Draft202012Validator)


def check_schema(schema: JsonSchema) -> None:
    """Raise ValueError if fields could not be validated against this."""
    from jsonschema import SchemaError

    dialect = _dialect(schema)
    try:
        dialect.check_schema(schema)
        # A reference can reach a place that the metaschema does not look at.
        for target in check_references(schema):
            dialect.check_schema(target)
    except SchemaError as error:
        raise ValueError(f"at {pointer(error.absolute_path) or '/'}, {error.message}") from error
    # JSON Schema ignores a format that it does not know, so a slip would turn the check off.
    for node in subschemas(schema):
        if meant := format_meant(node.get("format")):
            raise ValueError(f"it has format {node['format']!r}; did you mean {meant!r}?")


@lru_cache(maxsize=256)
def _matcher(pattern: str) -> Callable[[str], object]:
    """Linear-time where possible: one careless pattern must not hold the whole process."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
    except UnsupportedPattern:
        return re.compile(pattern).search


@cache
def _extended(dialect: Any) -> Any:
    from jsonschema import FormatChecker, ValidationError, validators

    standard = FormatChecker(["date", "email"])

    def pattern(_: Any, wanted: str, value: Any, __: Any) -> Iterator[ValidationError]:
        if isinstance(value, str) and not _matcher(wanted)(value):
            yield ValidationError(f"{value!r} does not match {wanted!r}")

    def format_(_: Any, name: str, value: Any, __: Any) -> Iterator[ValidationError]:
        code = format_named(name)
        if isinstance(value, str) and not (
            is_valid(code, value) if code else standard.conforms(value, name)
        ):
            yield ValidationError(f"{value!r} is not a valid {code or name}")

    return cast(Any, validators).extend(dialect, {"pattern": pattern, "format": format_})


def violations(schema: JsonSchema, fields: Any) -> list["ValidationError"]:
    from referencing import Registry

    # With "$schema" left in, jsonschema would go back to its own keywords at a "$ref": "#".
    plain = without(schema, lambda keyword, _: keyword == "$schema")
    validator = _extended(_dialect(schema))(plain, registry=Registry())
    return list(validator.iter_errors(fields))


def drop_forbidden_nulls(schema: JsonSchema, fields: Any) -> Any:
    """To a model, null means "not stated"; a schema may say that only by leaving the key out."""
    cleaned = copy.deepcopy(fields)
    for error in violations(schema, fields):
        path = list(error.absolute_path)
        if error.instance is None and path and isinstance(path[-1], str):
            reduce(getitem, path[:-1], cleaned).pop(path[-1], None)
    return cleaned


def explain(errors: list["ValidationError"], limit: int = 8) -> str:
    lines = [f"{pointer(error.absolute_path) or '/'}: {_brief(error)}" for error in errors[:limit]]
    return "; ".join(lines + [f"and {len(errors) - limit} more"] * (len(errors) > limit))


def _brief(error: "ValidationError") -> str:
    message = str(error.message)
    return message if len(message) <= 160 else f"{message[:60]} … {message[-90:]}"
