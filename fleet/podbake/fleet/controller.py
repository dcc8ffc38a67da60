"""The controller: a heartbeat, a listing and a pass, each in a loop that waits for no other."""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from podbake.core.errors import PodbakeError
from podbake.core.progress import SILENT, Progress
from podbake.fleet.balancer import Balancer
from podbake.fleet.decision import Plan, decide, target
from podbake.fleet.keeper import PROBE_SECONDS, Keeper, Probe
from podbake.fleet.providers.base import CALL_SECONDS, Provider, ProviderError, bounded
from podbake.fleet.state import HEARTBEAT_SECONDS, STALE_SECONDS, Fleet, Heartbeat, Phase, Pod
from podbake.fleet.store import Store
from podbake.fleet.transitions import reconcile
from podbake.runtime.tasks import BackgroundTasks

PASS_SECONDS = 1.0
_REPEAT_A_FAULT_SECONDS = 60.0


class Controller:
    """Keeps a declared fleet at its target. Its pods outlive it, for the next one to adopt."""

    def __init__(
        self,
        store: Store,
        provider: Provider,
        probe: Probe,
        progress: Progress = SILENT,
        *,
        address: str = "",
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.id = secrets.token_hex(4)
        self.balancer = Balancer(clock)
        self._store, self._provider, self._progress = store, provider, progress
        self._address, self._clock = address, clock
        self._wake = asyncio.Event()
        self._keeper = Keeper(self.id, store, provider, probe, clock, self._wake.set, self._warn)
        self._tasks = BackgroundTasks(self._stop_for)
        self._crash: BaseException | None = None
        # For each pod that has a task, what ends that task's pause.
        self._tended: dict[str, asyncio.Event] = {}
        self._phases: dict[str, Phase] = {}
        self._warned: dict[str, float] = {}
        self._was_warm = False

    async def run(self) -> None:
        """Returns once the fleet is down and nothing is rented."""
        self._tasks.start(self._keep_beating())
        self._tasks.start(self._keep_listing())
        try:
            while True:
                self._wake.clear()
                with self._surviving():
                    await self.run_pass()
                    if self._is_down():
                        return
                await _wait(self._wake, PASS_SECONDS)
                if self._crash:
                    raise self._crash
        finally:
            await self.close()

    async def close(self) -> None:
        await self._tasks.cancel()
        with self._surviving():
            self._store.leave(self.id)

    async def list_pods(self) -> None:
        began, was_listed = self._clock(), self._keeper.listed
        try:
            listing = await bounded(self._provider.pods(self._store.declared().prefix))
        except ProviderError as error:
            self._keeper.listed = False
            self._warn(f"cannot list the pods, so renting none: {error.message}")
            self._store.set_fact("listing_fault", f"{error.message} {error.hint}".strip())
            return
        with self._store.transaction():
            now = self._clock()
            self._keeper.listed = True
            if not was_listed:
                self._store.set_fact("listing_fault", "")
                self._wake.set()
            # A sibling's newer listing is in already; this one would bring dead pods back.
            if began < self._store.fact("listed_at", 0.0) <= now:
                return
            self._store.set_fact("listed_at", began)
            result = reconcile(self._store.fleet(), listing, began, now)
            self._store.put(result.changed)
            self._store.set_backoff(result.backoff)
            for pod in result.gone:
                self._store.forget(pod, now)
        if result.changed or result.gone:
            self._wake.set()

    async def run_pass(self) -> Plan:
        # Deciding and recording are one transaction, so no two controllers fill one deficit.
        with self._store.transaction():
            fleet, now = self._beat()
            plan = decide(fleet, self.id, now, listed=self._keeper.listed)
            asked = [self._new_pod(fleet, now) for _ in range(plan.rent)]
            self._store.put([*plan.changes, *asked])
        if plan.changes or asked:
            fleet = self._store.fleet()
        self.balancer.update(fleet, now)
        self._narrate(fleet, now)
        new = {pod.name for pod in asked}
        for pod in fleet.pods:
            if pod.owner == self.id and pod.name not in self._tended:
                self._tended[pod.name] = asyncio.Event()
                self._tasks.start(self._keep(pod.name, create=pod.name in new))
        adopted = 0
        for pod in plan.adopt:
            if not await self._keeper.adopt(pod):
                break
            adopted += 1
        if adopted:
            self._progress.note(f"Adopted {adopted} of {len(plan.adopt)} pods; rented none")
        return plan

    def _new_pod(self, fleet: Fleet, now: float) -> Pod:
        name = fleet.declared.prefix + secrets.token_hex(4)
        # Should this controller die, its create may take effect for this much longer.
        listed_by = now + STALE_SECONDS + CALL_SECONDS + self._provider.settle_seconds
        return Pod(name, Phase.CREATING, self.id, created=now, since=now, listed_by=listed_by)

    def _beat(self) -> tuple[Fleet, float]:
        now = self._clock()
        beat = Heartbeat(self.id, now, self.balancer.traffic(), self._address)
        self._store.beat(beat, self.balancer.take_used())
        return self._store.fleet(), now

    def _is_down(self) -> bool:
        return (
            self._keeper.listed and self._store.declared().closing and not self._store.fleet().pods
        )

    async def _keep_beating(self) -> None:
        while True:
            with self._surviving():
                with self._store.transaction():
                    fleet, now = self._beat()
                self.balancer.update(fleet, now)
            await asyncio.sleep(HEARTBEAT_SECONDS)

    async def _keep_listing(self) -> None:
        while True:
            with self._surviving():
                await self.list_pods()
            await asyncio.sleep(self._provider.poll_seconds)

    async def _keep(self, name: str, *, create: bool) -> None:
        try:
            if create:
                with self._surviving():
                    await self._keeper.create(name)
            while True:
                pause: float | None = PROBE_SECONDS
                self._tended[name].clear()
                with self._surviving():
                    pause = await self._keeper.tend(name)
                if pause is None:
                    return
                await _wait(self._tended[name], pause)
        finally:
            del self._tended[name]

    def _stop_for(self, crash: BaseException) -> None:
        """With a loop dead, it is better to stop, so that a sibling or a restart takes over."""
        self._crash = crash
        self._wake.set()

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        """A full disk or a locked state file passes; the pods go on costing meanwhile."""
        try:
            yield
        except PodbakeError as error:
            self._warn(error.message)

    def _warn(self, message: str) -> None:
        now = self._clock()
        self._warned = {
            said: at for said, at in self._warned.items() if now - at < _REPEAT_A_FAULT_SECONDS
        }
        if message not in self._warned:
            self._warned[message] = now
            self._progress.note(f"warning: {message}")

    def _narrate(self, fleet: Fleet, now: float) -> None:
        before, self._phases = self._phases, {pod.name: pod.phase for pod in fleet.pods}
        for pod in fleet.pods:
            if before.pop(pod.name, None) is not pod.phase:
                why = f" ({pod.fault})" if pod.fault and pod.phase is not Phase.BOOTING else ""
                self._progress.note(f"{pod.name}: {pod.phase}{why}")
                if pod.phase is Phase.STOPPING and pod.name in self._tended:
                    self._tended[pod.name].set()
        for name in before:
            self._progress.note(f"{name}: gone")
        wanted, healthy = target(fleet, now).pods, len(fleet.healthy(now))
        is_warm = 0 < wanted <= healthy
        if is_warm and not self._was_warm:
            self._progress.note(f"Warm: {healthy} of {wanted} pods ready")
        self._was_warm = is_warm


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
