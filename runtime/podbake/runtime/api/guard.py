"""What is decided before a request's body is read: token, origin, draining, size and room."""

import asyncio
import hmac
import logging
import time

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from podbake.runtime.api.queue import RETRY_AFTER_S
from podbake.runtime.api.service import MIB, Service, upload_too_large
from podbake.runtime.errors import OcrError, TooLarge, Unavailable

log = logging.getLogger(__name__)
_CHAT = "/v1/chat/completions"
_WORK = ("/v1/ocr", "/v1/ocr/batch", "/v1/ocr/jobs", _CHAT)
# Parsed, JSON of many small values takes 25 times its size. A chat call may hold pictures, so
# there the values are limited instead.
_JSON_BYTES = MIB
_CHAT_VALUES = 500_000
_BATCH_FILES = 10  # a batch may be as large as this many of the largest files
_FORM_ALLOWANCE = MIB // 4  # for the other fields, an inline schema among them


def needs_token(path: str) -> bool:
    return path.startswith(("/v1/", "/boot"))


def error_response(error: OcrError, detail: str = "") -> Response:
    headers = {"Retry-After": str(error.retry_after)} if error.retry_after is not None else None
    return JSONResponse({"detail": detail or error.detail}, error.status, headers)


def has_token(headers: Headers, token: str) -> bool:
    scheme, _, offered = headers.get("authorization", "").partition(" ")
    matches = hmac.compare_digest(offered.strip().encode("latin-1"), token.encode())
    return matches and scheme.lower() == "bearer"


def _shutting_down() -> Unavailable:
    return Unavailable("The pod is shutting down", "Use another.", retry_after=RETRY_AFTER_S)


def _unauthorised() -> Response:
    error = {
        "message": "The bearer token is missing or wrong.",
        "type": "invalid_request_error",
        "code": "invalid_api_key",
    }
    return JSONResponse({"error": error}, 401, {"WWW-Authenticate": "Bearer"})


def _from_another_site(headers: Headers) -> bool:
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")


class Guard:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, answered = time.monotonic(), False

        async def send_counted(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                route = getattr(scope.get("route"), "path", "other")
                route = scope["path"] if scope["path"] in _WORK else route
                self._service.metrics.count_request(route, message["status"])
                seconds = time.monotonic() - started
                log.debug("%s %s %d %.2f s", scope["method"], route, message["status"], seconds)
            await send(message)

        if refusal := self._refusal(scope):
            return await refusal(scope, receive, send_counted)
        if not _is_work(scope):
            return await self._app(scope, self._bounded(scope, receive), send_counted)
        task = asyncio.current_task()
        assert task
        self._service.requests_in_hand.add(task)
        try:
            return await self._app(scope, self._bounded(scope, receive), send_counted)
        except asyncio.CancelledError:  # the time to drain is over
            if not answered:
                await error_response(_shutting_down())(scope, receive, send_counted)
        finally:
            self._service.requests_in_hand.discard(task)

    def _refusal(self, scope: Scope) -> Response | None:
        service, headers = self._service, Headers(scope=scope)
        if needs_token(scope["path"]):
            if service.token and not has_token(headers, service.token):
                return _unauthorised()
            # With no token, any web page that the user visits could post to loopback.
            if not service.token and scope["method"] != "GET" and _from_another_site(headers):
                return JSONResponse({"detail": "Requests from other sites need a token."}, 403)
        try:
            length = headers.get("content-length", "")
            self._check_size(scope, int(length) if length.isdecimal() else 0)
            if _is_work(scope):
                if service.draining:
                    raise _shutting_down()
                service.queue.check_room(1, service.store.current, len(service.requests_in_hand))
        except OcrError as error:
            return error_response(error)
        return None

    def _check_size(self, scope: Scope, size: int) -> None:
        if scope["path"] not in _WORK:
            if size > _JSON_BYTES:
                raise TooLarge(f"The body is over {_JSON_BYTES // MIB} MiB", "Send a smaller one.")
            return
        files = _BATCH_FILES if scope["path"] == "/v1/ocr/batch" else 1
        limit_mb = self._service.store.current.max_upload_mb * files
        if size > limit_mb * MIB + _FORM_ALLOWANCE:
            raise upload_too_large(limit_mb)

    def _bounded(self, scope: Scope, receive: Receive) -> Receive:
        """A chunked body declares no length, so it is counted as it comes."""
        size = values = 0
        arriving = True

        async def receive_bounded() -> Message:
            nonlocal size, values, arriving
            if not arriving:  # only a hang-up is left to wait for, however long the reading takes
                return await receive()
            message = await self._next_piece(scope, receive)
            piece, arriving = message.get("body", b""), message.get("more_body", False)
            size += len(piece)
            if scope["path"] == _CHAT:
                values += sum(map(piece.count, b",[{"))
            try:
                self._check_size(scope, size)
                if values > _CHAT_VALUES:
                    raise TooLarge(f"The body has over {_CHAT_VALUES:,} JSON values or commas")
            except OcrError as error:
                # The one kind of error that FastAPI's form parser lets through.
                raise HTTPException(error.status, error.detail) from error
            return message

        return receive_bounded

    async def _next_piece(self, scope: Scope, receive: Receive) -> Message:
        seconds, queue = self._service.store.current.upload_timeout_s, self._service.queue
        queue.uploads += _is_work(scope)
        try:
            async with asyncio.timeout(seconds):
                return await receive()
        except TimeoutError:
            detail = f"Nothing of the upload arrived for {seconds:g} s. Send it again."
            raise HTTPException(408, detail, {"Connection": "close"}) from None
        finally:
            queue.uploads -= _is_work(scope)


def _is_work(scope: Scope) -> bool:
    return scope["method"] == "POST" and scope["path"] in _WORK
