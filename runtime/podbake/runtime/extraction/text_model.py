"""One conversation partner: a text model behind an OpenAI-compatible server."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from podbake.runtime import openai
from podbake.runtime.errors import BadRequest, OcrError
from podbake.runtime.extraction.prompts import Message
from podbake.runtime.extraction.subschemas import JsonSchema
from podbake.runtime.settings.sections import ExtractSettings

if TYPE_CHECKING:
    import httpx

ASSUMED_CONTEXT = 4096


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
    def __init__(self, client: "httpx.AsyncClient", settings: ExtractSettings) -> None:
        self._client = openai.ModelClient(
            client,
            openai.Endpoint(str(client.base_url).rstrip("/"), ""),
            settings.timeout_s,
            role="extraction",
            url_setting="PODBAKE_EXTRACT_URL",
            key_setting="PODBAKE_EXTRACT_API_KEY",
            timeout_setting="PODBAKE_EXTRACT_TIMEOUT_S",
        )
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
        known = model and context and self._client.endpoint.versioned
        listed = {} if known else await self._client.models() or {}
        if not model and len(listed) != 1:
            raise BadRequest(
                f"The extraction server lists {', '.join(list(listed)[:10]) or 'no models'}",
                "Name one in PODBAKE_EXTRACT_MODEL.",
            )
        self.model = model or next(iter(listed))
        self.context = context or listed.get(self.model) or ASSUMED_CONTEXT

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
            request = body | _response_format(constraint, schema)
            response = await self._client.send("chat/completions", request)
            if response.is_success:
                self._constraints = usable[usable.index(constraint) :] if constraint else []
                return _reply(response, messages)
            if openai.exceeds_context(response):
                raise Overflow(openai.complaint(response))
            if response.status_code not in (400, 422, 500, 501):
                break
        raise OcrError(
            self._client.answered(response),
            "Check PODBAKE_EXTRACT_MODEL, and that PODBAKE_EXTRACT_URL ends in /v1.",
        )


def _response_format(constraint: str | None, schema: JsonSchema) -> dict[str, Any]:
    if constraint == "json_schema":
        named = {"name": "fields", "schema": schema}
        return {"response_format": {"type": constraint, "json_schema": named}}
    return {"response_format": {"type": constraint}} if constraint else {}


def _reply(response: "httpx.Response", messages: list[Message]) -> Reply:
    if not (completion := openai.first_choice(response)):
        raise OcrError(
            f"The extraction server's reply is not a chat completion: {openai.complaint(response)}",
            "Check that PODBAKE_EXTRACT_URL names an OpenAI-compatible server.",
        )
    text, choice, tokens = completion
    # A word is at least one token.
    words = sum(len(message["content"].split()) for message in messages)
    if 0 < tokens["prompt"] < words * 0.9:
        raise Shortened(tokens["prompt"])
    text = text.encode(errors="replace").decode()
    return Reply(text, cut_off=choice.get("finish_reason") == "length")
