"""Writing and removing a document's files. Doing either twice changes nothing.

A file that podbake did not write is never replaced or removed, nor are text and fields that were
edited since. The metrics tell which is which: they name their input, and hold those files' hashes.
"""

import asyncio
import hashlib
import json
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from podbake.core.errors import PodbakeError
from podbake.core.files import write_atomic
from podbake.runtime.batch.catalog import Catalog, Remarks, Source, printable_name
from podbake.runtime.batch.folder import OutputFolder, content_of, record_in
from podbake.runtime.batch.messages import ReadSettings, Verdict
from podbake.runtime.batch.metrics import FORMAT, document_metrics, model_of, reassembly
from podbake.runtime.batch.queue import Lease, page_ranges
from podbake.runtime.markdown import join_pages, page_markdown
from podbake.runtime.results import NO_PRINT

_SOURCE, _HASHES = "source_sha256", "output_sha256"
_PROGRESS_SECONDS = 5
_SETTLED_AT_ONCE = 32


class FileInTheWay(PodbakeError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} was edited, or is not podbake's", "Move it, and run again.")
        self.path = path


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
    """A document of which no page was read leaves no file that could pass for its text.

    Raises FileInTheWay before it writes anything.
    """
    if all(verdict.first.lost for verdict in verdicts):
        remove_outputs(folder, source, verdicts)
        return
    name, own = printable_name(source.name), _own_files(folder, source, verdicts)
    texts: dict[Path, bytes] = {}
    records: dict[Path, bytes] = {}
    for part in _parts(folder, source, verdicts):
        metrics = document_metrics(name, source.stem, part.verdicts, recipe)
        made = {"markdown": _markdown(part.verdicts).encode(errors="replace")}
        if part.is_whole and structured is not None:
            made["structured"] = _json({"format": FORMAT, "source_file": name, **structured})
        if part.is_whole and (shards := _shards(source)):
            metrics |= reassembly(shards)
        hashes = {kind: _sha256(content) for kind, content in made.items()}
        records[part.metrics] = _json(metrics | {_SOURCE: source.sha256, _HASHES: hashes})
        before = record_in(part.metrics).get(_HASHES, {}) if part.metrics in own else {}
        for kind, content in made.items():
            path = part.files[kind]
            # A file that would be written as it was before may keep any edits.
            unchanged = before.get(kind) == hashes[kind] and os.path.lexists(path)
            if not unchanged and content_of(path) != content:
                texts[path] = content
    progress = folder.progress(source.stem)
    for path in (*texts, *records, progress):
        if path not in own and os.path.lexists(path):
            raise FileInTheWay(path)
    # In this order, every file is vouched for, or is what the next run would write, at any kill.
    outdated = [folder.partial(source.stem)]
    outdated += [folder.structured(source.stem)] if structured is None else []
    for path in filter(own.__contains__, outdated):
        path.unlink()
    replaced = {path: content for path, content in texts.items() if path in own}
    for path, content in (replaced | records | texts).items():
        write_atomic(path, content, durable=True)
    write_json(progress, _progress(verdicts, "complete"), durable=False)


def write_progress(folder: OutputFolder, source: Source, verdicts: Sequence[Verdict]) -> None:
    paths = *_progress_files(folder, source), folder.metrics(source.stem)
    own = _own_files(folder, source, verdicts)
    if all(path in own or not os.path.lexists(path) for path in paths):
        write_json(folder.progress(source.stem), _progress(verdicts, "running"), durable=False)
        write_atomic(folder.partial(source.stem), _markdown(verdicts).encode(errors="replace"))


def remove_outputs(folder: OutputFolder, source: Source, verdicts: Sequence[Verdict] = ()) -> None:
    """Only those that podbake wrote. Version 0.1.0's Markdown is known by the verdicts alone."""
    for path in _own_files(folder, source, verdicts):
        path.unlink(missing_ok=True)


@dataclass(frozen=True)
class _Part:
    """A whole document or one shard: its metrics, and the files that they vouch for."""

    metrics: Path
    files: dict[str, Path]
    verdicts: Sequence[Verdict]

    @property
    def is_whole(self) -> bool:
        return "structured" in self.files


def _parts(folder: OutputFolder, source: Source, verdicts: Sequence[Verdict]) -> Iterator[_Part]:
    stem, shards = source.stem, folder.shards
    for span in _shards(source):
        shard, part = shard_name(stem, span), verdicts[span.start : span.stop]
        yield _Part(shards.metrics(shard), {"markdown": shards.markdown(shard)}, part)
    files = {"markdown": folder.markdown(stem), "structured": folder.structured(stem)}
    yield _Part(folder.metrics(stem), files, verdicts)


def _progress_files(folder: OutputFolder, source: Source) -> list[Path]:
    return [folder.partial(source.stem), folder.progress(source.stem)]


def _own_files(folder: OutputFolder, source: Source, verdicts: Sequence[Verdict]) -> list[Path]:
    """What podbake wrote from this document and nobody has changed, each before its voucher."""
    if not source.pages:
        return []
    own = [path for part in _parts(folder, source, verdicts) for path in _own_of(part, source)]
    (partial, progress), metrics = _progress_files(folder, source), folder.metrics(source.stem)
    record = record_in(progress)
    fits = record.get("total_pages") == source.pages
    if fits and record.get("status") == "running":
        return [*filter(content_of, [partial]), progress, *own]
    if metrics in own:
        fits |= content_of(progress) == b""  # as a power cut may leave it
    elif os.path.lexists(metrics):
        return own
    return [progress, *own] if fits else own


def _own_of(part: _Part, source: Source) -> list[Path]:
    metrics = record_in(part.metrics)
    if metrics.get("source_file") != printable_name(source.name):
        return []
    if _HASHES not in metrics:
        return _own_of_first_release(part, source, metrics)
    if metrics.get(_SOURCE) != source.sha256:
        return []
    found = {kind: content_of(path) for kind, path in part.files.items()}
    intact = [
        k for k, content in found.items() if content and _sha256(content) == metrics[_HASHES].get(k)
    ]
    return [*(part.files[kind] for kind in intact), part.metrics]


def _own_of_first_release(part: _Part, source: Source, metrics: dict[str, Any]) -> list[Path]:
    """Version 0.1.0 recorded no hashes, so its files are compared with what it wrote them from."""
    own, markdown = [], part.files["markdown"]
    if part.verdicts:
        # Pages may have been read since, whose slots it left empty.
        had_text = [page.get("final_chars") for page in metrics.get("page_metrics", ())]
        texts = [v.text if had else "" for v, had in zip(part.verdicts, had_text, strict=False)]
        if content_of(markdown) == join_pages(texts, part.verdicts[0].first.index + 1).encode():
            own.append(markdown)
    if source.first_fields is None:  # it was not this queue that wrote them
        return [*own, part.metrics] if own else []
    if part.is_whole and (record := record_in(part.files["structured"])):
        head = {"format": FORMAT, "source_file": metrics["source_file"]}
        if record == head | (json.loads(source.first_fields) or record):
            own.append(part.files["structured"])
    return [*own, part.metrics]


def describe_failure(verdicts: Sequence[Verdict]) -> str | None:
    problems = ((v.first.index, v.problem) for v in verdicts if v.problem is not None)
    return "; ".join(_by_sentence(problems)) or None


def _by_sentence(said: Iterable[tuple[int, str]]) -> list[str]:
    pages = defaultdict(list)
    for index, sentence in said:
        pages[sentence].append(index)
    return [f"{describe_pages(where)}: {why}" for why, where in pages.items()]


def _remarks(verdicts: Sequence[Verdict]) -> Remarks:
    warned = [v for v in verdicts if v.warnings and not v.blanked]  # those are counted apart
    said = _by_sentence((v.first.index, " ".join(w.split())) for v in warned for w in v.warnings)
    return Remarks(
        warned=len(warned),
        warnings="\n".join(said) or None,
        textless=sum(verdict.final.page.noted(NO_PRINT) for verdict in verdicts),
    )


def write_json(path: Path, value: object, *, durable: bool = True) -> None:
    write_atomic(path, _json(value), durable=durable)


def _json(value: object) -> bytes:
    return (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode(errors="replace")


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _shards(source: Source) -> list[range]:
    ranges = page_ranges(source.pages)
    return ranges if len(ranges) > 1 else []


def _markdown(verdicts: Sequence[Verdict]) -> str:
    texts = [page_markdown(verdict.page, verdict.final.engine) for verdict in verdicts]
    return join_pages(texts, verdicts[0].first.index + 1)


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
        problems = (
            await self._write(source, verdicts, fields),
            source.refusal,
            describe_failure(verdicts),
            fields_error and f"extraction: {fields_error}",
        )
        blanked = sum(verdict.blanked for verdict in verdicts)
        failure = "; ".join(filter(None, problems)) or None
        self.catalog.published(source, failure, blanked, _remarks(verdicts))
        self._advanced.discard(source.id)

    async def _write(
        self, source: Source, verdicts: Sequence[Verdict], fields: dict[str, Any] | None
    ) -> str | None:
        """Under another stem, if a file is in the way. Gives the problem if none is free."""
        stems = self.catalog.free_stems(source)
        while True:
            try:
                await asyncio.to_thread(
                    write_outputs, self.folder, source, verdicts, self.recipe, fields
                )
            except FileInTheWay as error:
                if (stem := next(stems, None)) is None:
                    return f"{error.message}. {error.hint}"
                await asyncio.to_thread(remove_outputs, self.folder, source, verdicts)
                source = self.catalog.rename(source, stem, error.path.relative_to(self.folder.root))
            else:
                return None

    async def _write_progress(self) -> None:
        advanced, self._advanced = self._advanced, set()
        for source in map(self.catalog.get, advanced):
            if source.state == "open":
                verdicts = self.catalog.verdicts(source)
                await asyncio.to_thread(write_progress, self.folder, source, verdicts)
