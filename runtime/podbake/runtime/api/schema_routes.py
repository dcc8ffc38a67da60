"""Listing, saving and deleting the schemas of extraction."""

import asyncio
import json
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from starlette.datastructures import MutableHeaders

from podbake.runtime.api.health import schema_warning
from podbake.runtime.api.service import service_of
from podbake.runtime.errors import BadRequest, TooLarge
from podbake.runtime.extraction.schema import MAX_BYTES, Schema, parse_text
from podbake.runtime.extraction.store import SchemaStore

_FILE = {
    "type": "object",
    "required": ["name", "schema"],
    "properties": {
        **{key: {"type": "string"} for key in ("name", "description", "language", "prompt_hint")},
        "type": {"enum": ["template", "jsonschema"]},
        "schema": {"type": ["object", "array"]},
    },
}
_BODY = {"requestBody": {"required": True, "content": {"application/json": {"schema": _FILE}}}}
_BAD: dict[int | str, dict[str, Any]] = {400: {"description": "A bad or unknown schema"}}
_CHANGED: dict[int | str, dict[str, Any]] = {412: {"description": "A condition does not hold"}}
router = APIRouter(prefix="/v1/ocr/schemas", tags=["schemas"])


def _store(request: Request) -> SchemaStore:
    return SchemaStore(service_of(request).store.current.data)


@router.get("")
def list_schemas(request: Request) -> dict[str, Any]:
    return {"schemas": _store(request).summaries()}


def _headers(response: Response) -> MutableHeaders:
    return response.headers


_ReplyHeaders = Annotated[MutableHeaders | None, Depends(_headers)]


def _tagged(schema: Schema, headers: MutableHeaders | None) -> dict[str, Any]:
    if headers is not None:
        headers["ETag"] = f'"{schema.digest}"'
    return schema.as_file()


def _tags(request: Request, header: str) -> list[str] | None:
    """A proxy that compresses makes a tag weak; it names the same content."""
    if header not in request.headers:
        return None
    return [tag.strip().removeprefix("W/").strip('"') for tag in request.headers[header].split(",")]


@router.get("/{name}", responses=_BAD)
def get_schema(request: Request, name: str, headers: _ReplyHeaders = None) -> dict[str, Any]:
    return _tagged(_store(request).get(name), headers)


@router.post("", responses=_BAD | _CHANGED, openapi_extra=_BODY)
async def save_schema(request: Request, headers: _ReplyHeaders = None) -> dict[str, Any]:
    """Create a schema, or replace the one of that name.

    `If-None-Match: *` only creates. `If-Match` with an ETag replaces only that version.
    """
    content = parse_text(await _body_text(request), "The schema")
    only, unless = _tags(request, "if-match"), _tags(request, "if-none-match")
    saved = await asyncio.to_thread(_store(request).save, content, only=only, unless=unless)
    return _tagged(saved, headers)


@router.delete("/{name}", responses={404: {"description": "Missing, or built in"}})
def delete_schema(request: Request, name: str) -> dict[str, str]:
    """Delete a schema of yours. The reply has a `warning` if the default schema is now missing."""
    _store(request).delete(name)
    warning = schema_warning(service_of(request).store.current)
    return {"deleted": name} | ({"warning": warning} if warning else {})


async def _body_text(request: Request) -> str:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BYTES:
            raise TooLarge(f"The schema is over {MAX_BYTES // 1024} KiB", "Use a smaller one.")
    try:
        return body.decode(json.detect_encoding(body))
    except UnicodeDecodeError as error:
        raise BadRequest("The schema is not UTF-8 text", "Save it as UTF-8.") from error
