"""The OpenAI routes, passed on to the least busy pod."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import httpx
from starlette.requests import Request
from starlette.responses import Response

from podbake.fleet.balancer import Balancer
from podbake.fleet.state import Pod
from podbake.runtime.api.chat import Relay, ask
from podbake.runtime.client import PodUnreachable
from podbake.runtime.errors import BadRequest, Busy, OcrError, Unavailable


@dataclass(frozen=True)
class ChatRelay:
    balancer: Balancer
    http: httpx.AsyncClient
    token: str

    async def completions(self, request: Request) -> Response:
        """OpenAI's chat call. Unless it is streamed, it goes to another pod if its own dies."""
        body = await request.body()
        try:
            streamed = json.loads(body).get("stream")
        except (ValueError, AttributeError, RecursionError) as error:
            raise BadRequest("The body must be a JSON object") from error
        send = self._streamed if streamed else self._whole
        return Relay(send("POST", "/v1/chat/completions", body))

    async def models(self, request: Request) -> Response:
        """The listing of the pods' model."""
        return Relay(self._whole("GET", "/v1/models", b""))

    @asynccontextmanager
    async def _streamed(self, method: str, path: str, body: bytes) -> AsyncIterator[httpx.Response]:
        async with (
            self.balancer.hold() as pod,
            ask(self.http, method, pod.url + path, self.token, body) as reply,
        ):
            yield reply

    @asynccontextmanager
    async def _whole(self, method: str, path: str, body: bytes) -> AsyncIterator[httpx.Response]:
        headers = {"content-type": "application/json", "authorization": f"Bearer {self.token}"}

        async def call(pod: Pod) -> httpx.Response:
            try:
                reply = await self.http.request(
                    method, pod.url + path, content=body, headers=headers
                )
            except httpx.RequestError as error:
                raise PodUnreachable(
                    f"{pod.name} did not answer ({type(error).__name__})"
                ) from error
            if reply.status_code in (401, 429) or reply.is_server_error:
                raise _pods_fault(pod, reply)
            return reply

        yield await self.balancer.run(call)


def _pods_fault(pod: Pod, reply: httpx.Response) -> OcrError:
    message = f"{pod.name} answers {reply.status_code}"
    if reply.status_code == 429:
        return Busy(message)
    if "json" not in reply.headers.get("content-type", ""):
        return PodUnreachable(f"{message}, through a proxy")
    return Unavailable(f"{message}: {reply.text[:1000]}")
