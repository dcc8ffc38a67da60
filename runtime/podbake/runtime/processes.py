"""Child processes that leave nothing behind: a process group each, ended whole."""

import asyncio
import os
import re
import signal
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from podbake.runtime.tasks import see_through

# Reads a pipe that only we hold, so it wakes however we die. A parent-death signal would reach
# the child alone, and not its own children, which may be the ones that hold the GPU.
_TETHER = 'read released || kill -s KILL -- "-$1"'
_LONGEST_LINE = 2000
# The names of the variables that a child inherits, by what runs in it.
_INHERITED = {
    "podbake": re.compile(""),
    # It may need HF_TOKEN. It has no use for the pod's secrets, and may log its environment.
    "library": re.compile("(?!PODBAKE_|CODERAI_)"),
    # It parses strangers' files, so it gets only what Python and its libraries need to start.
    "parser": re.compile("(PATH|HOME|TMPDIR|LANG|TZ)$|PYTHON|LC_|LD_|MALLOC_|FONTCONFIG_"),
}


class _Output(asyncio.Protocol):
    """Drains a child's output, so that it never blocks on it, and keeps the last lines."""

    def __init__(self, on_line: Callable[[str], None] | None) -> None:
        self.lines: deque[str] = deque(maxlen=200)
        self.finished = asyncio.Event()
        self._on_line = on_line
        self._partial = b""

    def data_received(self, data: bytes) -> None:
        *whole, partial = (self._partial + data).replace(b"\r", b"\n").split(b"\n")
        self._partial = partial[:_LONGEST_LINE]
        for raw in whole:
            if line := raw[:_LONGEST_LINE].decode(errors="replace").rstrip():
                self.lines.append(line)
                if self._on_line:
                    self._on_line(line)

    def connection_lost(self, exc: Exception | None) -> None:
        self.data_received(b"\n")
        self.finished.set()


@dataclass(eq=False)
class Child:
    """A process that leads its own group. Always `end()` it, even when it has exited."""

    process: asyncio.subprocess.Process
    tether: asyncio.subprocess.Process
    pipe: asyncio.BaseTransport
    output: _Output
    _ending: asyncio.Task[None] | None = field(default=None, init=False)

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def returncode(self) -> int | None:
        return self.process.returncode

    async def wait(self) -> int:
        """The leader's exit status; the rest of its group may still run."""
        return await self.process.wait()

    def log_tail(self, lines: int = 20) -> str:
        """The end of its stdout and stderr; complete once `end()` has returned."""
        return "\n".join(list(self.output.lines)[-lines:])

    async def end(self, grace: float = 5.0) -> None:
        """Return once the whole group is gone. Safe to repeat; a cancel waits for that too."""
        self._ending = self._ending or asyncio.create_task(self._end(grace))
        await see_through(self._ending)
        self._ending.result()

    async def _end(self, grace: float) -> None:
        try:
            await end_group(self.pid, grace)
            await self.process.wait()
            await self.tether.communicate(b"\n")
            # A descendant that left the group can hold the pipe open for ever.
            with suppress(TimeoutError):
                await asyncio.wait_for(self.output.finished.wait(), 1)
        finally:
            self.pipe.close()


async def start_child(
    command: Sequence[str | Path],
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    pass_fds: Sequence[int] = (),
    on_line: Callable[[str], None] | None = None,
) -> Child:
    """Start `command` in a new group, which is killed if this process dies. Raises OSError."""
    reading, writing = os.pipe()
    output = _Output(on_line)
    process = None
    try:
        pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: output, os.fdopen(reading, "rb", buffering=0)
        )
        process = await asyncio.create_subprocess_exec(
            *command,
            env=env,
            cwd=cwd,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=writing,
            stderr=writing,
            pass_fds=pass_fds,
            start_new_session=True,
        )
        tether = await asyncio.create_subprocess_exec(
            *("/bin/sh", "-c", _TETHER, "tether", str(process.pid)),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.DEVNULL,
            start_new_session=True,
        )
    except BaseException:
        if process:
            _signal_group(process.pid, signal.SIGKILL)
            await process.wait()
        raise
    finally:
        os.close(writing)
    return Child(process, tether, pipe, output)


@contextmanager
def socket_for_child() -> Iterator[tuple[socket.socket, int]]:
    """Our end of a socket pair, and the descriptor for a child that the block starts."""
    ours, theirs = socket.socketpair()
    with theirs:
        try:
            yield ours, theirs.fileno()
        except BaseException:
            ours.close()
            raise


async def start_connected(
    command: Sequence[str | Path], env: Mapping[str, str], on_line: Callable[[str], None]
) -> tuple[Child, asyncio.StreamReader, asyncio.StreamWriter]:
    """`start_child`, with a socket to it whose descriptor is its last argument."""
    with socket_for_child() as (ours, theirs):
        reader, writer = await asyncio.open_connection(sock=ours)
        try:
            command = [*command, str(theirs)]
            child = await start_child(command, env=env, pass_fds=[theirs], on_line=on_line)
        except BaseException:
            writer.close()
            raise
    return child, reader, writer


async def end_group(group: int, grace: float = 5.0) -> None:
    """SIGTERM to a group, then SIGKILL after `grace` seconds. Its leader may be dead already."""
    # Freeing GPU memory can keep a killed process for seconds; a stuck driver, for ever.
    for number, patience in ((signal.SIGTERM, grace), (signal.SIGKILL, 30.0)):
        _signal_group(group, number)
        deadline = time.monotonic() + patience
        pause = 0.005
        while time.monotonic() < deadline:
            await asyncio.sleep(pause)
            if not group_members(group):
                return
            pause = min(pause * 2, 0.2)


def group_members(group: int) -> list[int]:
    """The living processes of a group. A zombie holds nothing, and is not ours to reap."""
    if not _signal_group(group, 0):
        return []
    members = []
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if os.getpgid(int(entry)) == group:
                status = Path("/proc", entry, "stat").read_bytes().rpartition(b")")[2].split()
                # A leader shows as a zombie while its other threads still run.
                if status[0] not in b"ZX" or int(status[17]) > 1:
                    members.append(int(entry))
    return members


def _signal_group(group: int, number: int) -> bool:
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def describe_exit(status: int | None) -> str:
    """Such as "was killed by SIGKILL" or "exited with status 1"."""
    if status is not None and -status in signal.Signals.__members__.values():
        return f"was killed by {signal.Signals(-status).name}"
    return f"exited with status {status}"


def library_dirs(venv: Path) -> list[Path]:
    """The CUDA libraries of a venv's wheels. Deeper folders hold stubs for other processors."""
    return sorted(venv.glob("lib/python*/site-packages/nvidia/*/lib"))


def child_environment(
    runs: Literal["podbake", "library", "parser"], venv: Path | None = None
) -> dict[str, str]:
    """The part of our environment that a child gets."""
    kept = {name: value for name, value in os.environ.items() if _INHERITED[runs].match(name)}
    return venv_environment(venv, kept) if venv else kept


def venv_environment(venv: Path, base: Mapping[str, str] | None = None) -> dict[str, str]:
    """`base` (by default ours) for a process of `venv`: its programs and libraries come first."""
    environment = dict(os.environ if base is None else base)
    for foreign in ("PYTHONPATH", "PYTHONHOME"):
        environment.pop(foreign, None)
    for name, first in (("PATH", [venv / "bin"]), ("LD_LIBRARY_PATH", library_dirs(venv))):
        if first:
            rest = environment.get(name, os.defpath if name == "PATH" else "")
            environment[name] = os.pathsep.join(filter(None, [*map(str, first), rest]))
    return environment | {"VIRTUAL_ENV": str(venv), "PYTHONUTF8": "1", "PYTHONUNBUFFERED": "1"}
