"""One pod's life, from its create to its termination. Each pod has a task of its own."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from podbake.fleet.decision import ADOPTABLE
from podbake.fleet.providers.base import Launch, Provider, ProviderError, Refused, Rented, bounded
from podbake.fleet.state import STARTING, Backoff, Phase, Pod
from podbake.fleet.store import Store
from podbake.fleet.transitions import Health, after_probe, backed_off, found

PROBE_SECONDS = 2.0
_TERMINATE_AGAIN_SECONDS = 10.0

# Asks a pod whether it is ready and, when told to verify it, for its manifest too.
Probe = Callable[[Pod, bool], Awaitable[Health]]


@dataclass
class Keeper:
    """Every write checks the record again: a sibling may have taken the pod during an await."""

    me: str
    store: Store
    provider: Provider
    probe: Probe
    clock: Callable[[], float]
    changed: Callable[[], None]
    report: Callable[[str], None]
    listed: bool = False  # whether the last listing succeeded

    async def create(self, name: str) -> None:
        """Ask for a pod whose record is already written, so that a crash cannot lose it."""
        pod = self._mine(name)
        if pod is None or pod.phase is not Phase.CREATING:
            return
        declared = self.store.declared()
        launch = Launch(name, declared.image, self.store.manifest(), declared.pod_env())
        try:
            rented = await bounded(self.provider.create(launch))
        except Refused as refusal:
            self.report(f"{name}: not rented: {refusal.message}")
            with self.store.transaction():
                refused = replace(pod, fault=f"{refusal.message} {refusal.hint}".strip())
                self.store.forget(refused, self.clock())
                self._back_off(refused, refusal.wait)
        except ProviderError as error:
            self.report(f"{name}: {error.message}; looking for it by name")
            self._settle(name, error)
        else:
            self._settle(name, rented)
        self.changed()

    def _settle(self, name: str, reply: Rented | ProviderError) -> None:
        with self.store.transaction():
            pod, now = self.store.pod(name), self.clock()
            if pod is None or pod.id:
                return  # a listing came first
            pod = replace(pod, listed_by=now + self.provider.settle_seconds)
            if isinstance(reply, Rented):
                self.store.put([found(pod, reply, now)])
            else:
                self.store.put([replace(pod, fault=reply.message)])

    async def tend(self, name: str) -> float | None:
        """Look after a pod once. Gives the pause until the next time; None when there is none."""
        pod = self._mine(name)
        if pod is None:
            return None
        if pod.phase is Phase.STOPPING and pod.id:
            try:
                await bounded(self.provider.terminate(pod.id))
            except ProviderError as error:
                self.report(f"{name}: not terminated yet: {error.message}")
            return _TERMINATE_AGAIN_SECONDS
        if pod.phase in (Phase.STOPPING, Phase.DRAINING, Phase.CREATING):
            return PROBE_SECONDS  # a new one, until a listing finds it by name or proves it absent
        health = await self.probe(pod, pod.phase is not Phase.READY)
        if self._judged(pod, health) != pod:
            with self.store.transaction():
                current = self._mine(name)
                if current and current.phase is pod.phase:
                    self._record(current, self._judged(current, health))
        if pod.phase in STARTING:
            # Often enough that waiting for the probe adds a twentieth to a boot at most.
            return min(max((self.clock() - pod.created) / 20, 0.1), PROBE_SECONDS)
        return PROBE_SECONDS

    async def adopt(self, pod: Pod) -> bool:
        """Take a pod over, whatever its probe says. True if that raised the healthy count."""
        health = await self.probe(pod, True)
        with self.store.transaction():
            current, now = self.store.pod(pod.name), self.clock()
            if current is None or current.phase not in ADOPTABLE:
                return False
            if current.owner != self.me and self.store.is_live(current.owner, now):
                return False
            before = self.store.healthy_count(now)
            self._record(current, self._judged(replace(current, owner=self.me), health))
            return self.store.healthy_count(now) > before

    def _mine(self, name: str) -> Pod | None:
        pod = self.store.pod(name)
        return pod if pod and pod.owner == self.me else None

    def _judged(self, pod: Pod, health: Health) -> Pod:
        boot_timeout = self.store.declared().spec.boot_timeout if pod.phase in STARTING else 0.0
        return after_probe(pod, health, self.clock(), boot_timeout, listed=self.listed)

    def _record(self, before: Pod, after: Pod) -> None:
        self.store.put([after])
        if before.phase in STARTING and after.phase is Phase.READY:
            if self.store.backoff().retry_at is not None:
                self.store.set_backoff(Backoff())
        elif before.phase in STARTING and after.phase not in STARTING:
            self._back_off(after)
        self.changed()

    def _back_off(self, pod: Pod, wait: float | None = 0.0) -> None:
        self.store.set_backoff(backed_off(self.store.backoff(), pod, self.clock(), wait))
