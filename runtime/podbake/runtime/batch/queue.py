"""The SQLite file that holds a run's state, and its queues of page ranges.

Only the driver writes to it. Each method of the queue is one transaction.
"""

import json
import math
import re
import sqlite3
import time
import zlib
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from podbake.core.sqlite import DatabaseKind, connect
from podbake.runtime.batch.messages import Reading

# `totals` is kept by triggers, so that no count costs a pass over the queue.
_SCHEMA = """\
CREATE TABLE facts (name TEXT PRIMARY KEY, value);
CREATE TABLE documents (
    id INTEGER PRIMARY KEY AUTOINCREMENT, path BLOB NOT NULL UNIQUE,
    stem TEXT NOT NULL, folded_stem TEXT NOT NULL UNIQUE,
    size INTEGER, mtime_ns INTEGER, sha256 TEXT, pages INTEGER NOT NULL DEFAULT 0,
    state TEXT NOT NULL, root BLOB NOT NULL, seen INTEGER NOT NULL,
    missing INTEGER NOT NULL DEFAULT 0,
    refusal TEXT, failure TEXT, blanked INTEGER NOT NULL DEFAULT 0,
    schema_digest TEXT, structured TEXT
);
CREATE INDEX documents_by_state ON documents (state);
CREATE TABLE pages (
    document_id INTEGER NOT NULL, page INTEGER NOT NULL, state TEXT NOT NULL,
    first BLOB NOT NULL, repair BLOB, PRIMARY KEY (document_id, page)
);
CREATE TABLE work_items (
    batch_id INTEGER PRIMARY KEY AUTOINCREMENT, queue_name TEXT NOT NULL,
    queue_key TEXT NOT NULL UNIQUE, batch_json TEXT NOT NULL, pages INTEGER NOT NULL,
    status TEXT NOT NULL DEFAULT 'pending', worker_id TEXT,
    attempt_count INTEGER NOT NULL DEFAULT 0, started_at REAL, finished_at REAL,
    last_heartbeat REAL, last_error TEXT, result_json TEXT,
    document_id INTEGER NOT NULL, first_page INTEGER NOT NULL, last_page INTEGER NOT NULL,
    claims INTEGER NOT NULL DEFAULT 0, alone INTEGER NOT NULL DEFAULT 0,
    interruptions INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX items_by_status ON work_items (status, queue_name);
CREATE INDEX items_by_document ON work_items (document_id, status);
CREATE TABLE totals (
    queue_name TEXT, status TEXT, items INTEGER, pages INTEGER, PRIMARY KEY (queue_name, status)
) WITHOUT ROWID;
INSERT INTO totals SELECT q.column1, s.column1, 0, 0
    FROM (VALUES ('main'), ('repair'), ('extract')) q,
         (VALUES ('pending'), ('running'), ('done'), ('failed')) s;
CREATE TRIGGER item_added AFTER INSERT ON work_items BEGIN
    UPDATE totals SET items = items + 1, pages = pages + new.pages
    WHERE queue_name = new.queue_name AND status = new.status;
END;
CREATE TRIGGER item_removed AFTER DELETE ON work_items BEGIN
    UPDATE totals SET items = items - 1, pages = pages - old.pages
    WHERE queue_name = old.queue_name AND status = old.status;
END;
CREATE TRIGGER item_moved AFTER UPDATE OF status, pages ON work_items BEGIN
    UPDATE totals SET items = items - 1, pages = pages - old.pages
    WHERE queue_name = old.queue_name AND status = old.status;
    UPDATE totals SET items = items + 1, pages = pages + new.pages
    WHERE queue_name = new.queue_name AND status = new.status;
END;
"""
_VERSION_2 = (
    "ALTER TABLE documents ADD warned INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE documents ADD warnings TEXT",
    "ALTER TABLE documents ADD textless INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE documents ADD displaced_by TEXT",
    # Version 1's outputs have no hashes: this copy shows whether their fields were edited.
    "ALTER TABLE documents ADD first_fields TEXT",
    "UPDATE documents SET first_fields = coalesce(structured, 'null')",
)
_KIND = DatabaseKind(
    "a queue of podbake's",
    migrations=[re.split(r"\n(?=CREATE|INSERT)", _SCHEMA), _VERSION_2],
    remedy="Delete it to read every document again, or name another output folder.",
)
QueueName = Literal["main", "repair", "extract"]
RANGE_PAGES = 20
# A driver's death is seldom its items' fault; but a page can take the whole machine down.
FREE_INTERRUPTIONS = 10


def open_database(path: Path, *, read_only: bool = False) -> "closing[sqlite3.Connection]":
    db = connect(path, _KIND, read_only=read_only)
    db.row_factory = sqlite3.Row
    return closing(db)


def get_fact(db: sqlite3.Connection, name: str) -> str | None:
    row = db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
    return row[0] if row else None


def set_fact(db: sqlite3.Connection, name: str, value: str) -> None:
    with db:
        db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, value))


@dataclass(frozen=True)
class Lease:
    """One claim of one item. Once the item is taken back, its lease can change nothing."""

    item: int
    claim: int
    queue: QueueName
    document: int
    pages: tuple[int, ...]  # those of its range that still want reading
    alone: bool  # its last worker died, so the next holds nothing else, to show who is to blame


def page_ranges(pages: int) -> list[range]:
    return [range(start, min(start + RANGE_PAGES, pages)) for start in range(0, pages, RANGE_PAGES)]


class WorkQueue:
    def __init__(self, db: sqlite3.Connection, attempts: int = 2) -> None:
        self._db = db
        self._attempts = attempts

    def enqueue(
        self, queue: QueueName, document: int, span: range, *, key: str = "", pages: int = 0
    ) -> None:
        """Add an item within the caller's transaction."""
        stem = self._stem(document)
        name, batch = f"{queue}:{key or span.start + 1}:{stem}", _describe(stem, span)
        self._db.execute(
            "INSERT INTO work_items"
            " (queue_name, queue_key, batch_json, pages, document_id, first_page, last_page)"
            " VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (queue_key) DO UPDATE SET"
            " status = 'pending', attempt_count = 0, pages = excluded.pages",
            (queue, name, batch, pages or len(span), document, span.start, span.stop - 1),
        )
        self._db.execute("UPDATE documents SET state = 'open' WHERE id = ?", (document,))

    def totals(self, queue: QueueName, *states: str) -> tuple[int, int]:
        """How many items, and how many pages, are in those states."""
        rows = self._db.execute("SELECT * FROM totals WHERE queue_name = ?", (queue,))
        chosen = [row for row in rows if row["status"] in states]
        return sum(row["items"] for row in chosen), sum(row["pages"] for row in chosen)

    def drained(self, *queues: QueueName) -> bool:
        return not any(self.totals(queue, "pending", "running")[0] for queue in queues)

    def claim(
        self, queue: QueueName, worker: str, *, busy: bool = False, most_pages: float = math.inf
    ) -> Lease | None:
        """Take the oldest item, or its first `most_pages` pages, and count the attempt."""
        if queue == "repair" and not self.drained("main"):
            return None
        item = self._db.execute(
            "SELECT * FROM work_items WHERE status = 'pending' AND queue_name = ?"
            " ORDER BY batch_id LIMIT 1",
            (queue,),
        ).fetchone()
        alone = item is not None and (bool(item["alone"]) or self._attempts == 1)
        if item is None or (alone and busy):
            return None
        document, span = item["document_id"], _span(item)
        with self._db:
            if queue == "main" and item["claims"] == 0 and len(span) > most_pages:
                span = self._split(item, span, int(most_pages))
            self._db.execute(
                "UPDATE work_items SET status = 'running', worker_id = ?, claims = claims + 1,"
                " attempt_count = attempt_count + 1, started_at = ?, last_heartbeat = ?"
                " WHERE batch_id = ?",
                (worker, time.time(), time.time(), item["batch_id"]),
            )
        wanted = tuple(span) if queue == "extract" else self._wanted(queue, document, span)
        return Lease(item["batch_id"], item["claims"] + 1, queue, document, wanted, alone)

    def beat(self, worker: str) -> None:
        with self._db:
            self._db.execute(
                "UPDATE work_items SET last_heartbeat = ?"
                " WHERE status = 'running' AND worker_id = ?",
                (time.time(), worker),
            )

    def record(self, lease: Lease, reading: Reading) -> bool:
        """Keep one page's reading; False if the lease is over."""
        if self._held(lease) is None or reading.index not in lease.pages:
            return False
        packed = zlib.compress(reading.model_dump_json().encode(), 1)
        with self._db:
            if lease.queue == "repair":
                state = "flagged" if reading.outcome == "failed" else "read"
                self._db.execute(
                    "UPDATE pages SET state = ?, repair = ? WHERE document_id = ? AND page = ?",
                    (state, packed, lease.document, reading.index),
                )
            else:
                state = "read" if reading.cutoff is None else "flagged"
                self._db.execute(
                    "INSERT OR REPLACE INTO pages VALUES (?, ?, ?, ?, NULL)",
                    (lease.document, reading.index, "unread" if reading.lost else state, packed),
                )
        return True

    def record_fields(self, lease: Lease, structured: dict[str, Any]) -> None:
        if self._held(lease):
            with self._db:
                self._db.execute(
                    "UPDATE documents SET structured = ? WHERE id = ?",
                    (json.dumps(structured), lease.document),
                )

    def finish(self, lease: Lease) -> None:
        """End an attempt that ran its course: it succeeded only if no page is left wanting."""
        if item := self._held(lease):
            with self._db:
                if self._wanted(lease.queue, lease.document, _span(item)):
                    self._retry(item, "some pages could not be read")
                else:
                    self._close(item, "done", None)

    def fail(self, lease: Lease, error: str, *, died: bool = False, final: bool = False) -> bool:
        """End an attempt that went wrong. True if that was the item's last."""
        item = self._held(lease)
        if item is None:
            return False
        with self._db:
            if died:
                self._update(item, alone=True)
            return self._retry(item, error, final=final)

    def release(self) -> None:
        """Hand back every running item, with its attempt: the run is stopping of its own accord."""
        with self._db:
            self._db.execute(
                "UPDATE work_items SET status = 'pending', attempt_count = attempt_count - 1"
                " WHERE status = 'running'"
            )

    def recover(self) -> None:
        """Take back the items that were running when the last driver died."""
        with self._db:
            self._db.execute(
                "UPDATE work_items SET status = 'pending', attempt_count = attempt_count - 1,"
                " interruptions = interruptions + 1, alone = alone OR interruptions >= ?"
                " WHERE status = 'running' AND interruptions < ?",
                (FREE_INTERRUPTIONS // 2, FREE_INTERRUPTIONS),
            )
            running = self._db.execute("SELECT * FROM work_items WHERE status = 'running'")
            for item in running.fetchall():
                self._retry(item, "the run kept dying while this was being read")

    def reopen_failed(self, document: int | None = None) -> None:
        """Give failed items their attempts again. Fields do not outlive the text they came from."""
        failed = "status = 'failed'" + (f" AND document_id = {document:d}" if document else "")
        with self._db:
            self._db.execute(
                "UPDATE documents SET state = 'open', schema_digest = NULL, structured = NULL"
                f" WHERE id IN (SELECT document_id FROM work_items WHERE {failed})"
            )
            self._db.execute(
                "UPDATE work_items SET status = 'pending', attempt_count = 0, interruptions = 0"
                f" WHERE {failed}"
            )

    def _held(self, lease: Lease) -> sqlite3.Row | None:
        query = "SELECT * FROM work_items WHERE batch_id = ? AND claims = ? AND status = 'running'"
        item: sqlite3.Row | None = self._db.execute(query, (lease.item, lease.claim)).fetchone()
        return item

    def _stem(self, document: int) -> str:
        query = "SELECT stem FROM documents WHERE id = ?"
        return str(self._db.execute(query, (document,)).fetchone()[0])

    def _update(self, item: sqlite3.Row, **columns: object) -> None:
        changes = ", ".join(f"{name} = ?" for name in columns)
        query = f"UPDATE work_items SET {changes} WHERE batch_id = ?"
        self._db.execute(query, (*columns.values(), item["batch_id"]))

    def _split(self, item: sqlite3.Row, span: range, keep: int) -> range:
        self.enqueue("main", item["document_id"], span[keep:])
        batch = _describe(self._stem(item["document_id"]), span[:keep])
        self._update(item, pages=keep, last_page=span[keep - 1], batch_json=batch)
        return span[:keep]

    def _wanted(self, queue: QueueName, document: int, span: range) -> tuple[int, ...]:
        if queue == "extract":
            return ()
        rows = self._db.execute(
            "SELECT page, state FROM pages WHERE document_id = ? AND page BETWEEN ? AND ?",
            (document, span.start, span.stop - 1),
        )
        states = dict(rows.fetchall())
        sought = "unread" if queue == "main" else "flagged"
        return tuple(page for page in span if states.get(page, "unread") == sought)

    def _retry(self, item: sqlite3.Row, error: str, *, final: bool = False) -> bool:
        if final or item["attempt_count"] >= self._attempts:
            self._close(item, "failed", error)
            return True
        self._update(item, status="pending", last_error=error)
        return False

    def _close(self, item: sqlite3.Row, status: str, error: str | None) -> None:
        queue, document, span = item["queue_name"], item["document_id"], _span(item)
        left = self._wanted(queue, document, span)
        if queue != "extract" and not left:
            status = "done"  # its worker died, but only after the last page
        result = json.dumps({"unread_pages": [page + 1 for page in left]})
        self._update(item, status=status, finished_at=time.time(), result_json=result)
        if error is not None:
            self._update(item, last_error=error)
        if queue == "main" and (flagged := self._wanted("repair", document, span)):
            self.enqueue("repair", document, span, key=str(item["batch_id"]), pages=len(flagged))
        self._db.execute(
            "UPDATE documents SET state = 'settled' WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM"
            " work_items WHERE document_id = ?1 AND status IN ('pending', 'running'))",
            (document,),
        )


def _span(item: sqlite3.Row) -> range:
    return range(item["first_page"], item["last_page"] + 1)


def _describe(stem: str, span: range) -> str:
    return json.dumps({"stem": stem, "start_page": span.start + 1, "end_page": span.stop})
