"""Request bodies that are freed once they are sent.

httpx leaves each finished request in a reference cycle. With a page's picture in it, memory would
grow with the document until the next full collection.
"""

from collections.abc import AsyncIterator, Mapping
from typing import Any


def json_body(content: bytes, headers: Mapping[str, str]) -> dict[str, Any]:
    """httpx's `content` and `headers` arguments."""

    async def once(piece: bytes) -> AsyncIterator[bytes]:
        yield piece

    own = {"Content-Type": "application/json", "Content-Length": str(len(content))}
    return {"content": once(content), "headers": {**headers, **own}}
