"""Reading one profile.toml: expanding its arguments, and saying what is wrong with it."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from podbake.core.errors import InputError
from podbake.core.files import read_toml
from podbake.core.text import closest, redact
from podbake.resolver.profile_file import FORMAT_2_HINT, PROFILE_VERSION, TABLES, ProfileFile, Table
from podbake.resolver.templates import expand

# What is code or prose, or is expanded only once the base's environment is known.
_NEVER_EXPANDED = {"args", "env", "probes", "description", "reason"}
_COMMANDS = {"entrypoint", "cmd", "run"}


def did_you_mean(word: str, choices: list[str]) -> str:
    close = closest(word.replace("_", "-"), choices)
    return f'did you mean "{close}"?' if close else f"choose from {', '.join(choices)}"


def _describe(problem: Any) -> str:
    location = [part for part in problem["loc"] if part != "[key]"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)[1:]
    if problem["type"] != "extra_forbidden":
        return f"{key}: {problem['msg'].removeprefix('Value error, ')}"
    nested = location[2] if location[0] == "venv" and location[3:] else location[0]
    table = TABLES[nested] if location[1:] else ProfileFile
    keys = [str(field.alias) for field in table.model_fields.values()]
    return f"unknown key {key}; {did_you_mean(location[-1], keys)}"


def _expanded(value: Any, key: str, args: Mapping[str, str]) -> Any:
    """A step's line is left to its shell, which is given the arguments as variables."""
    if key in _NEVER_EXPANDED or (key == "run" and isinstance(value, str)):
        return value
    if isinstance(value, dict):
        named = key in ("venv", "labels")  # their keys are the user's own names
        return {name: _expanded(item, name * (not named), args) for name, item in value.items()}
    if isinstance(value, list):
        items = (_expanded(item, "cmd" if key in _COMMANDS else key, args) for item in value)
        return list(items)
    return expand(value, args, lenient=key in _COMMANDS) if isinstance(value, str) else value


def _keys_of_format_2(table: object) -> Iterator[str]:
    if isinstance(table, Table):
        for name in sorted(table.model_fields_set):
            field = type(table).model_fields[name]
            yield from [str(field.alias)] if field.json_schema_extra else []
            yield from _keys_of_format_2(getattr(table, name))
    elif isinstance(table, dict | list):
        for item in table.values() if isinstance(table, dict) else table:
            yield from _keys_of_format_2(item)


def read_profile_file(
    path: Path, args: Mapping[str, str] | None = None, document: dict[str, Any] | None = None
) -> ProfileFile:
    """`args` replace the defaults of the file's own, and add those that it inherits."""
    document = read_toml(path) if document is None else document
    if not document:
        raise InputError(f"{path}: the profile is empty", "Declare a venv, or a [base].")
    version = document.get("format")
    if isinstance(version, int) and version > PROFILE_VERSION:
        raise InputError(f"{path}: profile format {version} is too new", "Upgrade podbake.")
    try:
        if version == 2:
            own = ProfileFile.model_validate({"args": document.get("args", {})}).args
            document = _expanded(document, "", {**own, **(args or {})})
        file = ProfileFile.model_validate(document)
    except ValidationError as error:
        problems = "\n".join(f"{path}: {_describe(problem)}" for problem in error.errors())
        raise InputError(redact(problems), "`podbake schema` lists every key.") from None
    except KeyError as unknown:
        raise unknown_name(path, unknown) from None
    if file.format < 2 and (key := next(_keys_of_format_2(file), None)):
        raise InputError(f"{path}: `{key}` is a key of format 2", FORMAT_2_HINT)
    return file


def unknown_name(path: Path, unknown: KeyError) -> InputError:
    name = unknown.args[0]
    return InputError(
        f"{path}: ${{{name}}} names no argument or variable",
        f"Declare it under `args`, or write $${{{name}}} to keep the text as it is.",
    )
