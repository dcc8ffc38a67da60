"""Listing, saving and deleting the schemas of extraction."""

import asyncio
import json
from typing import Any

from fastapi import APIRouter, Request

from podbake.runtime.api.service import service_of
from podbake.runtime.errors import BadRequest, TooLarge
from podbake.runtime.extraction.schema import MAX_BYTES, parse_text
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
router = APIRouter(prefix="/v1/ocr/schemas", tags=["schemas"])


def _store(request: Request) -> SchemaStore:
    return SchemaStore(service_of(request).store.current.data)


@router.get("")
def list_schemas(request: Request) -> dict[str, Any]:
    return {"schemas": _store(request).summaries()}


@router.get("/{name}", responses=_BAD)
def get_schema(request: Request, name: str) -> dict[str, Any]:
    return _store(request).get(name).as_file()


@router.post("", responses=_BAD, openapi_extra=_BODY)
async def save_schema(request: Request) -> dict[str, Any]:
    """Create a schema, or replace the one of that name."""
    content = parse_text(await _body_text(request), "The schema")
    return (await asyncio.to_thread(_store(request).save, content)).as_file()


@router.delete("/{name}", responses={404: {"description": "Missing, or built in"}})
def delete_schema(request: Request, name: str) -> dict[str, str]:
    _store(request).delete(name)
    return {"deleted": name}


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
