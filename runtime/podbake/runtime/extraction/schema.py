"""A schema: its file format, and the forms in which a request may give one."""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from podbake.core.files import read_text
from podbake.runtime.errors import BadRequest, TooLarge
from podbake.runtime.extraction.json_values import parse_json
from podbake.runtime.extraction.subschemas import JsonSchema
from podbake.runtime.extraction.templates import template_schema
from podbake.runtime.extraction.validation import check_schema

FORMAT_VERSION = 1
MAX_BYTES = 256 * 1024
NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,99}")
AUTO_NAMES = ("auto", "generic")


@dataclass(frozen=True)
class Schema:
    name: str
    type: str  # "template" or "jsonschema"
    body: Any
    description: str = ""
    language: str = ""
    prompt_hint: str = ""

    @cached_property
    def json_schema(self) -> JsonSchema:
        return template_schema(self.body) if self.type == "template" else dict(self.body)

    @property
    def digest(self) -> str:
        """Changes whenever the fields extracted with this schema might."""
        return hashlib.sha256(json.dumps(self.as_file()).encode()).hexdigest()

    def as_file(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "description": self.description,
            "language": self.language,
            "type": self.type,
            "prompt_hint": self.prompt_hint,
            "schema": self.body,
        }


AUTO = Schema(
    name="auto",
    type="template",
    body={
        "document_type": "string|null: the kind of document (derived)",
        "summary": "string|null: one or two sentences (derived)",
        "<field name>": "its value",
    },
    prompt_hint="Add one flat snake_case key for each name, date, number and amount that matters.",
)


def parse_text(text: str, origin: str) -> Any:
    if len(text) > MAX_BYTES:
        raise TooLarge(f"{origin} is over {MAX_BYTES // 1024} KiB", "Use a smaller schema.")
    try:
        return parse_json(text)
    except ValueError as error:
        cause = error if text.strip() else "it is empty"
        raise BadRequest(
            f"{origin} is not valid JSON: {cause}",
            "Fix it; JSON has no comments, trailing commas or code fences.",
        ) from error


def from_file(content: Any, origin: str, name: str) -> Schema:
    """A whole schema file, validated."""
    if not isinstance(content, dict):
        raise BadRequest(f"{origin} is not a JSON object", 'Give {"name": …, "schema": {…}}.')
    version = content.get("format", FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise BadRequest(
            f"{origin} has format {version!r}, and this podbake reads format {FORMAT_VERSION}",
            "Upgrade podbake.",
        )
    body = content.get("schema")
    if not body or not isinstance(body, dict | list):
        raise BadRequest(f'{origin} has no fields under "schema"', "Add at least one field.")
    kind = str(content.get("type") or _kind_of(body)).lower()
    if kind not in ("template", "jsonschema"):
        raise BadRequest(f"{origin} has type {kind!r}", 'Use "template" or "jsonschema".')
    notes = {key: content.get(key) or "" for key in ("description", "language", "prompt_hint")}
    for key, note in notes.items():
        if not isinstance(note, str):
            raise BadRequest(f'{origin}: "{key}" is not a string', "Put it in quotes.")
    if kind == "jsonschema":
        _check_json_schema(body, origin)
    return Schema(name=name, type=kind, body=body, **notes)


def _check_json_schema(body: Any, origin: str) -> None:
    try:
        if not isinstance(body, dict):
            raise ValueError("it is a list")
        check_schema(body)
        declared = body.get("type", "object")
        if not {"object", "array"} & set(declared if isinstance(declared, list) else [declared]):
            raise ValueError(f"its type is {declared!r}, and fields are an object or an array")
    except ValueError as error:
        raise BadRequest(
            f"{origin} is not a usable JSON Schema: {error}",
            'Correct it; a $ref must look like "#/$defs/name".' if "$ref" in str(error) else "",
        ) from error


def _kind_of(body: Any) -> str:
    is_json_schema = isinstance(body, dict) and (
        bool(body.keys() & {"$schema", "$ref", "properties"})
        or (body.get("type") == "array" and "items" in body)
    )
    return "jsonschema" if is_json_schema else "template"


def from_json(content: Any, origin: str, name: str | None = None) -> Schema:
    """A whole file, a bare JSON Schema or a bare template."""
    if isinstance(content, dict) and "schema" in content and content.keys() & {"type", "name"}:
        return from_file(content, origin, name or str(content.get("name") or "inline"))
    return from_file({"schema": content}, origin, name or "inline")


def is_inline(field: str) -> bool:
    return field.lstrip("\ufeff \t\r\n").startswith(("{", "["))


def schema_option(text: str) -> str:
    """The request field for a command's --schema, which may also be the path of a file."""
    if is_inline(text) or (NAME.fullmatch(text) and not text.lower().endswith(".json")):
        return text
    if not text.strip():
        return ""
    content = parse_text(read_text(Path(text)), text)
    return json.dumps(from_json(content, text).as_file())
