"""The output folder, and writing a document's files there. Doing it twice changes nothing."""

import asyncio
import json
import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from podbake.core.errors import InputError
from podbake.core.files import file_lock, write_atomic
from podbake.runtime.batch.catalog import Catalog, Source, printable_name
from podbake.runtime.batch.messages import ReadSettings, Verdict
from podbake.runtime.batch.metrics import FORMAT, document_metrics, model_of, reassembly
from podbake.runtime.batch.queue import Lease, page_ranges

SPLIT = "<--- Page Split --->"
_LOOKS_LIKE_A_MARKER = re.compile(r"<(?=--- Page Split --->|!--\s*page:)")
_PROGRESS_SECONDS = 5
_SETTLED_AT_ONCE = 32


@dataclass(frozen=True)
class OutputFolder:
    root: Path

    @property
    def parts(self) -> tuple[Path, ...]:
        return self.root / "markdown", self.root / "json", self.root / "sidecars"

    @property
    def shards(self) -> "OutputFolder":
        return OutputFolder(self.root / "sidecars" / "ocr_shards")

    @property
    def runtime(self) -> Path:
        return self.root / "sidecars" / "ocr_runtime"

    @property
    def queue(self) -> Path:
        return self.runtime / "work_queue.sqlite"

    @property
    def summary(self) -> Path:
        return self.runtime / "runtime_summary.json"

    @property
    def telemetry(self) -> Path:
        return self.runtime / "gpu_telemetry.jsonl"

    @property
    def _lock(self) -> Path:
        return self.runtime / "run.lock"

    def markdown(self, stem: str) -> Path:
        return self.root / "markdown" / f"{stem}.md"

    def metrics(self, stem: str) -> Path:
        return self.root / "json" / "metrics" / f"{stem}.metrics.json"

    def progress(self, stem: str) -> Path:
        return self.root / "json" / "metrics" / f"{stem}.progress.json"

    def structured(self, stem: str) -> Path:
        return self.root / "json" / "structured" / f"{stem}.json"

    def partial(self, stem: str) -> Path:
        return self.root / "sidecars" / "ocr_progress" / f"{stem}.partial.md"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder. The kernel lets go of it however this process ends."""
        try:
            self.runtime.mkdir(parents=True, exist_ok=True)
            self._lock.open("ab").close()
        except (NotADirectoryError, FileExistsError, PermissionError) as error:
            raise InputError(
                f"{self.root}: cannot hold the output ({error.strerror})",
                "Name a folder that this user may write to.",
            ) from error
        for _ in range(20):  # the status command holds it for an instant
            with file_lock(self._lock, wait=False) as held:
                if held:
                    yield
                    return
            time.sleep(0.05)
        raise InputError(
            f"{self.root}: another run is writing to this folder",
            "Wait for it to end; `podbake batch status OUTPUT` shows how far it is.",
        )

    def in_use(self) -> bool:
        if not self._lock.exists():
            return False
        with file_lock(self._lock, shared=True, wait=False) as held:
            return not held

    def sweep(self) -> None:
        """Remove the temporary files of writes that a killed run never finished."""
        written = [self.markdown, self.metrics, self.structured, self.partial]
        written += [self.shards.markdown, self.shards.metrics]
        for folder in filter(Path.is_dir, [self.runtime, *(path("").parent for path in written)]):
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.name.startswith(".") and entry.name.endswith(".partial"):
                        os.unlink(entry.path)


def join_pages(texts: Sequence[str], first_number: int = 1) -> str:
    """Every page keeps its slot, and no page's own text can pass for a marker."""
    parts = [_LOOKS_LIKE_A_MARKER.sub(r"<\\", text.strip()) for text in texts]
    for offset in range(1, len(parts)):
        parts[offset] = f"\n<!-- page:{first_number + offset} -->\n{SPLIT}\n{parts[offset]}"
    return "".join(parts).strip("\n") + "\n"


def shard_name(stem: str, pages: range) -> str:
    return f"{stem}__p{pages.start + 1:05}-{pages.stop:05}"


def describe_pages(indices: Sequence[int]) -> str:
    """Such as "pages 1-3, 7", from ascending indices."""
    runs: list[list[int]] = []
    for number in (index + 1 for index in indices):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    listed = ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in runs)
    return f"page {listed}" if len(indices) == 1 else f"pages {listed}"


def write_outputs(
    folder: OutputFolder,
    source: Source,
    verdicts: Sequence[Verdict],
    recipe: ReadSettings,
    structured: dict[str, Any] | None,
) -> None:
    """A document of which no page was read leaves no file that could pass for its text."""
    stem, name = source.stem, printable_name(source.name)
    if all(verdict.first.lost for verdict in verdicts):
        remove_outputs(folder, source)
        return
    metrics = document_metrics(name, stem, verdicts, recipe)
    if shards := _shards(source):
        metrics |= reassembly(shards)
    for span in shards:
        part, shard = verdicts[span.start : span.stop], shard_name(stem, span)
        write_json(folder.shards.metrics(shard), document_metrics(name, stem, part, recipe))
        write_atomic(folder.shards.markdown(shard), _markdown(part), durable=True)
    if structured is None:
        folder.structured(stem).unlink(missing_ok=True)
    else:
        write_json(folder.structured(stem), {"format": FORMAT, "source_file": name, **structured})
    write_json(folder.metrics(stem), metrics)
    write_atomic(folder.markdown(stem), _markdown(verdicts), durable=True)
    write_json(folder.progress(stem), _progress(verdicts, "complete"), durable=False)
    folder.partial(stem).unlink(missing_ok=True)


def write_progress(folder: OutputFolder, source: Source, verdicts: Sequence[Verdict]) -> None:
    write_atomic(folder.partial(source.stem), _markdown(verdicts))
    write_json(folder.progress(source.stem), _progress(verdicts, "running"), durable=False)


def remove_outputs(folder: OutputFolder, source: Source) -> None:
    paths = [folder.markdown, folder.metrics, folder.structured, folder.progress, folder.partial]
    for path in paths:
        path(source.stem).unlink(missing_ok=True)
    for span in _shards(source):
        for path in (folder.shards.markdown, folder.shards.metrics):
            path(shard_name(source.stem, span)).unlink(missing_ok=True)


def describe_failure(verdicts: Sequence[Verdict]) -> str | None:
    pages = defaultdict(list)
    for verdict in verdicts:
        if verdict.problem is not None:
            pages[verdict.problem].append(verdict.first.index)
    return "; ".join(f"{describe_pages(where)}: {why}" for why, where in pages.items()) or None


def write_json(path: Path, value: object, *, durable: bool = True) -> None:
    text = json.dumps(value, indent=2, ensure_ascii=False) + "\n"
    write_atomic(path, text.encode(errors="replace"), durable=durable)


def _shards(source: Source) -> list[range]:
    ranges = page_ranges(source.pages)
    return ranges if len(ranges) > 1 else []


def _markdown(verdicts: Sequence[Verdict]) -> str:
    return join_pages([verdict.text for verdict in verdicts], verdicts[0].first.index + 1)


def _progress(verdicts: Sequence[Verdict], status: str) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "completed_pages": sum(not verdict.first.lost for verdict in verdicts),
        "total_pages": len(verdicts),
        "status": status,
        "model": model_of(verdicts),
    }


@dataclass(eq=False)
class Publisher:
    """Writes the files of the documents that the workers advance and settle."""

    catalog: Catalog
    folder: OutputFolder
    recipe: ReadSettings
    note: Callable[[str], None]
    _advanced: set[int] = field(default_factory=set, init=False)
    _wake_up: asyncio.Event = field(default_factory=asyncio.Event, init=False)

    def page_read(self, lease: Lease) -> None:
        self._advanced.add(lease.document)

    def item_ended(self) -> None:
        self._wake_up.set()

    async def publish_until(self, work: asyncio.Task[None]) -> None:
        """Write each document's files as it settles, and catch up once the work is done."""
        work.add_done_callback(lambda _: self._wake_up.set())
        progress_due = time.monotonic() + _PROGRESS_SECONDS
        while True:
            self._wake_up.clear()
            while settled := self.catalog.settled(_SETTLED_AT_ONCE):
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
                    await self._wake_up.wait()

    async def _publish(self, source: Source) -> None:
        verdicts = self.catalog.verdicts(source)
        fields, fields_error = self.catalog.extraction(source)
        await asyncio.to_thread(write_outputs, self.folder, source, verdicts, self.recipe, fields)
        problems = (
            source.refusal,
            describe_failure(verdicts),
            fields_error and f"extraction: {fields_error}",
        )
        blanked = sum(verdict.blanked for verdict in verdicts)
        self.catalog.published(source, "; ".join(filter(None, problems)) or None, blanked)
        self._advanced.discard(source.id)

    async def _write_progress(self) -> None:
        advanced, self._advanced = self._advanced, set()
        for source in map(self.catalog.get, advanced):
            if source.state == "open":
                verdicts = self.catalog.verdicts(source)
                await asyncio.to_thread(write_progress, self.folder, source, verdicts)
