"""A worker's processes on this machine end with it."""

import asyncio
import os
import signal
import sys

import pytest

from podbake.runtime.batch import local
from podbake.runtime.batch.messages import WorkerConfig
from podbake.runtime.processes import start_connected
from tests.support.engines import alive, until
from tests.support.hubs import anyio_backend, no_process_left

__all__ = ["anyio_backend", "no_process_left"]
pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("no_process_left")]

# Will not stop when asked, and has a renderer in a group of its own.
STUCK_WORKER = """
import os, signal, subprocess, time
signal.signal(signal.SIGTERM, lambda *_: print("asked to stop", flush=True))
renderer = subprocess.Popen(["sleep", "600"], process_group=0)
print(os.getpid(), renderer.pid, flush=True)
time.sleep(600)
"""


async def test_a_run_that_is_cancelled_as_it_ends_its_worker_still_ends_the_renderers(monkeypatch):
    stuck = [sys.executable, "-c", STUCK_WORKER]
    monkeypatch.setattr(local, "start_connected", lambda _, *rest: start_connected(stuck, *rest))
    events = []
    run = asyncio.create_task(local.run_local(WorkerConfig(), {}, asyncio.Queue(), events.append))
    worker, renderer = map(int, (await until(lambda: events))[0].line.split())
    try:
        run.cancel()
        await until(lambda: events[-1].line == "asked to stop" or not alive(worker))
        run.cancel()
        if alive(worker):
            os.kill(worker, signal.SIGKILL)
        with pytest.raises(asyncio.CancelledError):
            await run
        await until(lambda: not alive(renderer))
    finally:
        if alive(renderer):
            os.kill(renderer, signal.SIGKILL)
