"""One whole reply from an OpenAI-compatible server: resumed when cut off, with its faults named.

Surya's worker and the served engines use it. It needs httpx, as surya itself does.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from podbake.runtime.channel import Json
from podbake.runtime.errors import PageFailed, Unavailable
from podbake.runtime.openai import Endpoint, ModelClient, exceeds_context, first_choice, http_client
from podbake.runtime.quality import find_cutoff

# Takes a reply's text and its token ids, and gives the text as it should have been.
Mend = Callable[[str, list[int]], str]


@dataclass
class Reply:
    text: str = ""
    tokens: int = 0
    calls: int = 0
    resumed: int = 0
    truncated: bool = False
    logprobs: list[float] = field(default_factory=list)


async def complete(
    endpoint: Endpoint, body: Json, continuations: int, mend: Mend | None = None
) -> Reply:
    """Raises PageFailed, or Unavailable when another try cannot help."""
    async with http_client(external=endpoint.external) as http:
        client = ModelClient(http, endpoint, failure=PageFailed)
        return await _complete(client, body | {"model": endpoint.name}, continuations, mend)


async def _complete(client: ModelClient, body: Json, resumes: int, mend: Mend | None) -> Reply:
    reply, request = Reply(), body
    while True:
        reply.calls += 1
        response = await client.send("chat/completions", request)
        if exceeds_context(response):
            # Without a cap, the server gives the reply whatever room is left.
            uncapped = {key: value for key, value in request.items() if key != "max_tokens"}
            reply.calls += 1
            response = await client.send("chat/completions", uncapped)
        if reply.truncated and response.status_code == 400:
            return reply  # no room is left, or this server cannot resume
        if response.status_code == 404:
            raise Unavailable(client.answered(response), "Check its model and server_url settings.")
        if response.status_code != 200:
            raise PageFailed(client.answered(response))
        if not (completion := first_choice(response)):
            raise PageFailed(f"{client.where} sent no chat completion: {response.text[:200]!r}")
        text, choice, tokens = completion
        text = mend(text, _token_ids(choice)) if mend else text
        if reply.truncated:
            if len(reply.text) >= 20 and text.startswith(reply.text[:200]):
                return reply  # it began again instead
            reply.resumed += 1
        reply.text += text
        reply.tokens += tokens["completion"]
        reply.logprobs += [entry["logprob"] for entry in _logprobs(choice)]
        reply.truncated = choice.get("finish_reason") in ("length", "repetition", "abort")
        spent = reply.resumed >= resumes or not text
        if not reply.truncated or spent or find_cutoff(reply.text[-4000:]):
            return reply
        # Chat templates trim a message, so the model will write the trailing space again.
        reply.text = reply.text.rstrip()
        request = body | {
            "messages": [*body["messages"], {"role": "assistant", "content": reply.text}],
            "continue_final_message": True,
            "add_generation_prompt": False,
        }


def _logprobs(choice: Json) -> list[Any]:
    entries = (choice.get("logprobs") or {}).get("content") or []
    return [entry for entry in entries if entry.get("logprob") is not None]


def _token_ids(choice: Json) -> list[int]:
    """From `return_token_ids`, or from a server started with --return-tokens-as-token-ids."""
    if choice.get("token_ids"):
        return list(choice["token_ids"])
    names = [str(entry.get("token")).partition("token_id:")[2] for entry in _logprobs(choice)]
    return [int(name) for name in names] if all(map(str.isdecimal, names)) else []
