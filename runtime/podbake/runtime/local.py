"""Reading one document in this process, with engines that are started and ended for it."""

import itertools
from collections.abc import Callable
from contextlib import closing

from podbake.runtime.engines.hub import Engines
from podbake.runtime.outcomes import ReadOptions
from podbake.runtime.pages import Source
from podbake.runtime.reader import Reader
from podbake.runtime.results import Document
from podbake.runtime.settings import Settings


async def read_document(
    source: Source,
    options: ReadOptions,
    settings: Settings,
    schema: str | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> Document:
    """`schema` asks for fields too; `on_progress` gets the pages done and the pages in all."""
    engines = Engines(settings)
    try:
        if schema is not None:
            from podbake.runtime.extraction import Extractor

            extractor = Extractor(settings, engines.servers)
            resolved = extractor.resolve(schema)
        with closing(Reader(settings, engines)) as reader:
            total, done = await reader.count_pages(source), itertools.count(1)
            report = on_progress or (lambda *_: None)
            report(0, total)
            document = await reader.read(source, options, lambda _: report(next(done), total))
        if schema is not None and not document.lost:
            document.structured = await extractor.extract(document, resolved)
        return document
    finally:
        await engines.close()
