"""Gives each page to the least busy pod, and to another when that one dies."""

import asyncio
import math
from collections import Counter, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

import httpx

from podbake.fleet.state import Fleet, Phase, Pod, Traffic
from podbake.runtime.client import PodUnreachable
from podbake.runtime.errors import BadRequest, Busy, OcrError, PageFailed, Unavailable

# A page that this many pods have died on may be what kills them.
ATTEMPTS = 3
# Long enough for the controller's next probe to tell whether the pod is dead.
_REST_SECONDS = 3.0

_T = TypeVar("_T")


@dataclass(eq=False)
class _Waiter:
    avoid: frozenset[str]
    since: float
    turn: asyncio.Future[Pod] = field(default_factory=asyncio.Future)


class Balancer:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.pods: dict[str, Pod] = {}  # those that get traffic, oldest first
        self.capacity = 1  # pages in flight at max-pods
        self._clock = clock
        self._slots = 1
        self._in_flight: Counter[str] = Counter()
        self._resting: dict[str, float] = {}
        self._waiters: deque[_Waiter] = deque()
        self._interrupts: dict[asyncio.Timeout, str] = {}
        self._used: set[str] = set()
        self._outstanding = 0
        self._queued_since: float | None = None
        self._last_had_pod = -math.inf

    def update(self, fleet: Fleet, now: float) -> None:
        declared = fleet.declared
        self.pods = {pod.name: pod for pod in fleet.healthy(now)}
        self._slots = declared.pages_per_pod
        self.capacity = declared.spec.ceiling * declared.pages_per_pod
        self._resting = {name: until for name, until in self._resting.items() if until > now}
        # A pod that hangs drops no connection: its pages are taken back when it is given up on.
        standing = {pod.name for pod in fleet.pods if pod.phase is not Phase.STOPPING}
        for interrupt, name in self._interrupts.items():
            if name not in standing and interrupt.when() is None:
                interrupt.reschedule(0)
        if self.pods:
            self._last_had_pod = now
        else:
            self._turn_away(fleet, now)
        self._hand_out()

    def traffic(self) -> Traffic:
        # Unless some page is waiting for a pod, more pods would not help.
        if not self._waiters:
            self._queued_since = None
            return Traffic(dict(self._in_flight))
        if self._queued_since is None:
            self._queued_since = self._waiters[0].since
        queued = max(self._outstanding - self._in_flight.total(), len(self._waiters))
        return Traffic(dict(self._in_flight), queued, self._queued_since)

    def take_used(self) -> set[str]:
        used, self._used = self._used, set()
        return used

    @contextmanager
    def expecting(self, pages: int) -> Iterator[Callable[[], None]]:
        """Count a document's pages as demand. Call what this yields as each is finished."""

        def finished() -> None:
            nonlocal pages
            pages -= 1
            self._outstanding -= 1

        self._outstanding += pages
        try:
            yield finished
        finally:
            self._outstanding -= pages

    async def any_pod(self) -> Pod:
        """A pod that gets traffic, once there is one."""
        if self.pods:
            return next(iter(self.pods.values()))
        async with self.hold() as pod:
            return pod

    async def run(self, call: Callable[[Pod], Awaitable[_T]]) -> _T:
        """The result of `call` on the first pod that can give one."""
        failed: list[str] = []
        losses = 0
        while True:
            try:
                async with self.hold(frozenset(failed)) as pod:
                    return await call(pod)
            except (_NoPod, BadRequest, PageFailed):
                raise
            except Busy:
                continue
            except PodUnreachable as error:
                # A pod that refused the connection never saw the page.
                losses += not isinstance(error.__cause__, httpx.ConnectError)
                if losses >= ATTEMPTS:
                    raise PageFailed(
                        f"{ATTEMPTS} pods were lost while reading it; the last: {error.message}"
                    ) from error
            except OcrError:
                # The pod may be shutting down; an engine that is missing is missing on all.
                failed.append(pod.name)
                if len(failed) >= ATTEMPTS or self.pods.keys() <= set(failed):
                    raise

    @asynccontextmanager
    async def hold(self, avoid: frozenset[str] = frozenset()) -> AsyncIterator[Pod]:
        """One of a pod's slots. Raises PodUnreachable if the pod is terminated meanwhile."""
        pod = await self._acquire(avoid)
        interrupt = asyncio.timeout(None)
        try:
            async with interrupt:
                self._interrupts[interrupt] = pod.name
                yield pod
        except TimeoutError:
            if not interrupt.expired():
                raise
            raise PodUnreachable(f"{pod.name} was terminated") from None
        except (PodUnreachable, Busy) as error:
            self._resting[pod.name] = self._clock() + (error.retry_after or _REST_SECONDS)
            raise
        finally:
            del self._interrupts[interrupt]
            self._release(pod)

    async def _acquire(self, avoid: frozenset[str]) -> Pod:
        waiter = _Waiter(avoid, self._clock())
        self._waiters.append(waiter)
        self._hand_out()
        try:
            return await waiter.turn
        except asyncio.CancelledError:
            if waiter in self._waiters:
                self._waiters.remove(waiter)
            elif not waiter.turn.cancelled() and not waiter.turn.exception():
                self._release(waiter.turn.result())
            raise

    def _release(self, pod: Pod) -> None:
        self._in_flight[pod.name] -= 1
        if not self._in_flight[pod.name]:
            del self._in_flight[pod.name]
        self._used.add(pod.name)
        self._hand_out()

    def _hand_out(self) -> None:
        while self._waiters:
            free = [
                name
                for name in self.pods
                if self._in_flight[name] < self._slots and name not in self._resting
            ]
            if not free:
                return
            waiter = self._waiters.popleft()
            if waiter.turn.done():
                continue
            # Ties go to the oldest pod, so that under a light load the newest fall idle.
            name = min(free, key=lambda name: (name in waiter.avoid, self._in_flight[name]))
            self._in_flight[name] += 1
            waiter.turn.set_result(self.pods[name])

    def _turn_away(self, fleet: Fleet, now: float) -> None:
        """With no pod ready, a page waits as long as a boot may take, if one is coming at all."""
        patience = fleet.declared.spec.boot_timeout
        if fleet.declared.closing or (fleet.backoff.retry_at is None and not fleet.pods):
            patience = 0
        why = "it is going down" if fleet.declared.closing else fleet.backoff.reason
        while self._waiters and now - max(self._waiters[0].since, self._last_had_pod) >= patience:
            waiter = self._waiters.popleft()
            if not waiter.turn.done():
                waiter.turn.set_exception(no_pod(why))


class _NoPod(Unavailable):
    pass


def no_pod(why: str = "") -> Unavailable:
    message = "The fleet has no pod ready" + (why and f": {why}")
    return _NoPod(message, "See `podbake fleet status`.", retry_after=10)
