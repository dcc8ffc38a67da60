"""What the routes share, and the one path that a document takes through it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from fastapi import Depends, Request
from starlette.types import Receive

from podbake.runtime.api.jobs import Jobs
from podbake.runtime.api.queue import Metrics, PageQueue, Ticket
from podbake.runtime.api.shapes import OcrFields
from podbake.runtime.engines.hub import Engines
from podbake.runtime.errors import OcrError, TimedOut, TooLarge
from podbake.runtime.extraction import Extractor, Schema
from podbake.runtime.markdown import document_markdown
from podbake.runtime.openai import http_client
from podbake.runtime.outcomes import PageOutcome, ReadOptions, selected_pages
from podbake.runtime.pages import Rasteriser
from podbake.runtime.reader import DocumentReader, Reader
from podbake.runtime.results import Document
from podbake.runtime.settings import Settings, SettingsStore

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")
MIB = 1024 * 1024


def upload_too_large(limit_mb: float) -> TooLarge:
    return TooLarge(
        f"The upload is over {limit_mb:g} MiB", "Split it, or raise PODBAKE_MAX_UPLOAD_MB."
    )


@dataclass(frozen=True)
class Order:
    """A request's options, checked before any page is read."""

    options: ReadOptions
    schema: Schema | None
    markdown: bool = False


class Service:
    def __init__(self, store: SettingsStore, reader: DocumentReader | None) -> None:
        self.store = store
        self.engines: Engines | None = None
        if reader is None:
            self.engines = Engines(store.current)
            reader = Reader(store.current, self.engines)
        self.reader = reader
        self._local = reader if isinstance(reader, Reader) else None  # a gateway's reads elsewhere
        # Previews of a job's pages are rendered here, even when another machine reads them.
        self.rasteriser = self._local.rasteriser if self._local else Rasteriser(store.current)
        self.queue, self.jobs = PageQueue(), Jobs(store)
        self.metrics = Metrics(self.queue)
        self.token = store.current.api_token
        self.draining = False
        self.requests_in_hand: set[asyncio.Task[Any]] = set()
        self._http: dict[bool, httpx.AsyncClient] = {}
        store.subscribe(self._reload)

    async def _reload(self, settings: Settings) -> None:
        self.token = settings.api_token or self.token  # a reload never opens a guarded pod
        logging.getLogger("podbake").setLevel(settings.log_level.upper())
        (self._local or self.rasteriser).reload(settings)
        if self.engines:
            await self.engines.reload(settings)

    async def close(self) -> None:
        await self.jobs.close()
        self.rasteriser.close()
        for http in self._http.values():
            await http.aclose()
        if self.engines:
            await self.engines.close()

    @property
    def extractor(self) -> Extractor:
        return Extractor(self.store.current, self.engines.servers if self.engines else None)

    def http(self, *, external: bool) -> "httpx.AsyncClient":
        """Shared, and closed with the service."""
        if external not in self._http or self._http[external].is_closed:
            self._http[external] = http_client(external=external)
        return self._http[external]

    def order(self, fields: OcrFields) -> Order:
        options = fields.options()
        if self._local:
            self._local.engine(options)
        schema = self.extractor.resolve(fields.schema_) if fields.structured else None
        return Order(options, schema, fields.markdown)

    async def admit(self, source: Path, selection: str | None = None) -> Ticket:
        """Count the selected pages and queue them. The caller releases the ticket."""
        settings = self.store.current
        if source.stat().st_size > settings.max_upload_mb * MIB:
            raise upload_too_large(settings.max_upload_mb)
        pages = len(selected_pages(selection, await self.reader.count_pages(source)))
        if 0 < settings.max_pages < pages:
            raise TooLarge(
                f"The {'selection' if selection else 'document'} has {pages} pages;"
                f" the limit is {settings.max_pages}",
                "Select fewer with `pages`, or raise PODBAKE_MAX_PAGES.",
            )
        return self.queue.admit(pages, settings)

    @asynccontextmanager
    async def deadline(self) -> AsyncIterator[None]:
        seconds = self.store.current.request_timeout_s
        try:
            async with asyncio.timeout(seconds or None):
                yield
        except TimeoutError as error:
            raise TimedOut(
                f"The document was not read within {seconds:g} s",
                "Submit it to /v1/ocr/jobs, or raise PODBAKE_REQUEST_TIMEOUT_S.",
            ) from error

    async def read(self, source: Path, order: Order, ticket: Ticket) -> Document:
        def finished(outcome: PageOutcome) -> None:
            ticket.done += 1
            self.metrics.count_page(outcome)

        document = await self.reader.read(source, order.options, finished)
        if order.markdown:
            document.markdown = await asyncio.to_thread(document_markdown, document)
        return document

    async def extract(self, document: Document, order: Order) -> None:
        await self.extractor.fill_in(document, order.schema)


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _service(request: Request) -> Service:
    return service_of(request)  # FastAPI would give a plain function a thread


TheService = Annotated[Service, Depends(_service)]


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
