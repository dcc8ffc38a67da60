"""How far a run is, and what failed, from its queue alone."""

import json
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from podbake.core.errors import InputError
from podbake.runtime.batch.database import get_fact, open_database
from podbake.runtime.batch.folder import OutputFolder
from podbake.runtime.batch.scan import printable

STATES = ("pending", "running", "done", "failed")
_LISTED = 20


@dataclass(frozen=True)
class Pace:
    """A moment of a run, for a progress bar."""

    stage: str  # reading, repairing or extracting
    done: int  # pages
    total: int
    per_second: float | None
    counting: bool  # files are still being found, so the total will grow

    @property
    def seconds_left(self) -> float | None:
        if self.counting or not self.per_second:
            return None
        return (self.total - self.done) / self.per_second


@dataclass(frozen=True)
class Failure:
    file: str
    why: str


@dataclass(frozen=True)
class Status:
    running: bool
    documents: dict[str, int]  # total, done, failed and waiting
    pages: dict[str, int]  # total, read and blanked
    queue_counts: dict[str, Any]
    failures: list[Failure]  # the first few
    blanked_in: list[str]  # likewise
    pace: Pace | None
    workers: list[dict[str, Any]]


def read_status(output: Path) -> Status:
    folder = OutputFolder(output)
    if not folder.queue.is_file():
        raise InputError(f"{output}: holds no batch run", "Name the OUTPUT of `podbake batch`.")
    running = folder.in_use()
    try:
        with open_database(folder.queue, read_only=True) as db:
            db.execute("BEGIN")  # every figure is of one moment
            return status_of(db, running=running)
    except sqlite3.Error as error:
        hint = "Run this as the user who runs the batch, on a disk with some room."
        raise InputError(f"{folder.queue}: cannot be read ({error})", hint) from error


def status_of(db: sqlite3.Connection, *, running: bool) -> Status:
    total, done, failed, pages, blanked = db.execute(
        "SELECT count(*), total(state = 'done'), total(state = 'failed'), total(pages),"
        " total(blanked) FROM documents WHERE NOT missing"
    ).fetchone()
    read = db.execute(
        "SELECT count(*) FROM pages JOIN documents ON id = document_id"
        " WHERE pages.state != 'unread' AND NOT missing"
    ).fetchone()[0]
    blanked_in = db.execute(
        "SELECT path FROM documents WHERE blanked AND NOT missing LIMIT ?", (_LISTED,)
    )
    live = json.loads((running and get_fact(db, "live")) or "{}")
    return Status(
        running=running,
        documents={
            "total": total,
            "done": int(done),
            "failed": int(failed),
            "waiting": int(total - done - failed),
        },
        pages={"total": int(pages), "read": read, "blanked": int(blanked)},
        queue_counts=queue_counts(db),
        failures=list(failures(db, _LISTED)),
        blanked_in=[printable(row[0]) for row in blanked_in],
        pace=Pace(**live["pace"]) if live else None,
        workers=live.get("workers", []),
    )


def failures(db: sqlite3.Connection, most: int = -1) -> Iterator[Failure]:
    query = "SELECT path, failure FROM documents WHERE state = 'failed' AND NOT missing LIMIT ?"
    for name, why in db.execute(query, (most,)):
        yield Failure(printable(name), why)


def queue_counts(db: sqlite3.Connection) -> dict[str, Any]:
    by_queue: dict[str, dict[str, int]] = {}
    for row in db.execute("SELECT * FROM totals"):
        by_queue.setdefault(row["queue_name"], {})[row["status"]] = row["items"]
    for counts in by_queue.values():
        counts["total"] = sum(counts.values())
    overall = {key: sum(each[key] for each in by_queue.values()) for key in (*STATES, "total")}
    return {**overall, "by_queue": by_queue}
