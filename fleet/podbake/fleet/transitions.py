"""How a listing, a probe or a failure changes the records. All pure."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from podbake.fleet.providers.base import Rented
from podbake.fleet.state import STARTING, Backoff, Fleet, Mode, Phase, Pod

UNHEALTHY_GRACE_SECONDS = 60.0
FIRST_BACKOFF_SECONDS = 5.0
LONGEST_BACKOFF_SECONDS = 600.0


@dataclass(frozen=True)
class Health:
    """A probe's result. With neither field filled, the pod is fit for traffic."""

    fault: str = ""
    differences: tuple[str, ...] = ()
    mode: Mode | None = None  # None when its manifest was not read


@dataclass(frozen=True)
class Reconciled:
    changed: tuple[Pod, ...]
    gone: tuple[Pod, ...]
    backoff: Backoff


def backed_off(backoff: Backoff, pod: Pod, now: float, wait: float | None = 0.0) -> Backoff:
    """After a failed boot. `wait` is the least pause that the provider asks; None: for good."""
    # Pods that were rented together and fail together are one round, not one doubling each.
    rounds = backoff.rounds + (pod.created >= backoff.failed_at or not backoff.rounds)
    if backoff.retry_at is None:
        return backoff
    if wait is None:
        return Backoff(rounds, now, None, pod.fault)
    pause = min(FIRST_BACKOFF_SECONDS * 2 ** min(rounds - 1, 16), LONGEST_BACKOFF_SECONDS)
    return Backoff(rounds, now, max(backoff.retry_at, now + max(pause, wait)), pod.fault)


def found(pod: Pod, rented: Rented, now: float) -> Pod:
    """The record of a pod that the provider says exists."""
    if pod.phase is Phase.CREATING:
        pod = pod.entering(Phase.BOOTING, now)
    return replace(pod, id=rented.id, url=rented.url, hourly_cost=rented.hourly_cost)


def reconcile(fleet: Fleet, listing: Iterable[Rented], began: float, now: float) -> Reconciled:
    """Bring the records in line with a listing that succeeded, asked for at `began`."""
    listed = {one.name: one for one in listing if one.name.startswith(fleet.declared.prefix)}
    changed, gone, backoff = [], [], fleet.backoff
    for pod in fleet.pods:
        rented = listed.pop(pod.name, None)
        if rented is None:
            if began <= pod.listed_by:
                continue
            after = pod
            if pod.phase is not Phase.STOPPING:
                fault = "the provider no longer lists it" if pod.id else pod.fault
                after = replace(pod, fault=fault or "never created")
            gone.append(after)
        else:
            after = _seen(pod, rented, now)
            if after is not pod:
                changed.append(after)
        if pod.phase in STARTING and (rented is None or rented.ended):
            backoff = backed_off(backoff, after, now)
    # Ours by name, yet unrecorded: a create that took effect after it was given up on.
    for rented in listed.values():
        stray = Pod(rented.name, Phase.CREATING, owner="", created=now, since=now)
        changed.append(_seen(stray, rented, now))
    return Reconciled(tuple(changed), tuple(gone), backoff)


def _seen(pod: Pod, rented: Rented, now: float) -> Pod:
    recorded = (pod.id, pod.url, pod.hourly_cost, pod.listed_by)
    if recorded != (rented.id, rented.url, rented.hourly_cost, 0.0):
        pod = replace(found(pod, rented, now), listed_by=0.0)
    if rented.ended and pod.phase is not Phase.STOPPING:
        return pod.entering(Phase.STOPPING, now, rented.ended)
    return pod


def after_probe(pod: Pod, health: Health, now: float, boot_timeout: float, *, listed: bool) -> Pod:
    """Deadlines fall only on a failed probe, so none ends a pod that booted unwatched."""
    if health.differences:
        return pod.entering(Phase.MISMATCHED, now, "other pins: " + "; ".join(health.differences))
    if not health.fault:
        if pod.phase is Phase.READY and health.mode is None:
            return pod
        used = now if pod.phase in STARTING else pod.last_used
        return replace(pod.entering(Phase.READY, now), mode=health.mode or pod.mode, last_used=used)
    if pod.phase in STARTING:
        if now - pod.created < boot_timeout:
            return replace(pod, fault=health.fault)
        fault = f"not ready after {boot_timeout:g} s: {health.fault}"
        return pod.entering(Phase.STOPPING, now, fault)
    if pod.phase is Phase.MISMATCHED:
        return pod
    # With the provider out of reach too, it is likelier this host's network that is down.
    if pod.phase is Phase.UNHEALTHY and listed and now - pod.since >= UNHEALTHY_GRACE_SECONDS:
        return pod.entering(Phase.STOPPING, now, health.fault)
    return pod.entering(Phase.UNHEALTHY, now, health.fault)
