"""What is known of a fleet at one moment. Times are seconds since the epoch."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from podbake.fleet.spec import FleetSpec

HEARTBEAT_SECONDS = 2.0
STALE_SECONDS = 10.0


class Phase(StrEnum):
    CREATING = "creating"  # asked for; whether it exists is not known yet
    BOOTING = "booting"
    READY = "ready"
    UNHEALTHY = "unhealthy"
    MISMATCHED = "mismatched"  # its pins are not those of the fleet's image
    DRAINING = "draining"
    STOPPING = "stopping"  # counted against max-pods until the provider no longer lists it


STARTING = (Phase.CREATING, Phase.BOOTING)


class Mode(StrEnum):
    PAGES = "pages"  # the pod rasterises and reads
    MODEL = "model"  # the pod only serves the model


@dataclass(frozen=True, slots=True)
class Pod:
    name: str
    phase: Phase
    owner: str  # the controller that watches it
    created: float
    since: float  # when it entered this phase
    listed_by: float = 0.0  # a listing begun after this, and lacking the pod, proves it gone
    last_used: float = 0.0
    id: str = ""  # the provider's
    url: str = ""
    hourly_cost: float = 0.0
    mode: Mode = Mode.PAGES
    fault: str = ""

    def entering(self, phase: Phase, now: float, fault: str = "") -> "Pod":
        since = self.since if phase is self.phase else now
        return replace(self, phase=phase, since=since, fault=fault)

    def cost(self, now: float) -> float:
        return self.hourly_cost * max(now - self.created, 0) / 3600


@dataclass(frozen=True)
class Traffic:
    """One gateway's pages."""

    in_flight: Mapping[str, int] = field(default_factory=dict)  # by pod
    queued: int = 0
    queued_since: float = 0.0  # when its queue was last empty


@dataclass(frozen=True)
class Heartbeat:
    controller: str
    at: float
    traffic: Traffic = Traffic()
    address: str = ""  # of its gateway

    def is_fresh(self, now: float) -> bool:
        # A beat far in the future is from before the clock was set back.
        return abs(now - self.at) <= STALE_SECONDS


@dataclass(frozen=True)
class Lease:
    name: str
    pods: int
    expires: float


@dataclass(frozen=True)
class Backoff:
    rounds: int = 0  # of failed boots, in a row
    failed_at: float = 0.0
    retry_at: float | None = 0.0  # None: not until the fleet is declared again
    reason: str = ""


@dataclass(frozen=True)
class Declaration:
    spec: FleetSpec
    prefix: str  # of its pods' names; the random part in it tells them from anyone else's
    token: str = field(repr=False)  # the pods' bearer token
    image: str  # `spec.image` by digest, so that a moved tag changes nothing
    pages_per_pod: int
    closing: bool = False

    def pod_env(self) -> dict[str, str]:
        # A pod that would load its model only at the first page is not warm.
        preload = {"PODBAKE_VLLM_PRELOAD": "true"} if "PODBAKE_VLLM_MODEL" in self.spec.env else {}
        return {**preload, **self.spec.env, "PODBAKE_API_TOKEN": self.token}


@dataclass(frozen=True)
class Fleet:
    declared: Declaration
    pods: tuple[Pod, ...] = ()
    heartbeats: tuple[Heartbeat, ...] = ()
    leases: tuple[Lease, ...] = ()
    backoff: Backoff = Backoff()
    last_page: float = 0.0  # or when it was declared, if that is later

    def live(self, now: float) -> dict[str, Heartbeat]:
        return {beat.controller: beat for beat in self.heartbeats if beat.is_fresh(now)}

    def healthy(self, now: float) -> list[Pod]:
        """The pods that get traffic: ready, and watched by a running controller."""
        live = self.live(now)
        return [pod for pod in self.pods if pod.phase is Phase.READY and pod.owner in live]
