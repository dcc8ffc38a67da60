"""Released names that podbake no longer uses."""

import httpx
from fastapi import Request, Response
from pydantic import BaseModel

from podbake.runtime.api.chat import Relay, ask
from podbake.runtime.api.shapes import Reason


class Refusal(BaseModel):
    error: Reason


async def relay(
    request: Request, http: httpx.AsyncClient, url: str, key: str | None = None
) -> Response:
    return Relay(ask(http, request.method, url, key, await request.body()))
