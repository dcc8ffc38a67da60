"""The engines, their venvs and the GPU: what a pod has and a gateway lacks."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from pydantic import BaseModel, Field

from podbake.core.manifest import ImageManifest, own_manifest
from podbake.runtime.api.guard import has_token
from podbake.runtime.api.health import engine_state
from podbake.runtime.api.service import MIB, TheService
from podbake.runtime.api.shapes import problems
from podbake.runtime.engines.hub import Engines

router = APIRouter(tags=["engines"])
_READY_WAIT_S = 0.5  # Kubernetes gives a probe one second


async def _engines(service: TheService) -> Engines:
    assert service.engines
    return service.engines


TheEngines = Annotated[Engines, Depends(_engines)]


async def _advised(service: TheService) -> Callable[[str], str]:
    return service.store.advised


_Advised = Annotated[Callable[[str], str], Depends(_advised)]


class Readiness(BaseModel):
    ok: bool
    state: str = Field(description="ready, loading, unavailable or draining")
    reason: str | None = Field(
        default=None,
        exclude_if=lambda reason: reason is None,
        description="Why it is unavailable; only for a caller with the token",
    )


class Release(BaseModel):
    mb: float | None = Field(
        None, ge=0, le=1e9, description="MiB that must be free; unset: all that the pod holds"
    )


async def _has_access(request: Request, service: TheService) -> bool:
    return not service.token or has_token(request.headers, service.token)


@router.get("/readyz", tags=["status"], responses={503: {"model": Readiness}})
async def readiness(
    response: Response,
    service: TheService,
    engines: TheEngines,
    has_access: Annotated[bool, Depends(_has_access)] = False,
) -> Readiness:
    """200 once the default engine has made a real prediction, and until the pod drains."""
    state, reason = (
        ("draining", None) if service.draining else await engine_state(engines, _READY_WAIT_S)
    )
    response.status_code = 200 if state == "ready" else 503
    # The reason names paths and models.
    reason = service.store.advised(reason) if reason and has_access else None
    return Readiness(ok=state == "ready", state=state, reason=reason)


@router.get("/v1/manifest", tags=["status"])
def manifest() -> ImageManifest | None:
    """What the pod's image holds; null on a host."""
    return own_manifest()


@router.get("/v1/ocr/engines")
async def list_engines(engines: TheEngines, advised: _Advised = str) -> dict[str, Any]:
    """Each engine's state, instances, VRAM and venv."""
    described = engines.describe()
    for engine in described["engines"].values():
        engine |= {key: advised(engine[key]) for key in ("reason", "error") if engine.get(key)}
    return described


@router.post("/v1/venvs/{name}/build", status_code=202, responses=problems(400, 404, 503))
async def build_venv(name: str, engines: TheEngines) -> dict[str, Any]:
    """Start building a missing venv from its lock."""
    return engines.build_venv(name)


@router.get("/v1/venvs/{name}/log", responses=problems(400, 404))
async def venv_log(name: str, engines: TheEngines) -> dict[str, Any]:
    """The state and the log of a venv's build."""
    return engines.build_log(name)


@router.get("/v1/gpu")
async def gpu_status(engines: TheEngines) -> dict[str, Any]:
    """The card, and what holds its memory."""
    return engines.governor.status()


@router.post("/v1/gpu/release", responses=problems(400, 503, 504))
async def release_gpu(engines: TheEngines, wanted: Release | None = None) -> dict[str, Any]:
    """Give memory back for another workload. What is evicted returns on its next request."""
    mb = wanted.mb if wanted else None
    return await engines.governor.release(None if mb is None else round(mb * MIB))
