"""The SQLite file that holds a run's whole state. Only the driver writes to it."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from podbake.core.errors import InputError

FORMAT = 1

# `totals` is kept by triggers, so that no count costs a pass over the queue.
_SCHEMA = f"""
BEGIN;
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
PRAGMA user_version = {FORMAT};
COMMIT;
"""


@contextmanager
def open_database(path: Path, *, read_only: bool = False) -> Iterator[sqlite3.Connection]:
    """A connection on which `with db:` is one transaction."""
    address = f"{path.absolute().as_uri()}?mode={'ro' if read_only else 'rwc'}"
    # Even a reader makes the write-ahead log's files, which only the folder's writers can. Where
    # there is no such log, the file is whole and no run has it open.
    if read_only and not os.access(path.parent, os.W_OK) and not os.path.exists(f"{path}-wal"):
        address += "&immutable=1"
    with closing(sqlite3.connect(address, uri=True, timeout=30)) as db:
        db.row_factory = sqlite3.Row
        try:
            version = db.execute("PRAGMA user_version").fetchone()[0]
            tables = db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"{path}: the queue is damaged ({error})",
                "Delete it to read every document again, or name another output folder.",
            ) from error
        if version > FORMAT:
            raise InputError(
                f"{path}: written by a newer podbake (format {version}; this one reads {FORMAT})",
                "Upgrade podbake, or name another output folder.",
            )
        if version == 0 and (tables or read_only):
            raise InputError(f"{path}: not a queue of podbake's", "Name another output folder.")
        if not read_only:
            db.execute("PRAGMA journal_mode = WAL")
            # A power cut may undo the last commits, whose pages are then read again.
            db.execute("PRAGMA synchronous = NORMAL")
            if version == 0:
                db.executescript(_SCHEMA)
        yield db


def get_fact(db: sqlite3.Connection, name: str) -> str | None:
    row = db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
    return row[0] if row else None


def set_fact(db: sqlite3.Connection, name: str, value: str) -> None:
    with db:
        db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, value))
