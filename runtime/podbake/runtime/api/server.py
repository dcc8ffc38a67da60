"""Serving the application: token, signals and draining."""

import asyncio
import logging
import os
import secrets
import signal
import sys
import time

import uvicorn
from fastapi import FastAPI

from podbake.runtime.api.listening import beyond_loopback, http_server, listen, tls_context
from podbake.runtime.api.service import Service
from podbake.runtime.bootlog import phase
from podbake.runtime.errors import OcrError
from podbake.runtime.settings.loading import misspelt_variables, overridden_variables
from podbake.runtime.tasks import BackgroundTasks

log = logging.getLogger(__name__)
_LAST_REPLIES_S = 5  # after the drain, for replies to reach their clients


async def serve(app: FastAPI, stop: asyncio.Event | None = None) -> None:
    """Serve until SIGTERM or SIGINT, then drain. With `stop`, signals are the caller's."""
    service: Service = app.state.service
    settings = service.store.current
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("podbake").setLevel(settings.log_level.upper())
    tls = tls_context(settings)
    server = http_server(
        app,
        ssl_context_factory=(lambda *_: tls) if tls else None,
        lifespan="on",
        timeout_graceful_shutdown=_LAST_REPLIES_S,
    )
    listener = listen(settings.host, settings.port)
    if stop is None:
        _handle_signals(service, server, stop := asyncio.Event())
    _announce(service, *listener.getsockname()[:2], secure=tls is not None)
    draining = asyncio.create_task(_drain(service, server, stop))
    try:
        await server.serve([listener])
    finally:
        draining.cancel()
        listener.close()


def _announce(service: Service, address: str, port: int, *, secure: bool) -> None:
    for warning in misspelt_variables(os.environ):
        phase(f"warning: {warning}")
    for key, variable in overridden_variables(service.store.saved, os.environ).items():
        phase(
            f"warning: {variable} has no effect, as {key} was saved through the console or the "
            "API. Forget the saved value there, under Engines."
        )
    if beyond_loopback(address) and not service.token:
        service.token = secrets.token_hex(20)
        print(
            "No PODBAKE_API_TOKEN is set and other machines can connect, so one was made.\n"
            f"PODBAKE_API_TOKEN={service.token}",
            file=sys.stderr,
            flush=True,
        )
    host = f"[{address}]" if ":" in address else address
    phase(f"listening on {'https' if secure else 'http'}://{host}:{port}")


def _handle_signals(service: Service, server: uvicorn.Server, stop: asyncio.Event) -> None:
    loop, reloads = asyncio.get_running_loop(), BackgroundTasks()

    def end() -> None:
        if stop.is_set():  # the second signal ends the drain
            _give_up(service, server)
        stop.set()

    loop.add_signal_handler(signal.SIGTERM, end)
    loop.add_signal_handler(signal.SIGINT, end)
    loop.add_signal_handler(signal.SIGHUP, lambda: reloads.start(_reload(service)))


async def _reload(service: Service) -> None:
    try:
        await service.store.reload()
    except OcrError as error:
        log.error("The settings stay as they were: %s", error.detail)
    else:
        log.info("Settings reloaded")


async def _drain(service: Service, server: uvicorn.Server, stop: asyncio.Event) -> None:
    await stop.wait()
    service.draining = True
    log.info("Draining: %d pages in hand", service.queue.pages)
    deadline = time.monotonic() + service.store.current.drain_timeout_s
    while (service.requests_in_hand or service.jobs.awaited) and time.monotonic() < deadline:
        await asyncio.sleep(0.05)
    _give_up(service, server)


def _give_up(service: Service, server: uvicorn.Server) -> None:
    if server.should_exit:
        return
    if service.queue.pages:
        log.warning("Stopping with %d pages unread", service.queue.pages)
    for request in service.requests_in_hand:
        request.cancel()
    service.jobs.cancel()
    server.should_exit = True
