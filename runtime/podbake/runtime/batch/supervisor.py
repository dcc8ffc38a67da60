"""Keeps workers alive and fed until the queues are drained."""

import asyncio
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from podbake.core.errors import InputError, PodbakeError
from podbake.runtime.batch import messages
from podbake.runtime.batch.crew import Worker
from podbake.runtime.batch.desk import Desk
from podbake.runtime.batch.messages import Event, Lost, end_task, live
from podbake.runtime.batch.queue import Lease, QueueName, WorkQueue

# Starting Python, or waiting for a place on a cluster, comes before the first heartbeat.
_FIRST_BEAT_SECONDS = 120


@dataclass(frozen=True)
class Patience:
    attempts: int = 2
    respawns: int = 3
    stale_seconds: float = 120


class Supervisor:
    def __init__(
        self,
        queue: WorkQueue,
        queues: Sequence[QueueName],
        workers: Sequence[Worker],
        patience: Patience,
        desk: Desk,
        records: Path,
    ) -> None:
        self._queue = queue
        self._queues = queues
        self._workers = workers
        self._patience = patience
        self._desk = desk
        self._records = records
        self._more_coming = True
        self._needed = asyncio.Event()
        self._drained = asyncio.Event()
        self.first_claim_at: float | None = None
        self.last_finish_at: float | None = None

    async def run(self) -> None:
        """Return once the queues are drained and every worker has ended."""
        async with asyncio.TaskGroup() as group:
            keepers = [group.create_task(self._keep(worker)) for worker in self._workers]
            await self._drained.wait()
            for keeper in keepers:
                keeper.cancel()

    def expect_work(self) -> None:
        """Workers load no model until there is something to read."""
        self._needed.set()

    def close_intake(self) -> None:
        self._more_coming = False
        self.dispatch()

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
        hungry = list(self._workers)
        while hungry:
            hungry = [w for w in hungry if w.has_room(queue) and self._feed(w, queue)]

    def _feed(self, worker: Worker, queue: QueueName) -> bool:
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
        worker.tasks.put_nowait(self._desk.task(lease))
        return True

    async def _keep(self, worker: Worker) -> None:
        await self._needed.wait()
        try:
            while True:
                last_error = worker.last_error
                lost = await self._attend(worker)
                # Twice the same refusal, before it ever worked: an option or a setting is wrong.
                hopeless = lost.lasting and not worker.ready_at and lost.reason == last_error
                if hopeless or worker.strikes > self._patience.respawns:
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
                self._desk.note(f"{worker.name} is given up: {lost.reason}")
        elif lost.lasting and not worked:
            raise InputError(lost.reason, lost.hint)
        else:
            hint = lost.hint or f"Look at the logs in {self._records}."
            raise PodbakeError(
                f"no worker is left: {lost.reason}",
                f"{hint} Then run the same command again to resume.",
            )

    async def _attend(self, worker: Worker) -> Lost:
        """One life of a worker, from its start until the last of its processes has ended."""
        events: asyncio.Queue[Event] = asyncio.Queue()
        worker.tasks, worker.state = asyncio.Queue(), "starting"
        life = asyncio.create_task(live(worker.life, worker.tasks, events.put_nowait))
        try:
            lost = await self._listen(worker, events)
            self._bury(worker, lost)
        finally:
            await end_task(life)
        return lost

    async def _listen(self, worker: Worker, events: asyncio.Queue[Event]) -> Lost:
        allowed = max(self._patience.stale_seconds, _FIRST_BEAT_SECONDS)
        tick = min(1, self._patience.stale_seconds / 4)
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
            silence, allowed = 0, self._patience.stale_seconds
            self._handle(worker, event)
        return Lost(reason=f"its worker gave no sign of life for {allowed:g} s")

    def _handle(self, worker: Worker, event: Event) -> None:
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
                if not self._desk.objection(lease) and self._queue.record(lease, reading):
                    worker.pages_read += 1
                    self._desk.page_read(lease)
            case messages.Finished(item=item) if item in worker.leases:
                self._finish(worker, worker.leases.pop(item), event)
        self.dispatch()

    def _finish(self, worker: Worker, lease: Lease, event: messages.Finished) -> None:
        del worker.pages_in_hand[lease.item]
        if event.structured is not None:
            self._queue.record_fields(lease, event.structured)
        if objection := self._desk.objection(lease):
            self._queue.fail(lease, objection, final=True)
        elif event.error:
            self._queue.fail(lease, event.error, final=event.final)
        else:
            self._queue.finish(lease)
        worker.strikes = 0
        self.last_finish_at = time.time()
        self._desk.item_ended()

    def _bury(self, worker: Worker, lost: Lost) -> None:
        leases = list(worker.leases.values())
        worker.leases.clear()
        worker.pages_in_hand.clear()
        worker.state, worker.last_error = "respawning", lost.reason
        worker.deaths += 1
        worker.log(self._records, lost.reason)
        if worker.ready_at or not lost.lasting:
            self._desk.note(f"{worker.name} was lost: {lost.reason}")
        spent = [self._queue.fail(lease, lost.reason, died=True) for lease in leases]
        if not any(lease.alone for lease in leases):
            worker.strikes += 1
        elif any(spent):
            # The item has proved to be the killer, which clears those who died of it before.
            for other in self._workers:
                other.strikes = 0
        self._desk.item_ended()
        self.dispatch()
