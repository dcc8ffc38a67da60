"""What a command in an image is given and gives back, in the sandbox and in Docker alike."""

import os
import select
import signal
import termios
import threading
import tty
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from podbake.core.errors import InputError
from podbake.core.text import printable

HOSTNAME = "podbake"


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    writable: bool = False


@dataclass(frozen=True)
class Outcome:
    status: int | None  # None: it ran out of time
    output: str  # the end of stdout and stderr together

    def last_lines(self, count: int) -> str:
        lines = [f"  {line[:300]}" for line in self.output.splitlines() if line.strip()]
        return printable("\n".join(lines[-count:]))


class Running(Protocol):
    """A container that has been started."""

    def wait(self, timeout: float) -> int | None:
        """Its exit status; None if it still runs by then."""

    def output(self) -> str: ...

    def signal(self, number: int) -> None:
        """To process 1, if that is still there."""

    def execute(self, command: Sequence[str], timeout: float) -> Outcome:
        """Beside process 1, with its user and environment, as `docker exec` does."""


@dataclass(frozen=True)
class RunOptions:
    command: Sequence[str]
    env: Mapping[str, str]
    mounts: Sequence[Mount]
    port: int | None  # published on loopback
    gpus: bool = False
    entrypoint: Sequence[str] | None = None  # replaces the image's, and its `cmd`
    interactive: bool = False  # it gets this process's input, and a terminal if that is one
    image_port: str | None = None  # where the image itself listens, if it is not the runtime

    @property
    def on_host_network(self) -> dict[str, str]:
        """The environment that keeps a pod on loopback when it shares the host's network."""
        listen = {"PODBAKE_HOST": "127.0.0.1", "PODBAKE_PORT": str(self.port)} if self.port else {}
        return {**({} if self.image_port else listen), **self.env}


def parse_variable(text: str, option: str = "--env") -> tuple[str, str]:
    """`--env NAME=VALUE`, or `--env NAME` for its value here."""
    name, has_value, value = text.partition("=")
    if not name or name != "".join(name.split()):
        raise InputError(f'{option}: "{name}" is not a variable\'s name', "Give NAME=VALUE.")
    if not has_value and name not in os.environ:
        raise InputError(
            f"{option} {name}: it is not set here", f"Export it, or give {name}=VALUE."
        )
    return name, value if has_value else os.environ[name]


def split_volume(text: str) -> tuple[str, str, str]:
    """The source, the target and the options of `--volume`."""
    source, target, options = [*text.split(":", 2), "", ""][:3]
    if not source or not target.startswith("/"):
        raise InputError(
            f'--volume: "{text}" is not SOURCE:/PATH', "Write it as in /srv/weights:/weights:ro."
        )
    return source, target, options


@contextmanager
def forwarding_signals(send: Callable[[int], object]) -> Iterator[None]:
    """Process 1 ignores a signal that it has no handler for, so a second one kills it."""
    received: list[int] = []

    def forward(number: int, _frame: object) -> None:
        received.append(number)
        send(signal.SIGKILL if received[1:] else number)

    mine = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if mine else ()
    previous = {number: signal.signal(number, forward) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def relay_terminal(channel: int, resize: Callable[[int, int], object]) -> None:
    """Pass this terminal's keys and size to a socket or a pty, and show what comes back."""
    saved = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    size, sources = None, [channel, 0]
    try:
        while True:
            if size != (size := termios.tcgetwinsize(0)):
                resize(*size)
            for source in select.select(sources, [], [], 0.2)[0]:
                try:
                    data = os.read(source, 1 << 16)
                except OSError:  # how a pty says that it is closed
                    data = b""
                if not data and source == channel:
                    return
                if not data:
                    sources.remove(source)
                while data:
                    data = data[os.write(1 if source == channel else channel, data) :]
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, saved)
