"""One whole reply from an OpenAI-compatible server: resumed when cut off, with its faults named.

Surya's worker and the DeepSeek engine both use it. It needs httpx, as surya itself does.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import httpx

from podbake.runtime.quality import find_cutoff
from podbake.runtime.workers.bodies import json_body
from podbake.runtime.workers.protocol import Json, WorkerError

# Takes a reply's text and its token ids, and gives the text as it should have been.
Mend = Callable[[str, list[int]], str]


@dataclass(frozen=True)
class Server:
    url: str
    address: str  # the URL as messages show it
    name: str
    headers: dict[str, str]
    external: bool


@dataclass
class Reply:
    text: str = ""
    tokens: int = 0
    calls: int = 0
    resumed: int = 0
    truncated: bool = False
    logprobs: list[float] = field(default_factory=list)


class Chat:
    def __init__(self) -> None:
        self._clients: dict[bool, httpx.AsyncClient] = {}

    async def close(self) -> None:
        for client in self._clients.values():
            await client.aclose()
        self._clients.clear()

    async def complete(
        self, server: Server, body: Json, continuations: int, mend: Mend | None = None
    ) -> Reply:
        """Raises WorkerError, of kind "unavailable" when another try cannot help."""
        reply, request = Reply(), body
        while True:
            response = await self._post(server, request, reply)
            if _exceeds_context(response):
                # Without a cap, the server gives the reply whatever room is left.
                uncapped = {key: value for key, value in request.items() if key != "max_tokens"}
                response = await self._post(server, uncapped, reply)
            if reply.truncated and response.status_code == 400:
                return reply  # no room is left, or this server cannot resume
            text, choice, tokens = _parse(server, response)
            text = mend(text, _token_ids(choice)) if mend else text
            if reply.truncated:
                if len(reply.text) >= 20 and text.startswith(reply.text[:200]):
                    return reply  # it began again instead
                reply.resumed += 1
            reply.text += text
            reply.tokens += tokens
            reply.logprobs += [entry["logprob"] for entry in _logprobs(choice)]
            reply.truncated = choice.get("finish_reason") in ("length", "repetition", "abort")
            spent = reply.resumed >= continuations or not text
            if not reply.truncated or spent or _ends_in_loop(reply.text):
                return reply
            # Chat templates trim a message, so the model will write the trailing space again.
            reply.text = reply.text.rstrip()
            request = body | {
                "messages": [*body["messages"], {"role": "assistant", "content": reply.text}],
                "continue_final_message": True,
                "add_generation_prompt": False,
            }

    async def _post(self, server: Server, body: Json, reply: Reply) -> httpx.Response:
        if server.external not in self._clients:
            # No reuse: vLLM closes idle connections after 5 s, which races with the next page.
            self._clients[server.external] = httpx.AsyncClient(
                trust_env=server.external,
                timeout=httpx.Timeout(None, connect=30),
                limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
            )
        reply.calls += 1
        try:
            return await self._clients[server.external].post(
                f"{server.url}/chat/completions",
                **json_body(json.dumps(body | {"model": server.name}).encode(), server.headers),
            )
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise WorkerError(
                f"The model server at {server.address} cannot be reached ({_why(error)})",
                "Start it, or correct its server_url setting.",
                "unavailable",
            ) from error
        except httpx.HTTPError as error:
            raise WorkerError(
                f"The model server at {server.address} dropped the request ({_why(error)})"
            ) from error


def _why(error: Exception) -> str:
    return str(error) or type(error).__name__


def _exceeds_context(response: httpx.Response) -> bool:
    return response.status_code == 400 and any(
        words in response.text for words in ("context length", "max_model_len")
    )


def _ends_in_loop(text: str) -> bool:
    return find_cutoff(text[-4000:]) is not None


def _parse(server: Server, response: httpx.Response) -> tuple[str, Json, int]:
    where = f"The model server at {server.address}"
    if response.status_code != 200:
        message = f"{where} answered HTTP {response.status_code}: {_complaint(response)}"
        if response.status_code in (401, 403, 404):
            raise WorkerError(message, "Check its model and api_key settings.", "unavailable")
        raise WorkerError(message)
    try:
        completion = response.json()
        choice = completion["choices"][0]
        tokens = int((completion.get("usage") or {}).get("completion_tokens") or 0)
        return "" + (choice["message"]["content"] or ""), choice, tokens
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise WorkerError(f"{where} sent no chat completion: {response.text[:200]!r}") from error


def _complaint(response: httpx.Response) -> str:
    try:
        return str(response.json()["error"]["message"])[:500]
    except (ValueError, LookupError, TypeError):
        return response.text[:500]


def _logprobs(choice: Json) -> list[Any]:
    entries = (choice.get("logprobs") or {}).get("content") or []
    return [entry for entry in entries if entry.get("logprob") is not None]


def _token_ids(choice: Json) -> list[int]:
    """From `return_token_ids`, or from a server started with --return-tokens-as-token-ids."""
    if choice.get("token_ids"):
        return list(choice["token_ids"])
    names = [str(entry.get("token")).partition("token_id:")[2] for entry in _logprobs(choice)]
    return [int(name) for name in names] if all(map(str.isdecimal, names)) else []
