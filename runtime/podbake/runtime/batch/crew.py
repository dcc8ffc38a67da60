"""A place for a worker, its successive occupants, and their record on disk."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from podbake.runtime.batch.messages import Life, Task
from podbake.runtime.batch.metrics import FORMAT
from podbake.runtime.batch.publish import write_json
from podbake.runtime.batch.queue import Lease, QueueName

REPAIR_PACK_PAGES = 48
REPAIR_PACK_ITEMS = 32


def timestamp(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass
class Worker:
    name: str
    life: Life
    state: str = "starting"  # then ready, respawning, retired or stopped
    slots: int = 1
    facts: dict[str, Any] = field(default_factory=dict)
    tasks: asyncio.Queue[Task] = field(default_factory=asyncio.Queue)
    leases: dict[int, Lease] = field(default_factory=dict)
    pages_in_hand: dict[int, int] = field(default_factory=dict)
    pages_read: int = 0
    deaths: int = 0
    strikes: int = 0  # deaths in a row that no item is to blame for
    ready_at: float | None = None
    heard_at: float | None = None
    last_error: str | None = None

    def has_room(self, queue: QueueName) -> bool:
        """Twice its slots, so that the engine never waits for the next item to be rendered."""
        if self.state != "ready" or any(lease.alone for lease in self.leases.values()):
            return False
        pages, items = sum(self.pages_in_hand.values()), len(self.leases)
        if queue == "extract":
            return items < self.slots
        if queue == "repair" and (pages >= REPAIR_PACK_PAGES or items >= REPAIR_PACK_ITEMS):
            return False
        return pages < 2 * self.slots

    def record(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "worker_id": self.name,
            "status": self.state,
            "engine_ready_at": timestamp(self.ready_at),
            "last_heartbeat": timestamp(self.heard_at),
            "current_batch_ids": sorted(self.leases),
            "slots": self.slots,
            "pages_read": self.pages_read,
            "deaths": self.deaths,
            "last_error": self.last_error,
            **self.facts,
        }

    def save(self, folder: Path) -> None:
        write_json(folder / f"{self.name}.runtime.json", self.record(), durable=False)

    def log(self, folder: Path, line: str) -> None:
        with suppress(OSError), (folder / f"{self.name}.log").open("a", encoding="utf-8") as log:
            log.write(f"{timestamp(time.time())} {line}\n")
