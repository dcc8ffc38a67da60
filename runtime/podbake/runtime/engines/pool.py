"""A pool of resident workers: started as pages queue up, and replaced when they die or hang."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from PIL.Image import Image

from podbake.runtime.channel import Json
from podbake.runtime.engines.base import WorkerSpec
from podbake.runtime.engines.worker import Worker, WorkerDied
from podbake.runtime.errors import OcrError, PageFailed, Unavailable
from podbake.runtime.gpu.governor import Governor
from podbake.runtime.tasks import BackgroundTasks

log = logging.getLogger(__name__)
T = TypeVar("T")

# After a further worker fails to load (for want of memory, say), the others carry on alone.
_GROWTH_PAUSE_S = 60


class WorkerPool:
    def __init__(self, spec: WorkerSpec, governor: Governor) -> None:
        self.spec = spec
        self._governor = governor
        self._tenant = governor.register(spec.name, spec.vram * spec.instances, self.evict)
        self._pages: dict[Worker, int] = {}  # in flight in each worker
        self._retiring: set[Worker] = set()
        self._starting: set[asyncio.Task[None]] = set()
        self._waiters: deque[asyncio.Future[Worker]] = deque()
        self._tasks = BackgroundTasks(on_failure=lambda _: None)  # each has someone to tell
        self._callers: set[asyncio.Future[None]] = set()
        self._holds = 0
        self._info: Json | None = None  # set once a worker has loaded
        self._failure: OcrError | None = None
        self._grow_after = 0.0
        self._restarts = 0
        self._closed = False

    async def run(self, bitmap: Image, options: Mapping[str, Any]) -> Json:
        """A worker's result for one page. A page whose worker dies gets one more try."""
        return await self._call(self._read(bitmap, options))

    async def load(self) -> None:
        """Return once a worker has made a prediction. Raises Unavailable."""
        if not any(worker.alive for worker in self._pages):
            await self._call(self._touch())

    async def evict(self) -> None:
        """End every worker now. The next page starts another."""
        starting, workers = list(self._starting), list(self._pages)
        self._retiring.update(workers)
        for task in starting:
            task.cancel()
        await asyncio.gather(*starting, *(w.stop() for w in workers), return_exceptions=True)

    async def close(self) -> None:
        """Finish the pages that someone still waits for, then end every worker."""
        self._closed = True
        try:
            if self._callers:
                await asyncio.wait(self._callers)
        finally:
            await self.evict()
            self._governor.unregister(self._tenant)
        if self._tasks:
            await asyncio.wait(self._tasks)

    def describe(self) -> Json:
        pids = [worker.pid for worker in self._pages if worker.alive]
        resting = "failed" if self._failure else "idle"
        return {
            "state": "ready" if pids else "loading" if self._starting else resting,
            "instances": self.spec.instances,
            "running": len(pids),
            "pids": pids,
            "pages": sum(self._pages.values()) + len(self._waiters),
            "restarts": self._restarts,
            "vram": self.spec.vram * len(pids),
            "error": self._failure.detail if self._failure else None,
            **(self._info or {}),
        }

    async def _call(self, work: Coroutine[Any, Any, T]) -> T:
        """A cancelled caller leaves at once, while `work` keeps its lane until that is free."""
        if self._closed:
            work.close()
            raise Unavailable(f"{self.spec.name} is shutting down", "Try again.", retry_after=1)
        task = self._tasks.start(work)
        self._callers.add(left := asyncio.get_running_loop().create_future())
        try:
            return await asyncio.shield(task)
        finally:
            task.cancel()
            self._callers.remove(left)
            left.set_result(None)

    async def _touch(self) -> None:
        async with self._hold(), self._lane():
            pass

    async def _read(self, bitmap: Image, options: Mapping[str, Any]) -> Json:
        async with self._hold():
            try:
                return await self._attempt(bitmap, options)
            except WorkerDied as error:
                log.warning("%s", error.message)
            try:
                return await self._attempt(bitmap, options)
            except WorkerDied as error:
                raise PageFailed(
                    f"Two workers died on this page. {error.message}",
                    "If memory ran out, lower the dpi or the engine's instances.",
                ) from None

    async def _attempt(self, bitmap: Image, options: Mapping[str, Any]) -> Json:
        async with self._lane() as worker:
            identifier = worker.submit(bitmap, options)
            reply = self._tasks.start(self._reply(worker, identifier))
            try:
                return await asyncio.shield(reply)
            except asyncio.CancelledError:
                worker.cancel(identifier)
                await asyncio.wait([reply])
                raise

    async def _reply(self, worker: Worker, identifier: int) -> Json:
        try:
            async with asyncio.timeout(self.spec.page_timeout):
                return await worker.result(identifier)
        except TimeoutError:
            self._retiring.add(worker)
            self._restarts += 1
            raise PageFailed(
                f"{self.spec.name} did not finish the page within {self.spec.page_timeout:g} s",
                "Lower the dpi, or raise the engine's page_timeout_s.",
            ) from None

    @asynccontextmanager
    async def _hold(self) -> AsyncIterator[None]:
        async with self._governor.hold(self._tenant):
            self._holds += 1
            try:
                yield
            finally:
                self._holds -= 1
                self._dispatch()

    @asynccontextmanager
    async def _lane(self) -> AsyncIterator[Worker]:
        self._waiters.append(turn := asyncio.get_running_loop().create_future())
        self._dispatch()
        try:
            yield await turn
        finally:
            if turn in self._waiters:
                self._waiters.remove(turn)
            elif not turn.cancelled() and not turn.exception():
                self._leave(turn.result())

    def _leave(self, worker: Worker) -> None:
        if worker in self._pages:
            self._pages[worker] -= 1
            if worker in self._retiring and not self._pages[worker]:
                self._tasks.start(worker.stop())
        self._dispatch()

    def _dispatch(self) -> None:
        """Hand free lanes to the pages that have waited longest; start workers for the rest."""
        working = [w for w in self._pages if w.alive and w not in self._retiring]
        while self._waiters and working:
            worker = min(working, key=self._pages.__getitem__)
            if self._pages[worker] >= self.spec.lanes:
                break
            if not (turn := self._waiters.popleft()).done():
                self._pages[worker] += 1
                turn.set_result(worker)
        for _ in range(self._shortfall(len(working))):
            self._starting.add(task := self._tasks.start(self._start_worker()))
            task.add_done_callback(self._start_ended)
        if not (self._pages or self._starting or self._holds):
            self._tenant.resident = False

    def _shortfall(self, working: int) -> int:
        # The first worker loads alone, as it may download weights that the others then share.
        hesitant = self._info is None or time.monotonic() < self._grow_after
        # On the GPU, a worker on its way out still holds its memory.
        present = len(self._pages) if self.spec.vram else working
        room = (1 if hesitant else self.spec.instances) - present
        wanted = math.ceil(sum(not turn.done() for turn in self._waiters) / self.spec.lanes)
        return min(room, wanted) - len(self._starting)

    async def _start_worker(self) -> None:
        worker = await Worker.start(self.spec)
        self._pages[worker] = 0
        self._info, self._failure = worker.info, None
        worker.gone.add_done_callback(lambda _: self._worker_ended(worker))

    def _start_ended(self, task: "asyncio.Task[None]") -> None:
        self._starting.remove(task)
        if not task.cancelled() and (error := task.exception()):
            failure = error if isinstance(error, OcrError) else Unavailable(repr(error))
            self._grow_after = time.monotonic() + _GROWTH_PAUSE_S
            if self._starting or any(w.alive and w not in self._retiring for w in self._pages):
                log.warning("Going on with fewer workers: %s", failure.detail)
            else:
                self._failure = failure
                while self._waiters:
                    if not (turn := self._waiters.popleft()).done():
                        turn.set_exception(failure)
        self._dispatch()

    def _worker_ended(self, worker: Worker) -> None:
        self._restarts += worker not in self._retiring
        self._retiring.discard(worker)
        del self._pages[worker]
        self._dispatch()
