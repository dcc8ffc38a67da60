"""Bringing a fleet up, looking at it, and taking it down."""

import asyncio
import signal
import time
from collections.abc import Mapping
from contextlib import AsyncExitStack, closing
from typing import TYPE_CHECKING, Any

from podbake.core.errors import InputError, PodbakeError
from podbake.core.progress import SILENT, Progress
from podbake.fleet.declaration import declare, standing_spec, withdraw
from podbake.fleet.providers import open_provider
from podbake.fleet.providers.base import Provider
from podbake.fleet.spec import make_spec
from podbake.fleet.state import STALE_SECONDS
from podbake.fleet.status import report
from podbake.fleet.store import Store, state_path

if TYPE_CHECKING:
    from podbake.runtime.settings import SettingsStore

# Longer than a create that a killed controller sent can stay in doubt.
DOWN_SECONDS = 180.0


def fleet_names() -> list[str]:
    return sorted(path.stem for path in state_path("default").parent.glob("*.sqlite"))


def _existing(name: str) -> Store:
    if state_path(name).exists():
        store = Store(state_path(name))
        if store.is_declared():
            return store
        store.close()
    others = [other for other in fleet_names() if other != name]
    hint = f"Give --name; there is {', '.join(others)}." if others else "Run `podbake fleet up`."
    raise InputError(f"there is no fleet named {name} in {state_path(name).parent}", hint)


def status(name: str) -> dict[str, Any]:
    with closing(_existing(name)) as store:
        return report(store, time.time())


def up(
    name: str, options: Mapping[str, Any], listen_on: Mapping[str, Any], progress: Progress = SILENT
) -> None:
    """Run a controller and a gateway until a signal or `down`. A signal leaves the pods rented."""
    from podbake.fleet.place import place_of, refuse_another_place
    from podbake.runtime.api.listening import listen, tls_context
    from podbake.runtime.settings import SettingsStore

    # Whatever can be wrong is found before anything is recorded or rented.
    standing = None
    if state_path(name).exists():
        with closing(Store(state_path(name))) as store:
            standing = standing_spec(store)
    spec = make_spec(options, standing)
    settings = SettingsStore(listen_on).current
    tls_context(settings)
    with listen(settings.host, settings.port) as listener:
        settings_store = SettingsStore({**listen_on, "port": listener.getsockname()[1]})
    provider = open_provider(spec)
    image, manifest = provider.resolve(progress)
    with closing(Store(state_path(name))) as store:
        if store.is_declared() and store.declared().spec.provider == spec.provider:
            asyncio.run(refuse_another_place(store, open_provider(spec)))
        declare(store, name, spec, image, manifest, time.time())
        store.set_fact("place", place_of(provider))
        if standing and store.fleet().pods and (spec.env, spec.gpu) != (standing.env, standing.gpu):
            progress.note("Pods that are already running keep the options that they started with.")
        asyncio.run(run(store, provider, settings_store, progress))


async def run(
    store: Store,
    provider: Provider,
    settings: "SettingsStore",
    progress: Progress = SILENT,
    stop: asyncio.Event | None = None,
) -> None:
    """A declared fleet's controller and gateway. With `stop`, signals are the caller's."""
    from podbake.fleet.controller import Controller
    from podbake.fleet.gateway import FleetReader, create_gateway
    from podbake.fleet.probe import HttpProbe, pod_http
    from podbake.runtime.api import serve

    async with AsyncExitStack() as stack:
        stack.push_async_callback(provider.close)
        http = await stack.enter_async_context(pod_http())
        host, port = settings.current.host, settings.current.port
        scheme = "https" if settings.current.tls_cert else "http"
        address = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
        controller = Controller(store, provider, HttpProbe(store, http), progress, address=address)
        reader = FleetReader(
            settings, store.declared(), controller.balancer, http, poll=provider.cuts_long_requests
        )
        stack.push_async_callback(reader.close)
        stop = stop or _stop_on_signal()
        gateway = asyncio.create_task(serve(create_gateway(settings, store, reader), stop))
        control = asyncio.create_task(controller.run())
        await asyncio.wait([gateway, control], return_when=asyncio.FIRST_COMPLETED)
        stop.set()
        try:
            await gateway
        finally:
            control.cancel()
            await asyncio.wait([control])
        if not control.cancelled():
            control.result()


def _stop_on_signal() -> asyncio.Event:
    """The first signal drains the gateway; a second ends the process at once."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    signals = (signal.SIGINT, signal.SIGTERM)

    def received() -> None:
        stop.set()
        for number in signals:
            loop.remove_signal_handler(number)

    for number in signals:
        loop.add_signal_handler(number, received)
    return stop


def down(name: str, progress: Progress = SILENT) -> None:
    """Returns only once a listing has shown that nothing is rented."""
    from podbake.fleet.place import refuse_another_place

    with closing(_existing(name)) as store:
        spec = store.declared().spec
        asyncio.run(refuse_another_place(store, open_provider(spec)))
        asyncio.run(take_down(store, open_provider(spec), progress))


async def take_down(
    store: Store, provider: Provider, progress: Progress = SILENT, seconds: float = DOWN_SECONDS
) -> None:
    from podbake.fleet.controller import Controller
    from podbake.fleet.probe import HttpProbe, pod_http

    withdraw(store)
    try:
        async with pod_http() as http, asyncio.timeout(seconds):
            await Controller(store, provider, HttpProbe(store, http), progress).run()
    except TimeoutError:
        left = ", ".join(pod.name for pod in store.fleet().pods)
        cause = store.fact("listing_fault") or "the provider still lists them"
        raise PodbakeError(
            f"pods may still be rented ({left or 'none is recorded'}): {cause}",
            "Run `podbake fleet down` again, or end them at the provider.",
        ) from None
    finally:
        await provider.close()
    # Its other controllers exit within a pass; an `up` that came sooner would find them running.
    deadline = time.monotonic() + STALE_SECONDS
    while store.fleet().live(time.time()) and time.monotonic() < deadline:
        await asyncio.sleep(0.1)
