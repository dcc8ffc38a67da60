"""The pod's own application over a fleet, with the routes that only a gateway has."""

import time
from typing import Annotated, Any

from fastapi import APIRouter, FastAPI, HTTPException, Path, Response
from pydantic import BaseModel, ConfigDict, Field

from podbake.core.manifest import ImageManifest
from podbake.fleet.gateway.reader import FleetReader
from podbake.fleet.state import Lease
from podbake.fleet.status import report
from podbake.fleet.store import Store
from podbake.runtime.api import create_app
from podbake.runtime.api.engine_routes import Readiness
from podbake.runtime.api.service import TheService
from podbake.runtime.api.shapes import problems
from podbake.runtime.settings import SettingsStore

LONGEST_LEASE_SECONDS = 24 * 3600
_LeaseName = Annotated[str, Path(pattern=r"^[A-Za-z0-9._-]{1,64}$")]


class LeaseTerms(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    pods: int = Field(ge=1, le=100_000, description="The fleet gives at most its max-pods")
    seconds: float = Field(gt=0, le=LONGEST_LEASE_SECONDS)


def create_gateway(settings: SettingsStore, store: Store, reader: FleetReader) -> FastAPI:
    return create_app(settings, reader, [_pod_routes(store, reader), _fleet_routes(store)])


def _pod_routes(store: Store, reader: FleetReader) -> APIRouter:
    router = APIRouter()

    @router.get("/readyz", tags=["status"], responses={503: {"model": Readiness}})
    async def readiness(service: TheService, response: Response) -> Readiness:
        """At least one pod takes pages."""
        state = "draining" if service.draining else "ready" if reader.balancer.pods else "loading"
        response.status_code = 200 if state == "ready" else 503
        return Readiness(ok=state == "ready", state=state)

    @router.get("/v1/ocr/engines", tags=["engines"], responses=problems(503))
    async def engines() -> dict[str, Any]:
        """The engines of one pod; the gateway's own, if the pods only serve the model.

        `fleet_slots` is how many pages the fleet reads at once at its max-pods.
        """
        return await reader.engines() | {"fleet_slots": reader.balancer.capacity}

    @router.get("/v1/manifest", tags=["engines"])
    async def manifest() -> ImageManifest:
        """What the fleet's image holds."""
        return store.manifest()

    chat, faults = reader.chat, problems(400, 502, 503)
    router.post("/v1/chat/completions", tags=["model"], responses=faults)(chat.completions)
    router.get("/v1/models", tags=["model"], responses=faults)(chat.models)
    return router


def _fleet_routes(store: Store) -> APIRouter:
    router = APIRouter(prefix="/v1/fleet", tags=["fleet"])

    @router.get("")
    async def fleet_status() -> dict[str, Any]:
        """What `podbake fleet status --json` prints."""
        return report(store, time.time())

    @router.put("/leases/{name}")
    async def take_lease(name: _LeaseName, terms: LeaseTerms) -> LeaseTerms:
        """Keep this many pods warm for this long. The same call again renews it."""
        store.put_lease(Lease(name, terms.pods, time.time() + terms.seconds))
        granted = min(terms.pods, store.declared().spec.ceiling)
        return LeaseTerms(pods=granted, seconds=terms.seconds)

    @router.delete("/leases/{name}", responses=problems(404))
    async def end_lease(name: _LeaseName) -> dict[str, str]:
        """End a lease before its time."""
        if not store.end_lease(name):
            raise HTTPException(404, f"There is no lease {name}; it may have expired.")
        return {"deleted": name}

    return router
