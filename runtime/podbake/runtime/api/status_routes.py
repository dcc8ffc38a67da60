"""What a pod and a gateway both tell about themselves."""

import os
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from podbake.core.version import __version__
from podbake.runtime.api.health import standing_warnings
from podbake.runtime.api.service import TheService
from podbake.runtime.bootlog import phases, uptime

router = APIRouter(tags=["status"])


@router.get("/healthz")
async def health() -> dict[str, Any]:
    """The server answers. No engine need be loaded."""
    return {"ok": True, "pid": os.getpid()}


@router.get("/boot")
async def boot_log() -> dict[str, Any]:
    """The timed phases of the boot."""
    return {"ok": True, "pid": os.getpid(), "phases": phases}


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(service: TheService) -> Response:
    """Metrics for Prometheus."""
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)


@router.get("/v1/status")
async def status(service: TheService) -> dict[str, Any]:
    """Version, uptime, queue, boot phases, and the settings that make reads fail."""
    return {
        "version": __version__,
        "uptime_s": round(uptime(), 1),
        "draining": service.draining,
        "queue": {
            "pages": service.queue.pages,
            "documents": service.queue.documents,
            "uploads": service.queue.uploads,
            "jobs": service.jobs.running,
            "limit": service.store.current.max_queued_pages,
        },
        "phases": phases,
        "warnings": standing_warnings(service),
    }
