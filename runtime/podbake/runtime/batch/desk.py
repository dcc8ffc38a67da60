"""The driver's paperwork: tasks from leases, and files from settled documents."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from podbake.runtime.batch import publish
from podbake.runtime.batch.catalog import Catalog, Source
from podbake.runtime.batch.folder import OutputFolder
from podbake.runtime.batch.messages import Recipe, Task
from podbake.runtime.batch.metrics import model_of
from podbake.runtime.batch.queue import Lease
from podbake.runtime.batch.readings import Verdict
from podbake.runtime.outcomes import PageOutcome, assemble
from podbake.runtime.results import Document

_PROGRESS_SECONDS = 5
_SETTLED_AT_ONCE = 32


class Desk:
    def __init__(
        self, catalog: Catalog, folder: OutputFolder, recipe: Recipe, note: Callable[[str], None]
    ) -> None:
        self._catalog = catalog
        self._folder = folder
        self._recipe = recipe
        self.note = note
        self._advanced: set[int] = set()
        self._stirred = asyncio.Event()

    def task(self, lease: Lease) -> Task:
        source = self._catalog.get(lease.document)
        if lease.queue == "extract":
            return Task(item=lease.item, document=_document(self._catalog.verdicts(source)))
        return Task(
            item=lease.item,
            sha256=source.sha256 or "",
            pages=list(lease.pages),
            repair=lease.queue == "repair",
        ).at(_path(source))

    def objection(self, lease: Lease) -> str | None:
        """Pages of two versions of a file must never meet in one text."""
        if lease.queue == "extract":
            return None
        source = self._catalog.get(lease.document)
        try:
            now = _path(source).stat()
        except OSError as error:
            return f"cannot open it: {error.strerror}"
        changed = (now.st_size, now.st_mtime_ns) != (source.size, source.mtime_ns)
        return "the file changed during the run; run the same command again" if changed else None

    def page_read(self, lease: Lease) -> None:
        self._advanced.add(lease.document)

    def item_ended(self) -> None:
        self._stirred.set()

    async def publish_until(self, work: asyncio.Task[None]) -> None:
        """Write each document's files as it settles, and catch up once the work is done."""
        work.add_done_callback(lambda _: self._stirred.set())
        progress_due = time.monotonic() + _PROGRESS_SECONDS
        while True:
            self._stirred.clear()
            while settled := self._catalog.settled(_SETTLED_AT_ONCE):
                for source in settled:
                    await self._publish(source)
            if work.done():
                return
            if (started := time.monotonic()) > progress_due:
                await self._write_progress()
                # A very long document's partial text is rewritten less often.
                progress_due = started + max(_PROGRESS_SECONDS, 50 * (time.monotonic() - started))
            with suppress(TimeoutError):
                async with asyncio.timeout(_PROGRESS_SECONDS):
                    await self._stirred.wait()

    async def _publish(self, source: Source) -> None:
        verdicts = self._catalog.verdicts(source)
        fields, fields_error = self._catalog.extraction(source)
        await asyncio.to_thread(
            publish.write_outputs, self._folder, source, verdicts, self._recipe, fields
        )
        problems = (
            source.refusal,
            publish.describe_failure(verdicts),
            fields_error and f"extraction: {fields_error}",
        )
        blanked = sum(verdict.blanked for verdict in verdicts)
        self._catalog.published(source, "; ".join(filter(None, problems)) or None, blanked)
        self._advanced.discard(source.id)

    async def _write_progress(self) -> None:
        advanced, self._advanced = self._advanced, set()
        for source in map(self._catalog.get, advanced):
            if source.state == "open":
                verdicts = self._catalog.verdicts(source)
                await asyncio.to_thread(publish.write_progress, self._folder, source, verdicts)


def _path(source: Source) -> Path:
    return Path(os.fsdecode(os.path.join(source.root, source.name)))


def _document(verdicts: Sequence[Verdict]) -> Document:
    outcomes = []
    for verdict in verdicts:
        page, text = verdict.final.page, verdict.text
        kept = {"text": text, "lines": [line for line in page.lines if line.text.strip() in text]}
        unread = "it could only be read as garbage" if verdict.blanked else verdict.problem
        outcomes.append(PageOutcome(page=page.model_copy(update=kept), unread=unread))
    return assemble(model_of(verdicts), outcomes)
