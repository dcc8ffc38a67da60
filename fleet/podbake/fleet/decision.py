"""One pass's decision, as a pure function of the fleet's state and the time."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from podbake.fleet.state import STARTING, Fleet, Phase, Pod

# A burst that the pods clear sooner than this is not worth a boot.
QUEUE_PATIENCE_SECONDS = 4.0
# Pods in these phases may be fit for traffic, so each is adopted by a probe; the likeliest first.
ADOPTABLE = (Phase.READY, Phase.DRAINING, Phase.UNHEALTHY)
_LEAVING = (Phase.DRAINING, Phase.STOPPING)


@dataclass(frozen=True)
class Target:
    pods: int
    reason: str


@dataclass(frozen=True)
class Plan:
    changes: tuple[Pod, ...] = ()  # records to write
    adopt: tuple[Pod, ...] = ()  # to try in this order, until one adds no healthy pod
    rent: int = 0


def target(fleet: Fleet, now: float) -> Target:
    declared, spec = fleet.declared, fleet.declared.spec
    if declared.closing:
        return Target(0, "down")
    wishes = [Target(spec.min_pods, "min-pods")]
    if now - fleet.last_page < spec.keep_warm_for:
        wishes.append(Target(spec.keep_warm, "keep-warm"))
    wishes += [Target(one.pods, f"lease {one.name}") for one in fleet.leases if one.expires > now]
    traffic = [beat.traffic for beat in fleet.live(now).values()]
    if any(one.queued and now - one.queued_since >= QUEUE_PATIENCE_SECONDS for one in traffic):
        pages = sum(one.queued + sum(one.in_flight.values()) for one in traffic)
        wishes.append(Target(math.ceil(pages / declared.pages_per_pod), "queued pages"))
    greatest = max(wishes, key=lambda wish: wish.pods)
    return replace(greatest, pods=min(greatest.pods, spec.ceiling))


def decide(fleet: Fleet, me: str, now: float, *, listed: bool) -> Plan:
    """What controller `me` does now. `listed` says whether its last listing succeeded."""
    live = fleet.live(now)
    orphans = [pod for pod in fleet.pods if pod.owner not in live]
    if fleet.declared.closing:
        left = [p for p in fleet.pods if p.phase is not Phase.STOPPING or p.owner not in live]
        return Plan(tuple(replace(p.entering(Phase.STOPPING, now), owner=me) for p in left))

    wanted = target(fleet, now).pods
    watched = Counter(pod.phase for pod in fleet.pods if pod.owner in live)
    deficit = wanted - watched[Phase.READY] - sum(watched[phase] for phase in STARTING)
    # A boot or a stop in progress only needs a new watcher.
    inherited = [replace(pod, owner=me) for pod in orphans if pod.phase not in ADOPTABLE]
    spare = [pod for pod in orphans if pod.phase in ADOPTABLE]
    spare += [pod for pod in fleet.pods if pod.owner == me and pod.phase is Phase.DRAINING]
    if deficit > 0 and spare:
        spare.sort(key=lambda pod: (ADOPTABLE.index(pod.phase), pod.created))
        return Plan(tuple(inherited), adopt=tuple(spare[:deficit]))
    if inherited:
        return Plan(tuple(inherited))

    changes = [*_to_drain(fleet, me, now, wanted), *_drained(fleet, me, now)]
    # An unhealthy pod may recover and a sibling may take its draining one back: either would
    # then have been rented twice.
    missing = deficit - watched[Phase.UNHEALTHY] - watched[Phase.DRAINING]
    spec, retry_at = fleet.declared.spec, fleet.backoff.retry_at
    boots = min(missing, spec.parallel_boots - sum(watched[phase] for phase in STARTING))
    if not listed or retry_at is None or now < retry_at:
        boots = 0
    room = spec.ceiling - len(fleet.pods)
    changes += _unusable(fleet, me, now, make_room=boots - room - watched[Phase.STOPPING])
    return Plan(tuple(changes), rent=max(min(boots, room), 0))


def _moved(pod: Pod, phase: Phase, me: str, now: float) -> Pod:
    return replace(pod.entering(phase, now, pod.fault), owner=me)


def _to_drain(fleet: Fleet, me: str, now: float, wanted: int) -> Iterator[Pod]:
    """Orphans that the floor has no use for, and pods above the target, the longest idle first."""
    spec, live = fleet.declared.spec, fleet.live(now)
    busy = {name for beat in live.values() for name in beat.traffic.in_flight}
    healthy = sorted(fleet.healthy(now), key=lambda pod: (pod.name in busy, pod.last_used))
    unwanted = [p for p in fleet.pods if p.owner not in live and p.phase is not Phase.DRAINING]
    unwanted += healthy[: max(len(healthy) - wanted, 0)]
    over_ceiling = sum(pod.phase not in _LEAVING for pod in fleet.pods) - spec.ceiling
    for rank, pod in enumerate(unwanted):
        idle = pod.name not in busy and now - pod.last_used >= spec.idle_timeout
        if (idle or rank < over_ceiling) and (pod.owner == me or pod.owner not in live):
            yield _moved(pod, Phase.DRAINING, me, now)


def _drained(fleet: Fleet, me: str, now: float) -> Iterator[Pod]:
    """A gateway learns of a drain with its next heartbeat, which also counts its pages there."""
    live = fleet.live(now)
    for pod in fleet.pods:
        if pod.phase is Phase.DRAINING and (pod.owner == me or pod.owner not in live):
            beats = live.values()
            if all(one.at > pod.since and pod.name not in one.traffic.in_flight for one in beats):
                yield _moved(pod, Phase.STOPPING, me, now)


def _unusable(fleet: Fleet, me: str, now: float, make_room: int) -> Iterator[Pod]:
    """A pod with other pins stays to be looked at, until it has idled out or is in the way."""
    mine = (pod for pod in fleet.pods if pod.phase is Phase.MISMATCHED and pod.owner == me)
    for rank, pod in enumerate(mine):
        if rank < make_room or now - pod.since >= fleet.declared.spec.idle_timeout:
            yield _moved(pod, Phase.STOPPING, me, now)
