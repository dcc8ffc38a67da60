"""The documents of a run, and the pages read from them.

A document is `open` while it has items to work, then `settled` until its outputs are written,
and at last `done` or `failed`.
"""

import hashlib
import json
import os
import sqlite3
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path, PurePath
from typing import Any

from podbake.core.text import printable
from podbake.runtime.batch.messages import Reading, Task, Verdict, failed_reading
from podbake.runtime.batch.metrics import model_of
from podbake.runtime.batch.queue import Lease, WorkQueue, page_ranges
from podbake.runtime.outcomes import PageOutcome, assemble
from podbake.runtime.results import Document

_COLUMNS = (
    "id, path, stem, size, mtime_ns, sha256, pages, state, refusal, root, missing, first_fields"
)
_HAS_TEXT = "EXISTS (SELECT 1 FROM pages WHERE document_id = documents.id AND state != 'unread')"
_LONGEST_STEM = 200  # bytes, which leaves room for a shard's suffix


@dataclass(frozen=True)
class Found:
    name: bytes  # its path below the input
    size: int = 0
    mtime_ns: int = 0
    error: str | None = None
    is_document: bool = True
    hidden: bool = False


def stem_choices(name: bytes) -> Iterator[str]:
    """The file's own stem, then stems that set it apart from others of that name."""
    stem = PurePath(name.decode(errors="replace")).stem or "input"
    stem = stem.encode()[:_LONGEST_STEM].decode(errors="ignore")
    yield stem
    digest = hashlib.sha256(name).hexdigest()
    yield f"{stem}__{digest[:8]}"
    yield f"{stem}__{digest[:20]}"


def fold(stem: str) -> str:
    """Stems that fold alike would be one file on some file systems."""
    return unicodedata.normalize("NFC", stem).casefold()


def printable_name(name: bytes) -> str:
    """A name that is safe on a terminal and in JSON."""
    return printable(name.decode(errors="backslashreplace"), keep="")


@dataclass(frozen=True)
class Source:
    id: int
    name: bytes
    stem: str
    size: int
    mtime_ns: int
    sha256: str | None  # None when the file could not be opened
    pages: int
    state: str
    refusal: str | None  # why none of it can be read
    root: bytes  # the input folder that it was last found in
    missing: bool
    first_fields: str | None = None  # its fields as JSON, if version 0.1.0 queued it

    @property
    def path(self) -> Path:
        return Path(os.fsdecode(os.path.join(self.root, self.name)))


@dataclass(frozen=True)
class Remarks:
    """What the last lines say of a document that did not fail by it."""

    warned: int = 0  # pages
    warnings: str | None = None  # a line for each, with its pages
    textless: int = 0  # pages with marks or a picture, but no print


class Catalog:
    def __init__(self, db: sqlite3.Connection, queue: WorkQueue, root: bytes) -> None:
        self.root = root
        self._db = db
        self._queue = queue
        self._scan = db.execute("SELECT coalesce(max(seen), 0) + 1 FROM documents").fetchone()[0]

    def get(self, document: int) -> Source:
        return self._select("id = ?", document)[0]

    def named(self, name: bytes) -> Source | None:
        return next(iter(self._select("path = ?", name)), None)

    def settled(self, most: int) -> list[Source]:
        return self._select("state = 'settled' LIMIT ?", most)

    def is_empty(self) -> bool:
        return not self._select("1 LIMIT 1")

    def any_page_read(self) -> bool:
        return bool(self._db.execute("SELECT 1 FROM pages WHERE state != 'unread'").fetchone())

    def admit(self, found: Found, sha256: str | None, pages: int, refusal: str | None) -> None:
        """Queue a new file, or start a changed one afresh under the stem that it has."""
        with self._db:
            known = self.named(found.name)
            stem = known.stem if known else next(filter(self._free, stem_choices(found.name)))
            if known:
                self._forget(known.id)
            file = found.name, found.size, found.mtime_ns, self.root
            document = self._db.execute(
                "INSERT INTO documents"
                " (path, size, mtime_ns, root, stem, folded_stem, sha256, pages, seen, refusal,"
                " state) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'settled') RETURNING id",
                (*file, stem, fold(stem), sha256, pages, self._scan, refusal),
            ).fetchone()[0]
            for span in page_ranges(pages):
                self._queue.enqueue("main", document, span)

    def free_stems(self, source: Source) -> Iterator[str]:
        return filter(self._free, (s for s in stem_choices(source.name) if s != source.stem))

    def rename(self, source: Source, stem: str, in_the_way: Path) -> Source:
        with self._db:
            self._db.execute(
                "UPDATE documents SET stem = ?, folded_stem = ?,"
                " displaced_by = coalesce(displaced_by, ?) WHERE id = ?",
                (stem, fold(stem), str(in_the_way), source.id),
            )
            self._db.execute(  # a key ends in the stem, which another document may now take
                "UPDATE work_items SET batch_json = json_set(batch_json, '$.stem', ?1),"
                " queue_key = substr(queue_key, 1, length(queue_key) - length(?2)) || ?1"
                " WHERE document_id = ?3",
                (stem, source.stem, source.id),
            )
        return self.get(source.id)

    def keep(self, source: Source, found: Found, *, rewrite: bool) -> None:
        """Note that a file is still there with the same bytes; `rewrite` its outputs if lost."""
        with self._db:
            self._db.execute(
                "UPDATE documents SET seen = ?, root = ?, size = ?, mtime_ns = ?, missing = 0,"
                " state = iif(? AND state != 'open', 'settled', state) WHERE id = ?",
                (self._scan, self.root, found.size, found.mtime_ns, rewrite, source.id),
            )

    def drop_vanished(self) -> Iterator[Source]:
        """Forget, and yield, the files that are gone and left no text."""
        for source in self._each(f"seen < ? AND NOT {_HAS_TEXT}", self._scan):
            yield source
            with self._db:
                self._forget(source.id)

    def mark_missing(self) -> int:
        """Count the other files that are gone. They keep their outputs, and their stems."""
        with self._db:
            query = "UPDATE documents SET missing = 1 WHERE seen < ?"
            return self._db.execute(query, (self._scan,)).rowcount

    def task(self, lease: Lease) -> Task:
        source = self.get(lease.document)
        if lease.queue == "extract":
            return Task(item=lease.item, document=_document(self.verdicts(source)))
        pages, repair = list(lease.pages), lease.queue == "repair"
        task = Task(item=lease.item, sha256=source.sha256 or "", pages=pages, repair=repair)
        return task.at(source.path)

    def file_changed(self, lease: Lease) -> str | None:
        """Pages of two versions of a file must never meet in one text."""
        if lease.queue == "extract":
            return None
        source = self.get(lease.document)
        try:
            now = source.path.stat()
        except OSError as error:
            return f"cannot open it: {error.strerror}"
        changed = (now.st_size, now.st_mtime_ns) != (source.size, source.mtime_ns)
        return "the file changed during the run; run the same command again" if changed else None

    def verdicts(self, source: Source) -> list[Verdict]:
        """One for every page, whatever became of it."""
        pages = self._db.execute("SELECT * FROM pages WHERE document_id = ?", (source.id,))
        rows = {row["page"]: row for row in pages}
        errors = {
            (item["queue_name"], index): item["last_error"]
            for item in self._db.execute(
                "SELECT * FROM work_items WHERE document_id = ? AND status = 'failed'", (source.id,)
            )
            for index in range(item["first_page"], item["last_page"] + 1)
        }
        verdicts = []
        for index in range(source.pages):
            row = rows.get(index)
            if row is None:
                verdicts.append(Verdict(failed_reading(index, errors.get(("main", index), ""))))
                continue
            repair = _unpack(row["repair"]) if row["repair"] else None
            if repair is None and row["state"] == "flagged" and ("repair", index) in errors:
                repair = failed_reading(index, errors["repair", index])
            verdicts.append(Verdict(_unpack(row["first"]), repair))
        return verdicts

    def extraction(self, source: Source) -> tuple[dict[str, Any] | None, str | None]:
        """The extracted fields, and the error if the model could not be asked."""
        query = "SELECT structured FROM documents WHERE id = ?"
        structured = self._db.execute(query, (source.id,)).fetchone()[0]
        failed = self._db.execute(
            "SELECT last_error FROM work_items"
            " WHERE document_id = ? AND status = 'failed' AND +queue_name = 'extract'",
            (source.id,),
        ).fetchone()
        return json.loads(structured or "null"), failed[0] if failed else None

    def queue_extractions(self, schema_digest: str) -> None:
        """Queue every document with text whose fields are not of this schema."""
        for source in self._each(f"schema_digest IS NOT ? AND {_HAS_TEXT}", schema_digest):
            with self._db:
                self._db.execute(
                    "UPDATE documents SET schema_digest = ?, structured = NULL WHERE id = ?",
                    (schema_digest, source.id),
                )
                self._queue.enqueue("extract", source.id, range(source.pages))

    def cancel_extractions(self) -> None:
        """Drop the waiting ones; the next run with a schema queues them again."""
        waiting = "FROM work_items WHERE status = 'pending' AND queue_name = 'extract'"
        with self._db:
            self._db.execute(
                "UPDATE documents SET schema_digest = NULL, state = iif(EXISTS (SELECT 1 FROM"
                " work_items WHERE document_id = documents.id AND status = 'pending'"
                " AND +queue_name != 'extract'), 'open', 'settled')"
                f" WHERE id IN (SELECT document_id {waiting})"
            )
            self._db.execute(f"DELETE {waiting}")

    def published(
        self, source: Source, failure: str | None, blanked: int, remarks: Remarks | None = None
    ) -> None:
        said = astuple(remarks or Remarks())
        with self._db:
            self._db.execute(
                "UPDATE documents SET state = ?, failure = ?, blanked = ?, warned = ?,"
                " warnings = ?, textless = ? WHERE id = ? AND state = 'settled'",
                ("failed" if failure else "done", failure, blanked, *said, source.id),
            )

    def _select(self, where: str, *values: object) -> list[Source]:
        rows = self._db.execute(f"SELECT {_COLUMNS} FROM documents WHERE {where}", values)
        return [Source(*row) for row in rows]

    def _each(self, where: str, *values: object) -> Iterator[Source]:
        after = 0
        while chunk := self._select(f"id > ? AND {where} ORDER BY id LIMIT 500", after, *values):
            yield from chunk
            after = chunk[-1].id

    def _free(self, stem: str) -> bool:
        return not self._select("folded_stem = ?", fold(stem))

    def _forget(self, document: int) -> None:
        self._db.execute("DELETE FROM work_items WHERE document_id = ?", (document,))
        self._db.execute("DELETE FROM pages WHERE document_id = ?", (document,))
        self._db.execute("DELETE FROM documents WHERE id = ?", (document,))


def _unpack(packed: bytes) -> Reading:
    return Reading.model_validate_json(zlib.decompress(packed))


def _document(verdicts: Sequence[Verdict]) -> Document:
    outcomes = []
    for verdict in verdicts:
        page, text = verdict.final.page, verdict.text
        kept = {"text": text, "lines": [line for line in page.lines if line.text.strip() in text]}
        unread = "it could only be read as garbage" if verdict.blanked else verdict.problem
        outcomes.append(PageOutcome(page=page.model_copy(update=kept), unread=unread))
    return assemble(model_of(verdicts), outcomes)
