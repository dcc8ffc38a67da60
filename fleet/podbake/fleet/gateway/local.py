"""For pods that only serve the model: the pod's own page pipeline, run here against them."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Mapping

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from podbake.fleet.gateway.chat import ChatRelay
from podbake.runtime.api.guard import error_response, has_token
from podbake.runtime.api.listening import http_server, listen
from podbake.runtime.engines.hub import Engines
from podbake.runtime.errors import OcrError
from podbake.runtime.reader import Reader
from podbake.runtime.settings import KINDS, Settings, keys
from podbake.runtime.settings.loading import given, validate
from podbake.runtime.settings.root import EDITABLE

_SERVED = [kind.name for kind in KINDS if kind.served]
# What shapes a result, and names no path or program of the pod's.
_MIRRORED = EDITABLE | {f"{name}.model" for name in _SERVED} | {"render_pixels"}
_MOST_LANES = 512

_Handler = Callable[[Request], Awaitable[Response]]


def local_settings(
    settings: Settings, pod_env: Mapping[str, str], url: str, key: str, lanes: int
) -> Settings:
    """The gateway's settings under the pods' own, so that both modes read a page alike."""
    model = pod_env.get("PODBAKE_VLLM_MODEL", "").lower()
    engine = next((name for name in _SERVED if name in model), _SERVED[0])
    sources = given({"default_engine": engine})
    sources |= given(settings.model_dump(exclude_unset=True))
    mirrored = {name: pod_env[v] for name in _MIRRORED if pod_env.get(v := keys.variable(name))}
    sources |= given(mirrored, "--env")
    relay = {"server_url": url, "api_key": key, "lanes": min(lanes, _MOST_LANES)}
    return validate(sources | given(dict.fromkeys(_SERVED, relay)))


class LocalPipeline:
    """The engines' clients take one address, so a relay on loopback stands for all the pods.

    It is not the gateway's own port, which may want TLS and refuses new calls while it drains.
    """

    def __init__(self, settings: Settings, pod_env: Mapping[str, str], chat: ChatRelay) -> None:
        self._pod_env, self._balancer = pod_env, chat.balancer
        self._key = secrets.token_urlsafe(32)
        listener = listen("127.0.0.1", 0)
        self._url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        routes = [
            Route("/v1/chat/completions", self._guarded(chat.completions), methods=["POST"]),
            Route("/v1/models", self._guarded(chat.models)),
        ]
        app = Starlette(routes=routes, exception_handlers={OcrError: _explain})
        self._server = http_server(app, lifespan="off", timeout_graceful_shutdown=1)
        self._serving = asyncio.create_task(self._server.serve([listener]))
        self.engines = Engines(self._local(settings))
        self.reader = Reader(self.engines.settings, self.engines)

    async def reload(self, settings: Settings) -> None:
        local = self._local(settings)
        self.reader.reload(local)
        await self.engines.reload(local)

    async def close(self) -> None:
        self.reader.close()
        await self.engines.close()
        self._server.should_exit = True
        await self._serving

    def _local(self, settings: Settings) -> Settings:
        # One lane more than the pods take, so that a full fleet shows as a queue.
        lanes = self._balancer.capacity + 1
        return local_settings(settings, self._pod_env, self._url, self._key, lanes)

    def _guarded(self, handler: _Handler) -> _Handler:
        async def guarded(request: Request) -> Response:
            if not has_token(request.headers, self._key):
                return Response(status_code=401)
            return await handler(request)

        return guarded


async def _explain(request: Request, error: Exception) -> Response:
    assert isinstance(error, OcrError)
    return error_response(error)
