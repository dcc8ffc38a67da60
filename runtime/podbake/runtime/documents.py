"""Reading one document, and then its fields, in one call: here or on a pod."""

import asyncio
import itertools
import json
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

from podbake.runtime.errors import BadRequest
from podbake.runtime.extraction import Extractor, schema_option
from podbake.runtime.outcomes import ReadOptions, checked_options, selected_pages
from podbake.runtime.results import Document
from podbake.runtime.settings import Settings, load_settings

Location = str | os.PathLike[str]


async def read_source(
    source: bytes | Path,
    options: ReadOptions,
    settings: Settings,
    schema: str | None = None,
    on_progress: Callable[[int, int], None] | None = None,
    pod: str | None = None,
) -> Document:
    """Read at `pod`, or else with engines that are started and ended for this document.

    `schema` asks for fields too; `on_progress` gets the pages done and the pages in all.
    """
    if pod is not None:
        from podbake.runtime.client import PodClient

        async with PodClient(pod, settings.api_token) as client:
            return await client.read(
                source, options, schema=schema, poll=True, on_progress=on_progress
            )
    from podbake.runtime.engines.hub import Engines
    from podbake.runtime.reader import Reader

    engines = Engines(settings)
    try:
        extractor = Extractor(settings, engines.servers)
        resolved = None if schema is None else extractor.resolve(schema)
        with closing(Reader(settings, engines)) as reader:
            total = len(selected_pages(options.pages, await reader.count_pages(source)))
            report, done = on_progress or (lambda *_: None), itertools.count(1)
            report(0, total)
            document = await reader.read(source, options, lambda _: report(next(done), total))
        await extractor.fill_in(document, resolved)
        return document
    finally:
        await engines.close()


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
        return await read_source(document, checked, load_settings(settings), field)
    if settings:
        raise BadRequest("A pod reads with its own settings", "Give `pod` or `settings`.")
    access = Settings.model_validate({"api_token": token or os.environ.get("PODBAKE_API_TOKEN")})
    return await read_source(document, checked, access, field, pod=pod)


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
