"""One conversation partner: a text model behind an OpenAI-compatible server."""

import asyncio
import re
from dataclasses import dataclass
from typing import Any

import httpx

from podbake.runtime.errors import BadRequest, OcrError, TimedOut, Unavailable
from podbake.runtime.extraction.prompts import Message
from podbake.runtime.extraction.subschemas import JsonSchema
from podbake.runtime.settings.extraction import ExtractSettings

ASSUMED_CONTEXT = 4096
# Each server words this in its own way, and gives it no status of its own.
_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|max(imum)?[ _]model[ _]len|too (long|many tokens)"
    r"|must have less than \d+ tokens|must be <= \d+\. Given",
    re.IGNORECASE,
)
_PASSING = (429, 502, 503, 504)
_PAUSES = (0.5, 2.0)


class Overflow(Exception):
    """The server refused the prompt as too long."""


class Shortened(Exception):
    """The server dropped part of the prompt without saying so."""

    def __init__(self, kept: int) -> None:
        self.kept = kept  # tokens


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool


class Chat:
    def __init__(self, client: httpx.AsyncClient, settings: ExtractSettings) -> None:
        self._client = client
        self._settings = settings
        self._constraints = ["json_schema", "json_object"] if settings.constrain else []
        self.model = ""
        self.context = ASSUMED_CONTEXT

    @property
    def max_tokens(self) -> int:
        return min(self._settings.max_tokens, self.context // 3)

    async def meet(self, model: str, context: int | None) -> None:
        """Learn from the server whichever of the model's name and context is not known."""
        context = self._settings.context_tokens or context
        listed = {} if model and context else await self._listed()
        if not model and len(listed) != 1:
            raise BadRequest(
                f"The extraction server lists {', '.join(list(listed)[:10]) or 'no models'}",
                "Name one in PODBAKE_EXTRACT_MODEL.",
            )
        self.model = model or next(iter(listed))
        entry = listed.get(self.model, {})
        stated = entry.get("max_model_len") or entry.get("context_length")
        self.context = context or (stated if isinstance(stated, int) else ASSUMED_CONTEXT)

    async def _listed(self) -> dict[str, dict[str, Any]]:
        response = await self._send("GET", "models")
        try:
            return {str(entry["id"]): entry for entry in response.json()["data"]}
        except (ValueError, KeyError, TypeError):
            return {}

    async def ask(self, messages: list[Message], schema: JsonSchema) -> Reply:
        body = {
            "model": self.model,
            "messages": messages,
            "temperature": 0,
            "max_tokens": self.max_tokens,
        }
        # JSON mode can only give an object.
        usable = [
            c for c in self._constraints if c == "json_schema" or schema.get("type") != "array"
        ]
        for constraint in [*usable, None]:
            response = await self._send(
                "POST", "chat/completions", body | _response_format(constraint, schema)
            )
            if response.is_success:
                self._constraints = usable[usable.index(constraint) :] if constraint else []
                return _reply(response, messages)
            if response.status_code == 413 or _OVERFLOW.search(_complaint(response)):
                raise Overflow(_complaint(response))
            if response.status_code not in (400, 422, 500, 501):
                break
        raise OcrError(
            f"The extraction model answered {response.status_code}: {_complaint(response)}",
            "Check PODBAKE_EXTRACT_MODEL, and that PODBAKE_EXTRACT_URL ends in /v1.",
        )

    async def _send(self, method: str, path: str, body: object = None) -> httpx.Response:
        for pause in (*_PAUSES, None):
            response = await self._send_once(method, path, body)
            if response.status_code in (401, 403):
                raise Unavailable(
                    f"The extraction server refused the key ({response.status_code})",
                    "Set PODBAKE_EXTRACT_API_KEY.",
                )
            if response.status_code not in _PASSING:
                return response
            if pause:
                await asyncio.sleep(pause)
        raise Unavailable(
            f"The extraction server answered {response.status_code}: {_complaint(response)}",
            "Try again later.",
        )

    async def _send_once(self, method: str, path: str, body: object) -> httpx.Response:
        try:
            async with asyncio.timeout(self._settings.timeout_s):
                return await self._client.request(method, path, json=body)
        except TimeoutError as error:
            raise TimedOut(
                f"The extraction model did not answer in {self._settings.timeout_s:g} s",
                "Raise PODBAKE_EXTRACT_TIMEOUT_S.",
            ) from error
        except httpx.HTTPError as error:
            address = self._client.base_url.netloc.decode()  # without any password
            raise Unavailable(
                f"The extraction server at {address} cannot be reached ({type(error).__name__})",
                "Start it, or correct PODBAKE_EXTRACT_URL.",
            ) from error


def _response_format(constraint: str | None, schema: JsonSchema) -> dict[str, Any]:
    if constraint == "json_schema":
        named = {"name": "fields", "schema": schema}
        return {"response_format": {"type": constraint, "json_schema": named}}
    return {"response_format": {"type": constraint}} if constraint else {}


def _complaint(response: httpx.Response) -> str:
    try:
        body = response.json()
        said = body.get("error") or body.get("detail") or body
        return str(said.get("message", said) if isinstance(said, dict) else said)[:400]
    except (ValueError, AttributeError):
        return " ".join(response.text.split())[:400]


def _reply(response: httpx.Response, messages: list[Message]) -> Reply:
    try:
        body = response.json()
        choice = body["choices"][0]
        text = (choice["message"].get("content") or "").encode(errors="replace").decode()
        seen = int((body.get("usage") or {}).get("prompt_tokens") or 0)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise OcrError(
            f"The extraction server's answer is not a chat completion: {_complaint(response)}",
            "Check that PODBAKE_EXTRACT_URL names an OpenAI-compatible server.",
        ) from error
    # A word is at least one token.
    words = sum(len(message["content"].split()) for message in messages)
    if 0 < seen < words * 0.9:
        raise Shortened(seen)
    return Reply(text, cut_off=choice.get("finish_reason") == "length")
