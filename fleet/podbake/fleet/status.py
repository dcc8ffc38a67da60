"""A fleet's state as `podbake fleet status` and GET /v1/fleet report it."""

from typing import Any

from podbake.fleet.decision import target
from podbake.fleet.state import Fleet, Pod
from podbake.fleet.store import Store


def report(store: Store, now: float) -> dict[str, Any]:
    """Holds no token and no environment. Costs are US dollars, estimated from hourly prices."""
    with store.transaction():
        fleet = store.fleet()
        spent, faults = store.fact("spent", 0.0), store.fact("faults", [])
        listing_fault = store.fact("listing_fault", "")
    spec, backoff, live = fleet.declared.spec, fleet.backoff, fleet.live(now)
    wanted = target(fleet, now)
    paused = None
    if backoff.retry_at is None or backoff.retry_at > now:
        retry_in = backoff.retry_at and round(backoff.retry_at - now, 1)
        paused = {"retry_in_s": retry_in, "reason": backoff.reason}
    return {
        "image": spec.image,
        "provider": spec.provider,
        "target": wanted.pods,
        "target_reason": wanted.reason,
        "min_pods": spec.min_pods,
        "max_pods": spec.ceiling,
        "pages_per_pod": fleet.declared.pages_per_pod,
        "ready": len(fleet.healthy(now)),
        "queued_pages": sum(beat.traffic.queued for beat in live.values()),
        "hourly_cost": round(sum(pod.hourly_cost for pod in fleet.pods), 4),
        "cost": round(spent + sum(pod.cost(now) for pod in fleet.pods), 4),
        "gateways": sorted(beat.address for beat in live.values() if beat.address),
        "pods": [_describe(pod, fleet, now) for pod in fleet.pods],
        "leases": [
            {"name": lease.name, "pods": lease.pods, "expires_in_s": round(lease.expires - now, 1)}
            for lease in fleet.leases
            if lease.expires > now
        ],
        "renting_paused": paused,
        "listing_fault": listing_fault or None,
        "lost_pods": [
            {"name": one["pod"], "ago_s": round(now - one["at"], 1), "fault": one["fault"]}
            for one in faults
        ],
    }


def _describe(pod: Pod, fleet: Fleet, now: float) -> dict[str, Any]:
    live = fleet.live(now)
    return {
        "name": pod.name,
        "id": pod.id or None,
        "url": pod.url or None,
        "state": pod.phase.value,
        "orphan": pod.owner not in live,
        "age_s": round(now - pod.created, 1),
        "load": sum(beat.traffic.in_flight.get(pod.name, 0) for beat in live.values()),
        "hourly_cost": pod.hourly_cost,
        "cost": round(pod.cost(now), 4),
        "fault": pod.fault or None,
    }
