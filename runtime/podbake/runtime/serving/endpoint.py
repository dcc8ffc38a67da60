"""A server that answers, and finding out whether one does."""

from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

from podbake.runtime.errors import Unavailable


@dataclass(frozen=True)
class Endpoint:
    url: str  # ends in /v1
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
    def address(self) -> str:
        """The URL without any password, for messages."""
        parts = urlsplit(self.url)
        return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


async def probe(endpoint: Endpoint) -> Endpoint:
    """The endpoint, completed from its /v1/models. Raises Unavailable unless that answers."""
    import httpx

    where = f"The model server at {endpoint.address}"
    # Loading the certificates costs more than a probe, and plain loopback needs none.
    verify = endpoint.external or not endpoint.url.startswith("http://")
    try:
        async with httpx.AsyncClient(trust_env=endpoint.external, verify=verify) as client:
            reply = await client.get(f"{endpoint.url}/models", headers=endpoint.headers, timeout=30)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise Unavailable(
            f"{where} cannot be reached ({str(error) or type(error).__name__})",
            "Start it, or correct its server_url setting.",
        ) from error
    if reply.status_code in (401, 403):
        raise Unavailable(f"{where} refuses the key", "Correct its api_key setting.")
    try:
        models: dict[str, Any] = {model["id"]: model for model in reply.json()["data"]}
    except (ValueError, KeyError, TypeError) as error:
        raise Unavailable(
            f"{where} answers /models with HTTP {reply.status_code} and no list of models",
            "Wait until it has loaded, or correct its server_url setting.",
        ) from error
    name = endpoint.name or next(iter(models), "")
    context = models.get(name, {}).get("max_model_len")
    return replace(endpoint, name=name, context=context if isinstance(context, int) else None)
