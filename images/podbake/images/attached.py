"""An image's command in the sandbox, on the caller's terminal: `podbake run` without Docker."""

import os
import signal
import termios
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from podbake.core.cache import Cache
from podbake.core.errors import InputError, PodbakeError
from podbake.core.manifest import DATA_PATH
from podbake.core.progress import SILENT, Progress
from podbake.images import sandbox
from podbake.images.accounts import Accounts
from podbake.images.image import Image
from podbake.images.launch import Mount, Outcome, forwarding_signals, relay_terminal
from podbake.images.rootfs import held_rootfs, real_owners
from podbake.images.sandbox import HINT, Job, container_job, run, started


def image_job(image: Image, root: Path, command: Sequence[str], env: Mapping[str, str]) -> Job:
    """The command as a container of this image would start it."""
    if reason := sandbox.why_unavailable():
        raise PodbakeError(f"cannot run inside the image: {reason}", HINT)
    settings = image.settings
    if not (user := Accounts.of_root(root).identity(settings.user)):
        raise InputError(
            f"{image.origin} has no user {settings.user}", "Set `format = 2`, which creates it."
        )
    return container_job(image, user, command, env)


def run_captured(
    image: Image, root: Path, command: Sequence[str], env: Mapping[str, str], timeout: float
) -> Outcome:
    """Run a command in the image's read-only `rootfs`, as its user and without a network."""
    job = image_job(image, root, command, env)
    return run(root, replace(job, empty_folders=("/tmp", DATA_PATH), writable=()), None, timeout)


def run_attached(
    image: Image,
    cache: Cache,
    command: Sequence[str] = (),
    *,
    data: Path,
    env: Mapping[str, str] | None = None,
    mounts: Sequence[Mount] = (),
    progress: Progress = SILENT,
    output: IO[bytes] | None = None,
    entrypoint: Sequence[str] | None = None,
    interactive: bool = False,
) -> int:
    """What `docker run --network host` does, on this terminal or into `output`."""
    arguments = image.settings.command(command, entrypoint)
    if not arguments:
        raise InputError(f"{image.origin} has no entrypoint", "Name a command after `--`.")
    data.mkdir(parents=True, exist_ok=True)
    with cache.in_use(), held_rootfs(image.layers, cache, progress) as root:
        job = image_job(image, root, arguments, env or {})
        # What it writes to a volume is then the caller's. All that its user may write to is open.
        owned = (path for path, uid, _, _ in real_owners(root) if uid == job.user.uid)
        tops = _topmost(root, ["/tmp", "/var/tmp", *owned])
        job = replace(
            job,
            mounts=[Mount(data, DATA_PATH, writable=True), *mounts],
            network=True,
            writable=tops if job.user.uid else None,
            as_caller=True,
        )
        if interactive and os.isatty(0):
            return _on_terminal(root, job)
        with started(root, job, stdout=output, stderr=output) as process:

            def send(number: int) -> None:
                process.send_signal(signal.SIGUSR1 if number == signal.SIGKILL else number)

            with forwarding_signals(send):
                return process.wait()


def _on_terminal(root: Path, job: Job) -> int:
    """One of its own, so that it can reach no other program on this one."""
    ours, theirs = os.openpty()
    termios.tcsetwinsize(ours, termios.tcgetwinsize(0))
    streams: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with open(ours, "rb"), started(root, replace(job, terminal=True), **streams) as process:
        os.close(theirs)
        relay_terminal(ours, lambda *size: termios.tcsetwinsize(ours, size))
        return process.wait()


def _topmost(root: Path, paths: Sequence[str]) -> list[str]:
    """Those that exist, pass through no link, and lie in no other of them."""
    tops: list[str] = []
    for path in sorted(paths, key=lambda path: path.split("/")):
        place = Path(f"{root.resolve()}{path}")
        if (
            not (tops and path.startswith(f"{tops[-1]}/"))
            and place.exists()
            and place.resolve() == place
        ):
            tops.append(path)
    return tops
