"""From a document and a schema to the API's `structured` value."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any

from podbake.runtime.errors import BadRequest
from podbake.runtime.extraction.interview import Answer, Interview
from podbake.runtime.extraction.parts import Merger
from podbake.runtime.extraction.schema import (
    AUTO,
    AUTO_NAMES,
    Schema,
    from_json,
    is_inline,
    parse_text,
)
from podbake.runtime.extraction.sources import flagged, trace
from podbake.runtime.extraction.store import SchemaStore
from podbake.runtime.extraction.text_index import TextIndex
from podbake.runtime.extraction.text_model import Chat
from podbake.runtime.extraction.validation import explain, violations
from podbake.runtime.openai import Endpoint, api_root, http_client
from podbake.runtime.results import Document

if TYPE_CHECKING:
    from podbake.runtime.serving import ModelServers
    from podbake.runtime.settings import Settings


class Extractor:
    """Holds nothing open. Without `servers`, only an external model can be used."""

    def __init__(self, settings: "Settings", servers: "ModelServers | None" = None) -> None:
        self._pod = settings
        self._settings = settings.extract
        self._store = SchemaStore(settings.data)
        self._servers = servers

    def resolve(self, schema_field: str | None) -> Schema:
        """The schema that a request asks for. Call it before any OCR, so that a fault is cheap."""
        field = (schema_field or "").strip() or self._settings.default_schema or "auto"
        if is_inline(field):
            schema = from_json(parse_text(field, "The inline schema"), "The inline schema")
        else:
            schema = AUTO if field.lower() in AUTO_NAMES else self._store.get(field)
        if not self._settings.enabled:
            raise BadRequest("Extraction is turned off", "Set PODBAKE_EXTRACT_ENABLED=true.")
        if not (self._settings.url or (self._servers and self._has_text_model())):
            raise BadRequest(
                "Extraction needs a text model",
                "Set PODBAKE_EXTRACT_URL to an OpenAI-compatible server, "
                "or PODBAKE_EXTRACT_MODEL to a model for the pod's own vLLM.",
            )
        return schema

    async def extract(self, document: Document, schema: Schema) -> dict[str, Any]:
        """A bad reply is reported in the result; only a model that cannot be asked raises."""
        if not document.text.strip():
            return {"schema": schema.name, "fields": None, "_note": "The document has no text"}
        index = await asyncio.to_thread(TextIndex, document)
        check = self._settings.check
        async with self._chat() as chat:
            answers = await Interview(chat, schema, index, check=check).answers(document.text)
        result = await asyncio.to_thread(_structured, answers, schema, index, check=check)
        if document.unread_pages:
            pages = ", ".join(str(unread.page + 1) for unread in document.unread_pages)
            result["_note"] = f"Fields may be missing, as these pages were not read: {pages}"
        return result

    async def fill_in(self, document: Document, schema: Schema | None) -> None:
        """Set `structured`, if fields are wanted and any page was read."""
        if schema is not None and not document.lost:
            document.structured = await self.extract(document, schema)

    def _has_text_model(self) -> bool:
        """The pod's default model will do, unless it is one that only reads images."""
        vllm, readers = self._pod.vllm, [section.model for section in self._pod.served()]
        has_default = (vllm.model or vllm.server_url) and vllm.model not in readers
        return bool(self._settings.model or has_default)

    @asynccontextmanager
    async def _chat(self) -> AsyncIterator[Chat]:
        settings = self._settings
        async with AsyncExitStack() as stack:
            if self._servers and not settings.url:
                spec = self._servers.spec_for(settings.model or self._pod.vllm.model)
                endpoint = await stack.enter_async_context(self._servers.use(spec))
            else:
                key = settings.api_key.get_secret_value().strip() if settings.api_key else ""
                endpoint = Endpoint(_api_root(settings.url or ""), settings.model or "", key)
            http = await stack.enter_async_context(http_client(external=endpoint.external))
            http.base_url = endpoint.url
            http.headers.update(endpoint.headers)
            chat = Chat(http, settings)
            await chat.meet(endpoint.name, endpoint.context)
            yield chat


def failure_of(structured: dict[str, Any] | None) -> str | None:
    """Why the fields are missing, incomplete or invalid; None if they are not."""
    result = structured or {}
    reasons = [result.get("_parse_error"), result.get("_validation_error")]
    return "; ".join(filter(None, reasons)) or None


def _api_root(url: str) -> str:
    import httpx

    try:
        return str(httpx.URL(api_root(url)))
    except (ValueError, httpx.InvalidURL) as error:
        raise BadRequest("PODBAKE_EXTRACT_URL is not an address", "Correct it.") from error


def _structured(
    answers: list[Answer], schema: Schema, index: TextIndex, *, check: bool
) -> dict[str, Any]:
    merger = Merger(is_stated=index.find)
    fields = merger.merge([answer.fields for answer in answers])
    sources = trace(fields, schema.json_schema, index)
    result: dict[str, Any] = {
        "schema": schema.name,
        "fields": fields,
        "sources": sources,
        "flagged": flagged(sources),
    }
    if len(answers) > 1:
        result.update(parts=len(answers), conflicts=merger.conflicts)
    unparsed = {n: answer for n, answer in enumerate(answers, 1) if answer.fields is None}
    if unparsed:
        result["_parse_error"] = "; ".join(
            f"Part {number} of {len(answers)}: " * (len(answers) > 1) + answer.fault
            for number, answer in unparsed.items()
        )
        result["_raw"] = "\n\n".join(answer.raw for answer in unparsed.values())
    if check and fields is not None and (errors := violations(schema.json_schema, fields)):
        result["_validation_error"] = explain(errors)
        result.setdefault("_raw", "\n\n".join(answer.raw for answer in answers))
    return result
