"""Putting the application together."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from starlette.exceptions import HTTPException

from podbake.core.errors import PodbakeError
from podbake.core.version import __version__
from podbake.runtime.api import (
    chat,
    engine_routes,
    ocr_routes,
    schema_routes,
    settings_routes,
    status_routes,
)
from podbake.runtime.api.docs import docs_page
from podbake.runtime.api.guard import Guard, error_response, needs_token
from podbake.runtime.api.service import Service, service_of
from podbake.runtime.api.shapes import internal_error
from podbake.runtime.bootlog import phase
from podbake.runtime.console.routes import router as console_router
from podbake.runtime.engines.hub import Engines
from podbake.runtime.errors import OcrError
from podbake.runtime.reader import DocumentReader
from podbake.runtime.settings import Settings, SettingsStore
from podbake.runtime.settings.faults import demand
from podbake.runtime.tasks import BackgroundTasks

log = logging.getLogger(__name__)
# Long enough for the first /healthz to be answered before engines compete for the cores.
_WARM_UP_DELAY_S = 0.1


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Adds the token, which the guard checks before any route is reached."""
        described = super().openapi()
        bearer = {"bearer": {"type": "http", "scheme": "bearer"}}
        described["components"]["securitySchemes"] = bearer
        for path, methods in described["paths"].items():
            for route in methods.values() if needs_token(path) else ():
                route["security"] = [{"bearer": []}]
                route["responses"]["401"] = {"description": "The token is missing or wrong"}
        return described


def create_app(
    store: SettingsStore, reader: DocumentReader | None = None, routers: Iterable[APIRouter] = ()
) -> FastAPI:
    """A pod's API. With a `reader` it has no engines, and `routers` bring their routes."""
    service = Service(store, reader)
    app = _App(
        title="podbake",
        version=__version__,
        lifespan=_lifespan,
        docs_url=None,
        redoc_url=None,
        separate_input_output_schemas=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.service = service
    app.add_middleware(Guard, service=service)
    for kind in (PodbakeError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _explain)
    for router in (
        status_routes.router,
        ocr_routes.router,
        *routers,
        *((engine_routes.router, chat.router) if service.engines else ()),
        schema_routes.router,
        settings_routes.router,
        console_router,
    ):
        app.include_router(router)

    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        return HTMLResponse(docs_page(app.openapi()))

    return app


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        # Without the input, which may be a whole file.
        faults = [
            {"loc": fault["loc"], "msg": f"It {demand(fault)}", "type": fault["type"]}
            for fault in error.errors()
        ]
        return JSONResponse({"detail": faults}, 422)
    if isinstance(error, HTTPException):
        if not isinstance(cause := error.__cause__, OSError):
            return await http_exception_handler(request, error)
        error = OcrError(f"The upload could not be kept: {cause.strerror}", "Check TMPDIR.")
    if isinstance(error, OcrError):
        return error_response(error, service_of(request).store.advised(error.detail))
    if isinstance(error, PodbakeError):
        return error_response(OcrError(error.message, error.hint))
    return error_response(internal_error(error))


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    service: Service = app.state.service
    chores = BackgroundTasks(lambda error: log.error("A step of the boot failed", exc_info=error))
    if service.engines:
        chores.start(_warm_up(service.engines))
        chores.start(_warn_of_faults(service.store.current))
    try:
        yield
    finally:
        await chores.cancel()
        await service.close()


async def _warm_up(engines: Engines) -> None:
    await asyncio.sleep(_WARM_UP_DELAY_S)
    await engines.start()
    async for error in engines.obstacles():
        phase(f"{'waiting' if error.retry_after else 'warning'}: not ready: {error.detail}")
    phase("ready")


async def _warn_of_faults(settings: Settings) -> None:
    await asyncio.sleep(_WARM_UP_DELAY_S)
    from podbake.runtime.doctor import diagnose

    for finding in await asyncio.to_thread(diagnose, settings):
        if finding.level == "fault":
            phase(f"warning: {finding.topic}: {finding.message} {finding.fix}")
