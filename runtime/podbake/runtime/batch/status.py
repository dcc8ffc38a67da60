"""How far a run is, how fast it goes and what failed: for the terminal, and in its summary."""

import json
import sqlite3
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from podbake.core.errors import InputError
from podbake.core.files import atomic_file
from podbake.runtime.batch.catalog import printable_name
from podbake.runtime.batch.folder import OutputFolder
from podbake.runtime.batch.metrics import FORMAT, timestamp
from podbake.runtime.batch.queue import QueueName, WorkQueue, get_fact, open_database
from podbake.runtime.batch.supervisor import WorkerSlot

STATES = ("pending", "running", "done", "failed")
_LISTED = 20
_STAGES: dict[QueueName, str] = {"main": "reading", "repair": "repairing", "extract": "extracting"}
_SAMPLES = 300
_DISPLACEMENT = "'markdown/' || stem || '.md, because of ' || displaced_by"
_ITEM_COLUMNS = (
    "batch_id, queue_name, queue_key, pages, status, worker_id, attempt_count, started_at,"
    " finished_at, last_heartbeat, last_error"
)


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
class Remark:
    """One thing that is true of some documents."""

    documents: int = 0
    pages: int = 0
    first: dict[str, str] = field(default_factory=dict)  # the first few files, and what of each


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
    warned: Remark = field(default_factory=Remark)
    textless: Remark = field(default_factory=Remark)
    displaced: Remark = field(default_factory=Remark)  # to another stem, by a file in the way
    # Files that are "hidden", and "other" ones that are no documents: their count, and some names.
    skipped: dict[str, dict[str, Any]] = field(default_factory=dict)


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
        "SELECT count(*), count(*) FILTER (WHERE state = 'done'),"
        " count(*) FILTER (WHERE state = 'failed'), total(pages), total(blanked)"
        " FROM documents WHERE NOT missing"
    ).fetchone()
    read = db.execute(
        "SELECT count(*) FROM pages JOIN documents ON id = document_id"
        " WHERE pages.state != 'unread' AND NOT missing"
    ).fetchone()[0]
    blanked_in = db.execute(
        "SELECT path FROM documents WHERE blanked AND NOT missing LIMIT ?", (_LISTED,)
    )
    waiting = total - done - failed
    live = json.loads((running and get_fact(db, "live")) or "{}")
    return Status(
        running=running,
        documents={"total": total, "done": done, "failed": failed, "waiting": waiting},
        pages={"total": int(pages), "read": read, "blanked": int(blanked)},
        queue_counts=queue_counts(db),
        failures=list(failures(db, _LISTED)),
        blanked_in=[printable_name(row[0]) for row in blanked_in],
        pace=Pace(**live["pace"]) if live else None,
        workers=live.get("workers", []),
        warned=_remark(db, "warned", "warned", "warnings"),
        textless=_remark(db, "textless", "textless", "''"),
        displaced=_remark(db, "displaced_by IS NOT NULL", "pages", _DISPLACEMENT),
        skipped=json.loads(get_fact(db, "skipped") or "{}"),
    )


def _remark(db: sqlite3.Connection, where: str, pages: str, detail: str) -> Remark:
    if db.execute("PRAGMA user_version").fetchone()[0] < 2:  # only a run migrates a queue
        return Remark()
    chosen = f"FROM documents WHERE {where} AND NOT missing"
    documents, total = db.execute(f"SELECT count(*), total({pages}) {chosen}").fetchone()
    first = db.execute(f"SELECT path, {detail} {chosen} LIMIT ?", (_LISTED,))
    return Remark(documents, int(total), {printable_name(name): said for name, said in first})


def failures(db: sqlite3.Connection, most: int = -1) -> Iterator[Failure]:
    query = "SELECT path, failure FROM documents WHERE state = 'failed' AND NOT missing LIMIT ?"
    for name, why in db.execute(query, (most,)):
        yield Failure(printable_name(name), why)


def queue_counts(db: sqlite3.Connection) -> dict[str, Any]:
    by_queue: dict[str, dict[str, int]] = {}
    for row in db.execute("SELECT * FROM totals"):
        by_queue.setdefault(row["queue_name"], {})[row["status"]] = row["items"]
    for counts in by_queue.values():
        counts["total"] = sum(counts.values())
    overall = {key: sum(each[key] for each in by_queue.values()) for key in (*STATES, "total")}
    return {**overall, "by_queue": by_queue}


class PaceMeter:
    def __init__(self, queue: WorkQueue) -> None:
        self._queue = queue
        self._stage: QueueName = "main"
        self._samples: deque[tuple[float, int]] = deque(maxlen=_SAMPLES)

    def read(self, now: float, workers: Sequence[WorkerSlot], *, counting: bool) -> Pace:
        busy = (name for name in _STAGES if counting or not self._queue.drained(name))
        stage = next(busy, self._stage)
        total = self._queue.totals(stage, *STATES)[1]
        in_hand = sum(sum(worker.pages_in_hand.values()) for worker in workers)
        done = max(0, total - self._queue.totals(stage, "pending")[1] - in_hand)
        # The time spent loading models says nothing of the pace.
        if stage != self._stage or not any(worker.ready_at for worker in workers):
            self._samples.clear()
        self._stage = stage
        self._samples.append((now, done))
        since, before = self._samples[0]
        rate = (done - before) / (now - since) if done > before else None
        return Pace(_STAGES[stage], done, total, rate, counting)


def steady_state(
    workers: Sequence[WorkerSlot], first_claim: float | None, last_finish: float | None
) -> dict[str, Any]:
    """Of this run's reading, counting the workers that became ready."""
    all_ready = max((worker.ready_at for worker in workers if worker.ready_at), default=None)

    def window(start: float | None) -> float | None:
        return round(last_finish - start, 3) if start and last_finish else None

    return {
        "first_batch_started_at": timestamp(first_claim),
        "last_batch_finished_at": timestamp(last_finish),
        "all_workers_ready_at": timestamp(all_ready),
        "first_batch_to_last_batch_window_sec": window(first_claim),
        "all_workers_ready_to_last_batch_window_sec": window(all_ready),
    }


def write_summary(
    path: Path,
    db: sqlite3.Connection,
    status: Status,
    workers: Sequence[WorkerSlot],
    steady: dict[str, Any],
) -> None:
    head = {
        "format": FORMAT,
        "generated_at": timestamp(time.time()),
        "documents": status.documents,
        "pages": status.pages,
        "warned": asdict(status.warned),
        "textless": asdict(status.textless),
        "displaced": asdict(status.displaced),
        "skipped": status.skipped,
        "queue_counts": status.queue_counts,
        "steady_state": steady,
        "workers": [worker.record() for worker in workers],
    }
    lists = {"failures": map(asdict, failures(db)), "work_items": _items(db)}
    with atomic_file(path, durable=True) as stream:
        stream.write(json.dumps(head, indent=2).removesuffix("\n}").encode())
        for name, entries in lists.items():
            stream.write(f',\n  "{name}": ['.encode())
            for number, entry in enumerate(entries):
                stream.write(f"{',' if number else ''}\n    {json.dumps(entry)}".encode())
            stream.write(b"\n  ]")
        stream.write(b"\n}\n")


def _items(db: sqlite3.Connection) -> Iterator[dict[str, Any]]:
    for row in db.execute(f"SELECT {_ITEM_COLUMNS} FROM work_items ORDER BY batch_id"):
        times = ("started_at", "finished_at", "last_heartbeat")
        yield dict(row) | {name: timestamp(row[name]) for name in times}
