"""A worker as a process on this machine, leading a group of its own."""

import asyncio
import os
import signal
import socket
import sys
from collections.abc import Mapping
from contextlib import suppress

from podbake.runtime.batch.messages import EVENT, Emit, Logged, Lost, Task, WorkerConfig, end_task
from podbake.runtime.processes import describe_exit, start_child

LONGEST_MESSAGE = 1 << 30


async def run_local(
    config: WorkerConfig, environment: Mapping[str, str], tasks: asyncio.Queue[Task], emit: Emit
) -> Lost:
    ours, theirs = socket.socketpair()
    with ours, theirs:
        # -P: a folder of scans is no place to import modules from.
        command = [sys.executable, "-P", "-m", "podbake.runtime.batch.worker", str(theirs.fileno())]
        child = await start_child(
            command,
            env={**os.environ, **environment},
            pass_fds=[theirs.fileno()],
            on_line=lambda line: emit(Logged(line=line)),
        )
        try:
            theirs.close()
            lost = await _converse(ours, config, tasks, emit)
            if lost is None:
                with suppress(TimeoutError):
                    await asyncio.wait_for(child.wait(), 5)
        finally:
            await child.end()
            _end_session(child.pid)
    reason = f"its worker {describe_exit(child.returncode)}"
    if child.returncode and child.returncode > 0 and child.log_tail(1):
        reason += f" ({child.log_tail(1)})"
    return lost or Lost(reason=reason)


def _end_session(session: int) -> None:
    """A dead worker's renderers are in groups of their own, and may be stuck on its last page."""
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            if os.getsid(pid) == session:
                os.kill(pid, signal.SIGKILL)


async def _converse(
    channel: socket.socket, config: WorkerConfig, tasks: asyncio.Queue[Task], emit: Emit
) -> Lost | None:
    """The worker's own last word; None if it died without one."""
    reader, writer = await asyncio.open_unix_connection(sock=channel, limit=LONGEST_MESSAGE)
    writer.write(config.model_dump_json().encode() + b"\n")

    async def forward() -> None:
        while True:
            writer.write((await tasks.get()).model_dump_json().encode() + b"\n")

    forwarding = asyncio.create_task(forward())
    try:
        while True:
            event = EVENT.validate_json(await reader.readuntil())
            if isinstance(event, Lost):
                return event
            emit(event)
    except (asyncio.IncompleteReadError, ConnectionError):
        return None
    finally:
        writer.transport.abort()
        await end_task(forwarding)
