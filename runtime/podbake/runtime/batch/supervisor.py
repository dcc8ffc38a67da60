"""Keeps workers alive and fed until the queues are drained."""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from podbake.core.errors import InputError, PodbakeError
from podbake.runtime.batch import messages
from podbake.runtime.batch.messages import Event, Lost, Task, Transport, end_task, run_transport
from podbake.runtime.batch.metrics import FORMAT, timestamp
from podbake.runtime.batch.outputs import Publisher, write_json
from podbake.runtime.batch.queue import Lease, QueueName, WorkQueue

REPAIR_PACK_PAGES = 48
REPAIR_PACK_ITEMS = 32
# Starting Python, or waiting for a place on a cluster, comes before the first heartbeat.
_FIRST_BEAT_SECONDS = 120


@dataclass
class WorkerSlot:
    """A place for one worker, and for those that replace it."""

    name: str
    life: Transport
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


@dataclass(frozen=True)
class RetryLimits:
    attempts: int = 2
    respawns: int = 3
    stale_seconds: float = 120


class Supervisor:
    def __init__(
        self,
        queue: WorkQueue,
        queues: Sequence[QueueName],
        workers: Sequence[WorkerSlot],
        patience: RetryLimits,
        desk: Publisher,
        records: Path,
    ) -> None:
        self._queue = queue
        self._queues = queues
        self._workers = workers
        self._limits = patience
        self._publisher = desk
        self._records = records
        self._more_coming = True
        self._needed = asyncio.Event()
        self._drained = asyncio.Event()
        self.first_claim_at: float | None = None
        self.last_finish_at: float | None = None

    async def run(self) -> None:
        """Return once the queues are drained and every worker has ended."""
        async with asyncio.TaskGroup() as group:
            slots = [group.create_task(self._keep_alive(worker)) for worker in self._workers]
            await self._drained.wait()
            for slot in slots:
                slot.cancel()

    def expect_work(self) -> None:
        """Workers load no model until there is something to read."""
        self._needed.set()

    def end_input(self) -> None:
        self._more_coming = False
        self.dispatch()

    close_intake = end_input

    def dispatch(self) -> None:
        """Hand out items in turns, while any worker has room."""
        queue = next((name for name in self._queues if not self._queue.drained(name)), None)
        if queue is None:
            if not self._more_coming:
                self._drained.set()
            return
        self._needed.set()
        if queue == "repair" and self._more_coming:
            return
        ready = list(self._workers)
        while ready:
            ready = [w for w in ready if w.has_room(queue) and self._feed(w, queue)]

    def _feed(self, worker: WorkerSlot, queue: QueueName) -> bool:
        most_pages = math.inf
        if not self._more_coming:
            # Ranges shrink as the queue runs out, so that the workers finish together.
            share = self._queue.totals(queue, "pending")[1] / (2 * len(self._workers))
            most_pages = max(worker.slots, math.ceil(share))
        busy = bool(worker.leases)
        lease = self._queue.claim(queue, worker.name, busy=busy, most_pages=most_pages)
        if lease is None:
            return False
        self.first_claim_at = self.first_claim_at or time.time()
        worker.leases[lease.item] = lease
        worker.pages_in_hand[lease.item] = len(lease.pages)
        worker.tasks.put_nowait(self._publisher.catalog.task(lease))
        return True

    async def _keep_alive(self, worker: WorkerSlot) -> None:
        await self._needed.wait()
        try:
            while True:
                last_error = worker.last_error
                lost = await self._run_worker(worker)
                # Twice the same refusal, before it ever worked: an option or a setting is wrong.
                hopeless = lost.lasting and not worker.ready_at and lost.reason == last_error
                if hopeless or worker.strikes > self._limits.respawns:
                    break
                await asyncio.sleep(0 if worker.strikes < 2 else min(2 ** (worker.strikes - 1), 60))
        except asyncio.CancelledError:
            worker.state = "stopped"
            worker.leases.clear()
            worker.pages_in_hand.clear()
            raise
        worker.state = "retired"
        worked = any(other.ready_at for other in self._workers)
        if any(other.state != "retired" for other in self._workers):
            if worked or not lost.lasting:
                self._publisher.note(f"{worker.name} is given up: {lost.reason}")
        elif lost.lasting and not worked:
            raise InputError(lost.reason, lost.hint)
        else:
            hint = lost.hint or f"Look at the logs in {self._records}."
            raise PodbakeError(
                f"no worker is left: {lost.reason}",
                f"{hint} Then run the same command again to resume.",
            )

    async def _run_worker(self, worker: WorkerSlot) -> Lost:
        """One worker, from its start until the last of its processes has ended."""
        events: asyncio.Queue[Event] = asyncio.Queue()
        worker.tasks, worker.state = asyncio.Queue(), "starting"
        running = asyncio.create_task(run_transport(worker.life, worker.tasks, events.put_nowait))
        try:
            lost = await self._listen(worker, events)
            self._on_worker_lost(worker, lost)
        finally:
            await end_task(running)
        return lost

    async def _listen(self, worker: WorkerSlot, events: asyncio.Queue[Event]) -> Lost:
        allowed = max(self._limits.stale_seconds, _FIRST_BEAT_SECONDS)
        tick = min(1, self._limits.stale_seconds / 4)
        # Counted in ticks, not by the clock: a driver that was suspended must not blame workers.
        silence = 0.0
        while silence < allowed:
            try:
                async with asyncio.timeout(tick):
                    event = await events.get()
            except TimeoutError:
                silence += tick
                continue
            if isinstance(event, Lost):
                return event
            if isinstance(event, messages.Logged):
                worker.log(self._records, event.line)
                continue
            silence, allowed = 0, self._limits.stale_seconds
            self._handle(worker, event)
        return Lost(reason=f"its worker gave no sign of life for {allowed:g} s")

    def _handle(self, worker: WorkerSlot, event: Event) -> None:
        worker.heard_at = time.time()
        match event:
            case messages.Beat():
                self._queue.beat(worker.name)
            case messages.Ready(slots=slots, facts=facts):
                worker.state, worker.slots, worker.facts = "ready", slots, facts
                worker.ready_at = worker.ready_at or time.time()
                worker.save(self._records)
            case messages.PageRead(item=item, reading=reading) if item in worker.leases:
                lease = worker.leases[item]
                worker.pages_in_hand[item] -= 1
                changed = self._publisher.catalog.file_changed(lease)
                if not changed and self._queue.record(lease, reading):
                    worker.pages_read += 1
                    self._publisher.page_read(lease)
            case messages.Finished(item=item) if item in worker.leases:
                self._finish(worker, worker.leases.pop(item), event)
        self.dispatch()

    def _finish(self, worker: WorkerSlot, lease: Lease, event: messages.Finished) -> None:
        del worker.pages_in_hand[lease.item]
        if event.structured is not None:
            self._queue.record_fields(lease, event.structured)
        if change := self._publisher.catalog.file_changed(lease):
            self._queue.fail(lease, change, final=True)
        elif event.error:
            self._queue.fail(lease, event.error, final=event.final)
        else:
            self._queue.finish(lease)
        worker.strikes = 0
        self.last_finish_at = time.time()
        self._publisher.item_ended()

    def _on_worker_lost(self, worker: WorkerSlot, lost: Lost) -> None:
        leases = list(worker.leases.values())
        worker.leases.clear()
        worker.pages_in_hand.clear()
        worker.state, worker.last_error = "respawning", lost.reason
        worker.deaths += 1
        worker.log(self._records, lost.reason)
        if worker.ready_at or not lost.lasting:
            self._publisher.note(f"{worker.name} was lost: {lost.reason}")
        spent = [self._queue.fail(lease, lost.reason, died=True) for lease in leases]
        if not any(lease.alone for lease in leases):
            worker.strikes += 1
        elif any(spent):
            # The item has proved to be the killer, which clears those who died of it before.
            for other in self._workers:
                other.strikes = 0
        self._publisher.item_ended()
        self.dispatch()
