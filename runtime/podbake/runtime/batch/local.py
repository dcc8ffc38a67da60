"""A worker as a process on this machine, leading a group of its own."""

import asyncio
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress

from podbake.runtime.batch import messages
from podbake.runtime.batch.messages import EVENT, Emit, Logged, Lost, Task, WorkerConfig
from podbake.runtime.processes import child_environment, describe_exit, start_connected


async def run_local(
    config: WorkerConfig, environment: Mapping[str, str], tasks: asyncio.Queue[Task], emit: Emit
) -> Lost:
    # -P: a folder of scans is no place to import modules from.
    child, reader, writer = await start_connected(
        [sys.executable, "-P", "-m", "podbake.runtime.batch.worker"],
        {**child_environment("podbake"), **environment},
        lambda line: emit(Logged(line=line)),
    )

    async def forward() -> None:
        messages.send(writer, config)
        while True:
            messages.send(writer, await tasks.get())

    forwarding = asyncio.create_task(forward())
    try:
        while not isinstance(event := EVENT.validate_json(await messages.receive(reader)), Lost):
            emit(event)
        return event
    except (asyncio.IncompleteReadError, ConnectionError):  # it died without a last word
        with suppress(TimeoutError):
            await asyncio.wait_for(child.wait(), 5)
    finally:
        forwarding.cancel()
        writer.transport.abort()
        try:
            await child.end()
        finally:
            _end_session(child.pid)
    reason = f"its worker {describe_exit(child.returncode)}"
    if child.returncode and child.returncode > 0 and child.log_tail(1):
        reason += f" ({child.log_tail(1)})"
    return Lost(reason=reason)


def _end_session(session: int) -> None:
    """A dead worker's renderers are in groups of their own, and may be stuck on its last page."""
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            if os.getsid(pid) == session:
                os.kill(pid, signal.SIGKILL)
