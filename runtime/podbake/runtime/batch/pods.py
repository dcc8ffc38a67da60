"""A running pod as a worker: the driver splits the pages off, and the pod reads them."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field, replace
from functools import partial

from podbake.runtime.batch import messages
from podbake.runtime.batch.messages import Emit, Lost, Reading, Ready, Task, WorkerConfig
from podbake.runtime.batch.worker import ReadingHandler, handle_tasks
from podbake.runtime.client import PodClient, PodUnreachable
from podbake.runtime.errors import BadRequest, Busy, OcrError, TooLarge, Unavailable
from podbake.runtime.outcomes import ReadOptions
from podbake.runtime.pages import Rasteriser, Source
from podbake.runtime.reader import read_in_lanes


async def run_on_pod(
    url: str,
    token: str | None,
    config: WorkerConfig,
    slots: int | None,
    rasteriser: Rasteriser,
    tasks: asyncio.Queue[Task],
    emit: Emit,
) -> Lost:
    async with PodClient(url, token) as client:
        options = ReadOptions(**config.recipe.model_dump(), detect="off")
        pod = _Pod(client, options, slots, rasteriser)
        try:
            await handle_tasks(ReadingHandler(pod), config.beat_seconds, tasks, emit)
        except* PodUnreachable as group:
            error = group.exceptions[0]
            assert isinstance(error, PodUnreachable)
            lost = Lost(reason=error.message, hint=error.hint)  # it may yet come up
    return lost


@dataclass
class _Pod:
    client: PodClient
    options: ReadOptions
    slots: int | None
    rasteriser: Rasteriser
    _turns: asyncio.Semaphore = field(default_factory=asyncio.Semaphore)
    _engine: str | None = None
    _ready: Ready | None = None

    async def alive(self) -> bool:
        return await self.client.healthy()

    async def describe(self) -> Ready:
        if self._ready is None:
            slots = self.slots or await self._pod_slots()
            self._turns = asyncio.Semaphore(slots)
            facts = {"engine": self._engine, "pod": self.client.url.rpartition("@")[2]}
            self._ready = Ready(slots=slots, facts=facts)
        return self._ready

    async def _pod_slots(self) -> int:
        """What the pod's engine, or a gateway's fleet, reads at once, and two more on their way."""
        described = await self.client.engines()
        engine = described.get("engines", {}).get(self._engine, {})
        own = int(engine.get("instances") or 1) * int(engine.get("lanes") or 1)
        return int(described.get("fleet_slots") or own) + 2

    def readings(
        self, source: Source, pages: list[int], *, repair: bool
    ) -> AsyncGenerator[Reading, None]:
        options = replace(self.options, repair=repair)
        return read_in_lanes(partial(self._read, source, options), pages, len(pages))

    async def _read(self, source: Source, options: ReadOptions, index: int) -> Reading:
        async with self._turns:
            try:
                async with self.rasteriser.split_off(source, index) as page:
                    return await self._send(page, index, options)
            except OcrError as error:
                if isinstance(error, BadRequest | Unavailable) and not isinstance(error, TooLarge):
                    raise
                return messages.failed_reading(index, error.detail)

    async def _send(self, page: bytes, index: int, options: ReadOptions) -> Reading:
        while True:
            try:
                # Polled, since a proxy may cut a request that lasts as long as a hard page does.
                outcome, reply = await self.client.read_page(page, index, options, poll=True)
            except Busy as error:
                await asyncio.sleep(min(error.retry_after or 1, 30))
            else:
                self._engine = reply.engine
                return messages.to_reading(outcome, reply.engine)
