"""runtime_summary.json, written a line at a time so that its size costs no memory."""

import json
import sqlite3
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from podbake.core.files import atomic_file
from podbake.runtime.batch.crew import Worker, timestamp
from podbake.runtime.batch.metrics import FORMAT
from podbake.runtime.batch.status import Status, failures

_ITEM_COLUMNS = (
    "batch_id, queue_name, queue_key, pages, status, worker_id, attempt_count, started_at,"
    " finished_at, last_heartbeat, last_error"
)


def steady_state(
    workers: Sequence[Worker], first_claim: float | None, last_finish: float | None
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
    workers: Sequence[Worker],
    steady: dict[str, Any],
) -> None:
    head = {
        "format": FORMAT,
        "generated_at": timestamp(time.time()),
        "documents": status.documents,
        "pages": status.pages,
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
