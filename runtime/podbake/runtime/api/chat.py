"""The OpenAI routes, passed through to the pod's model."""

import json
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Any

from fastapi import APIRouter, Request, Response
from starlette.types import Receive, Scope, Send

from podbake.runtime.api.service import HungUp, Service, TheService, while_connected
from podbake.runtime.api.shapes import problems
from podbake.runtime.errors import BadRequest, OcrError, PageFailed
from podbake.runtime.openai import json_body

if TYPE_CHECKING:
    import httpx

router = APIRouter(prefix="/v1", tags=["model"])
Upstream = AbstractAsyncContextManager["httpx.Response"]
_KEPT_HEADERS = ("content-type", "retry-after")
_CHAT = {
    "type": "object",
    "required": ["messages"],
    "properties": {
        "model": {"type": "string", "description": "Another name takes the pod's default"},
        "messages": {"type": "array", "items": {"type": "object"}},
        "stream": {"type": "boolean"},
    },
}


class Relay(Response):
    """Another server's reply, piece by piece. A hang-up closes the request to that server."""

    def __init__(self, upstream: Upstream) -> None:
        super().__init__()
        self._upstream = upstream
        self._streaming = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            whole = await while_connected(receive, self._pass_on(send))
        except OcrError as error:
            if not self._streaming:
                raise
            # The status has been sent, so the failure travels as OpenAI's error event.
            event = json.dumps({"error": {"message": error.detail, "type": "server_error"}})
            last = b"" if isinstance(error, HungUp) else f"\n\ndata: {event}\n\n".encode()
            return await send({"type": "http.response.body", "body": last})
        if whole is None:
            return await send({"type": "http.response.body", "body": b""})
        return await whole(scope, receive, send)

    async def _pass_on(self, send: Send) -> Response | None:
        async with self._upstream as reply:
            kept = {n: reply.headers[n] for n in _KEPT_HEADERS if n in reply.headers}
            if not kept.get("content-type", "").startswith("text/event-stream"):
                return Response(await reply.aread(), reply.status_code, kept)
            headers = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]
            await send(
                {"type": "http.response.start", "status": reply.status_code, "headers": headers}
            )
            self._streaming = True
            async for piece in reply.aiter_bytes():
                await send({"type": "http.response.body", "body": piece, "more_body": True})
            return None


@asynccontextmanager
async def ask(
    http: "httpx.AsyncClient", method: str, url: str, key: str | None, body: bytes
) -> AsyncIterator["httpx.Response"]:
    import httpx

    headers = {"authorization": f"Bearer {key}"} if key else {}
    try:
        async with http.stream(method, url, **json_body(body, headers)) as reply:
            yield reply
    except httpx.RequestError as error:
        cause = str(error) or type(error).__name__
        raise PageFailed(f"The model server did not answer ({cause})") from error


@asynccontextmanager
async def _ask_default(
    service: Service, path: str, body: dict[str, Any] | None = None
) -> AsyncIterator["httpx.Response"]:
    """GET from the pod's default model; or POST a body to the model that it names."""
    assert service.engines
    async with service.engines.servers.default((body or {}).get("model")) as endpoint:
        method = "GET" if body is None else "POST"
        content = b"" if body is None else json.dumps(body | {"model": endpoint.name}).encode()
        http = service.http(external=endpoint.external)
        async with ask(http, method, f"{endpoint.url}/{path}", endpoint.key, content) as reply:
            yield reply


@asynccontextmanager
async def _chat(service: Service, body: dict[str, Any]) -> AsyncIterator["httpx.Response"]:
    # A pod that only serves the model gets one request a page, and is scaled by the same gauge.
    ticket = service.queue.admit(1, service.store.current)
    try:
        async with _ask_default(service, "chat/completions", body) as reply:
            yield reply
    finally:
        service.queue.release(ticket)


@router.post(
    "/chat/completions",
    responses=problems(400, 413, 429, 502, 503),
    openapi_extra={
        "requestBody": {"required": True, "content": {"application/json": {"schema": _CHAT}}}
    },
)
async def chat(request: Request, service: TheService) -> Response:
    """OpenAI's chat call, streamed or not. It starts the model if need be, and waits for it."""
    try:
        body = json.loads(await request.body())
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"The body is not JSON ({error})") from error
    if not isinstance(body, dict) or not isinstance(body.get("model", ""), str | None):
        raise BadRequest("The body must be a JSON object, and its model a name")
    return Relay(_chat(service, body))


@router.get("/models", responses=problems(502, 503))
async def list_models(service: TheService) -> Response:
    """The default model's own listing. It starts the model if need be, and waits for it."""
    assert service.engines
    if not service.engines.servers.specs():
        return Response('{"object":"list","data":[]}', media_type="application/json")
    return Relay(_ask_default(service, "models"))
