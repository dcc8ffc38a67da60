"""OCR and extraction as one call, for a step of someone else's pipeline."""

import asyncio
import json
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from podbake.runtime.errors import BadRequest
from podbake.runtime.extraction.schema import schema_option
from podbake.runtime.outcomes import checked_options
from podbake.runtime.results import Document
from podbake.runtime.settings import load_settings

Location = str | os.PathLike[str]


async def read_document_async(
    source: bytes | Location,
    schema: Location | Mapping[str, Any] | None = None,
    *,
    pod: str | None = None,
    token: str | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> Document:
    """Read a PDF or an image and, given a schema, fill in `structured`.

    `schema` is a name, "auto", a file, or a JSON Schema or template. `options`: see ReadOptions.
    The work is done by the pod at `pod`, or else here, with `settings` over the environment's.
    """
    document = source if isinstance(source, bytes) else Path(source)
    if isinstance(document, Path) and not document.is_file():
        raise BadRequest(f"{document}: no such file", "Check the path.")
    if isinstance(schema, Mapping):
        field: str | None = json.dumps(dict(schema))
    else:
        field = None if schema is None else schema_option(os.fspath(schema))
    checked = checked_options(**dict.fromkeys(("engine", "lang", "dpi", "detect")) | options)
    if pod is None:
        from podbake.runtime import local

        return await local.read_document(document, checked, load_settings(settings), field)
    if settings:
        raise BadRequest("A pod reads with its own settings", "Give `pod` or `settings`.")

    from podbake.runtime.client import PodClient

    async with PodClient(pod, token or os.environ.get("PODBAKE_API_TOKEN")) as client:
        return await client.read(document, checked, schema=field, poll=True)


def read_document(
    source: bytes | Location,
    schema: Location | Mapping[str, Any] | None = None,
    *,
    pod: str | None = None,
    token: str | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> Document:
    """`read_document_async` for code that is not async."""
    reading = read_document_async(
        source, schema, pod=pod, token=token, settings=settings, **options
    )
    if not _inside_event_loop():
        return asyncio.run(reading)
    with ThreadPoolExecutor(1) as thread:  # a notebook's cell runs inside a loop already
        return thread.submit(asyncio.run, reading).result()


def _inside_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
