"""Writing a document's files from the queue's records. Doing it twice changes nothing."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from podbake.core.files import write_atomic
from podbake.runtime.batch.catalog import Source
from podbake.runtime.batch.folder import OutputFolder
from podbake.runtime.batch.markdown import describe_pages, join_pages, shard_name
from podbake.runtime.batch.messages import Recipe
from podbake.runtime.batch.metrics import FORMAT, document_metrics, model_of, reassembly
from podbake.runtime.batch.queue import page_ranges
from podbake.runtime.batch.readings import Verdict
from podbake.runtime.batch.scan import printable


def write_outputs(
    folder: OutputFolder,
    source: Source,
    verdicts: Sequence[Verdict],
    recipe: Recipe,
    structured: dict[str, Any] | None,
) -> None:
    """A document of which no page was read leaves no file that could pass for its text."""
    stem, name = source.stem, printable(source.name)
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
