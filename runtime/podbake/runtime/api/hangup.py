"""Giving up work when its client has gone."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from starlette.types import Receive

from podbake.runtime.errors import OcrError

T = TypeVar("T")


class HungUp(OcrError):
    status = 499  # nobody receives it, but the metrics show it


async def _disconnection(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


async def while_connected(receive: Receive, work: Coroutine[Any, Any, T]) -> T:
    """The result of `work`, which is cancelled at a hang-up. The body must have been read."""
    working, watching = asyncio.create_task(work), asyncio.create_task(_disconnection(receive))
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
    finally:
        working.cancel()
        watching.cancel()
        await asyncio.wait([working, watching])
    if working.cancelled():
        raise HungUp("The client hung up")
    return working.result()
