"""The client of OpenAI-compatible model servers.

Engines' venvs import this, so it needs only httpx; and that late, as a pod boots without it.
"""

import asyncio
import json
import re
import ssl
import time
from asyncio import sleep
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field, replace
from email.utils import mktime_tz, parsedate_tz
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from podbake.runtime.errors import OcrError, TimedOut, Unavailable

if TYPE_CHECKING:
    from httpx import AsyncClient, Response

_PASSING = (429, 502, 503, 504)  # statuses that another try may cure
_LONGEST_PAUSE_S = 60
# Each server words this in its own way, and gives it no status of its own.
_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|max(imum)?[ _]model[ _]len|too (long|many tokens)"
    r"|must have less than \d+ tokens|must be <= \d+\. Given",
    re.IGNORECASE,
)


def api_root(url: str) -> str:
    """People give the bare host, the API's root or the whole route. Raises ValueError."""
    url = url.strip().rstrip("/").removesuffix("/chat/completions")
    if url and not url.lower().startswith(("http://", "https://")):
        raise ValueError("must begin with http:// or https://")
    return f"{url}/v1" if url and not urlsplit(url).path else url


@dataclass(frozen=True)
class Endpoint:
    url: str  # the API's root
    name: str
    key: str = field(default="", repr=False)
    context: int | None = None  # in tokens, if the server says

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.key}"} if self.key else {}

    @property
    def external(self) -> bool:
        """Only a server on another host is reached through the environment's proxy."""
        return urlsplit(self.url).hostname not in ("127.0.0.1", "localhost", "::1")

    @property
    def versioned(self) -> bool:
        """A path without a version may be the API's root, or a proxy's prefix with /v1 below it."""
        return bool(re.search(r"/v\d+\w*(/|$)", urlsplit(self.url).path))

    @property
    def address(self) -> str:
        """The URL without any password, for messages."""
        parts = urlsplit(self.url)
        return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


@cache
def _certificates() -> ssl.SSLContext:
    import httpx

    return httpx.create_ssl_context()


def http_client(*, external: bool) -> "AsyncClient":
    """Cheap to make. It keeps no connection: vLLM closes idle ones, which races with a request."""
    import httpx

    return httpx.AsyncClient(
        trust_env=external,
        verify=_certificates(),
        timeout=httpx.Timeout(None, connect=30),
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
    )


def json_body(content: bytes, headers: Mapping[str, str]) -> dict[str, Any]:
    """httpx's `content` and `headers` arguments, for a body that is freed once it is sent.

    httpx leaves each finished request in a reference cycle. With a page's picture in it, memory
    would grow with the document until the next full collection.
    """

    async def once(piece: bytes) -> AsyncIterator[bytes]:
        yield piece

    own = {"Content-Type": "application/json", "Content-Length": str(len(content))}
    return {"content": once(content), "headers": {**headers, **own}}


@dataclass
class ModelClient:
    http: "AsyncClient"
    endpoint: Endpoint
    timeout_s: float | None = None  # for each try
    pauses: tuple[float, ...] = (0.5, 2.0)  # before each further try, at least
    failure: type[OcrError] = Unavailable  # for a dropped request, or a server that stays busy
    role: str = "model"
    url_setting: str = "its server_url setting"
    key_setting: str = "its api_key setting"
    timeout_setting: str = ""

    @property
    def where(self) -> str:
        return f"The {self.role} server at {self.endpoint.address}"

    def answered(self, response: "Response") -> str:
        return f"{self.where} answered HTTP {response.status_code}: {complaint(response)}"

    async def send(self, path: str, body: object = None) -> "Response":
        """GET, or POST a body; again while the server is busy."""
        response = await self._send_once(path, body)
        for pause in self.pauses:
            if response.status_code in _PASSING:
                await sleep(min(max(pause, _retry_after(response)), _LONGEST_PAUSE_S))
                response = await self._send_once(path, body)
        if response.status_code in _PASSING:
            raise self.failure(self.answered(response), "Try again later.")
        if response.status_code in (401, 403):
            raise Unavailable(
                f"{self.where} refuses the key: {complaint(response)}",
                f"Correct {self.key_setting}.",
            )
        return response

    async def models(self) -> dict[str, int | None] | None:
        """Each listed model's context; None for no list. `endpoint` moves to where the list is."""
        listed = _listed(await self.send("models"))
        if listed is None and not self.endpoint.versioned:
            listed = _listed(await self._send_once("v1/models", None))
            if listed is not None:
                self.endpoint = replace(self.endpoint, url=f"{self.endpoint.url}/v1")
        return listed

    async def _send_once(self, path: str, body: object) -> "Response":
        import httpx

        url, headers = f"{self.endpoint.url}/{path}", self.endpoint.headers
        try:
            if body is None:
                request = self.http.get(url, headers=headers)
            else:
                request = self.http.post(url, **json_body(json.dumps(body).encode(), headers))
            return await asyncio.wait_for(request, self.timeout_s)
        except asyncio.TimeoutError as error:  # noqa: UP041, not the built-in one before 3.11
            late = f"{self.where} did not answer in {self.timeout_s:g} s"
            if self.timeout_setting:
                raise TimedOut(late, f"Raise {self.timeout_setting}.") from error
            raise Unavailable(late) from error
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = str(error) or type(error).__name__
            if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.InvalidURL):
                raise Unavailable(
                    f"{self.where} cannot be reached ({cause})",
                    f"Start it, or correct {self.url_setting}.",
                ) from error
            raise self.failure(f"{self.where} dropped the request ({cause})") from error


async def probe(endpoint: Endpoint) -> Endpoint:
    """The endpoint, completed from its list of models. Raises Unavailable unless that answers."""
    async with http_client(external=endpoint.external) as http:
        client = ModelClient(http, endpoint, timeout_s=30, pauses=())
        listed = await client.models()
    if listed is None:
        raise Unavailable(
            f"{client.where} answers /models with no list of models",
            "Wait until it has loaded, or correct its server_url setting.",
        )
    name = endpoint.name or next(iter(listed), "")
    return replace(client.endpoint, name=name, context=listed.get(name))


def first_choice(response: "Response") -> tuple[str, dict[str, Any], dict[str, int]] | None:
    """A chat completion's text, its choice and its counts of tokens; None for anything else."""
    try:
        completion = response.json()
        choice, usage = completion["choices"][0], completion.get("usage") or {}
        tokens = {kind: int(usage.get(f"{kind}_tokens") or 0) for kind in ("prompt", "completion")}
        return "" + (choice["message"].get("content") or ""), choice, tokens
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


def exceeds_context(response: "Response") -> bool:
    worded = not response.is_success and _OVERFLOW.search(complaint(response))
    return response.status_code == 413 or bool(worded)


def complaint(response: "Response") -> str:
    try:
        body = response.json()
        said = body.get("error") or body.get("detail") or body
        return str(said.get("message", said) if isinstance(said, dict) else said)[:500]
    except (ValueError, AttributeError):
        return " ".join(response.text.split())[:500]


def _listed(response: "Response") -> dict[str, int | None] | None:
    try:
        stated = {
            str(model["id"]): model.get("max_model_len") or model.get("context_length")
            for model in response.json()["data"]
        }
    except (ValueError, KeyError, TypeError):
        return None
    return {name: size if isinstance(size, int) else None for name, size in stated.items()}


def _retry_after(response: "Response") -> float:
    said = response.headers.get("retry-after", "")
    if said.isdecimal():
        return float(said)
    return mktime_tz(date) - time.time() if (date := parsedate_tz(said)) else 0
