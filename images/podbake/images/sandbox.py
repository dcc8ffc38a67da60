"""Running a command inside an image with bubblewrap: no daemon, and no need of root."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache as once
from pathlib import Path, PurePosixPath
from typing import IO

from podbake.core.cache import Cache
from podbake.core.errors import InputError, PodbakeError
from podbake.core.manifest import DATA_PATH
from podbake.core.progress import SILENT, Progress
from podbake.images.image import SYSTEM_PATH, Image
from podbake.images.launch import Mount, Outcome, forwarding_signals
from podbake.images.rootfs import held_rootfs

_HOST_FILES = ("/etc/resolv.conf", "/etc/hosts")
_OUTPUT_TAIL = 64 << 10
HINT = "Install bubblewrap and allow user namespaces, or start Docker."


@once
def why_unavailable() -> str | None:
    """Why bubblewrap cannot run here; None if it can."""
    if not sys.platform.startswith("linux") or not shutil.which("bwrap"):
        return "bubblewrap is not installed"
    trial = ["bwrap", "--unshare-all", "--unshare-user", "--ro-bind", "/", "/", "--proc", "/proc"]
    done = subprocess.run([*trial, "--dev", "/dev", "true"], capture_output=True, text=True)
    return f"bubblewrap cannot start ({done.stderr.strip()})" if done.returncode else None


def command_line(
    root: Path,
    command: Sequence[str],
    *,
    env: Mapping[str, str] | None = None,
    mounts: Sequence[Mount] = (),
    network: bool = False,
    user: tuple[int, int] = (0, 0),
    workdir: str = "/",
    as_init: bool = False,
) -> list[str]:
    """The bubblewrap call that runs a command in a read-only root, with an empty /tmp and /cache.

    `env` stands on the command line, where other users can read it. Pass secrets to the process
    itself, and leave `env` out: bubblewrap then hands its own environment on.
    """
    if reason := why_unavailable():
        raise PodbakeError(f"cannot run inside the image: {reason}", HINT)
    if network:
        hosts = [Mount(Path(path), path) for path in _HOST_FILES if os.path.exists(path)]
        mounts = [*hosts, *mounts]
    targets = {PurePosixPath(path) for path in ("/proc", "/dev", "/tmp", DATA_PATH)}
    targets |= {PurePosixPath(mount.target) for mount in mounts}
    line = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--unshare-user"]
    line += ["--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    line += ["--uid", str(user[0]), "--gid", str(user[1])]
    line += ["--share-net"] if network else []
    line += ["--as-pid-1"] if as_init else []
    line += _image_binds(root, PurePosixPath("/"), targets)
    line += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--tmpfs", DATA_PATH]
    for mount in sorted(mounts, key=lambda mount: len(mount.target)):
        line += ["--bind" if mount.writable else "--ro-bind", str(mount.source), mount.target]
    line += ["--remount-ro", "/", "--chdir", workdir]
    if env is not None:
        line.append("--clearenv")
        for name, value in {"PATH": SYSTEM_PATH, **env}.items():
            line += ["--setenv", name, value]
    return [*line, "--", *command]


def _image_binds(root: Path, folder: PurePosixPath, targets: set[PurePosixPath]) -> list[str]:
    """A mount point cannot be made in a read-only folder, so such a folder is bound in parts."""
    line = []
    for child in sorted((root / folder.relative_to("/")).iterdir()):
        inside = folder / child.name
        if inside in targets:
            continue
        if child.is_symlink():
            line += ["--symlink", os.readlink(child), str(inside)]
        elif child.is_dir() and any(inside in target.parents for target in targets):
            line += ["--dir", str(inside), *_image_binds(root, inside, targets)]
        else:
            line += ["--ro-bind", str(child), str(inside)]
    return line


def _user(image: Image) -> tuple[int, int]:
    """Every file belongs to whoever runs the sandbox, so a named user is just "not root"."""
    user, _, group = (image.settings.user or "0").partition(":")
    uid = int(user) if user.isdecimal() else 0 if user == "root" else 65534
    return uid, int(group) if group.isdecimal() else 0


def run_captured(
    image: Image, root: Path, command: Sequence[str], env: Mapping[str, str], timeout: float
) -> Outcome:
    """Run a command in the image's `rootfs`, as its user and without a network."""
    line = command_line(root, command, env={**image.settings.environment, **env}, user=_user(image))
    with tempfile.TemporaryFile() as log:
        try:
            status: int | None = subprocess.run(
                line, stdin=subprocess.DEVNULL, stdout=log, stderr=log, timeout=timeout
            ).returncode
        except subprocess.TimeoutExpired:
            status = None
        log.seek(max(0, os.fstat(log.fileno()).st_size - _OUTPUT_TAIL))
        return Outcome(status, log.read().decode(errors="replace"))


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
) -> int:
    """What `docker run --network host` does, on this terminal or into `output`."""
    arguments = [*image.settings.entrypoint, *(command or image.settings.cmd)]
    if not arguments:
        raise InputError(f"{image.origin} has no entrypoint", "Name a command after `--`.")
    data.mkdir(parents=True, exist_ok=True)
    with cache.in_use(), held_rootfs(image.layers, cache, progress) as root:
        line = command_line(
            root,
            arguments,
            mounts=[Mount(data, DATA_PATH, writable=True), *mounts],
            network=True,
            user=_user(image),
            workdir=image.settings.workdir,
            as_init=True,
        )
        return _wait_passing_signals(line, {**image.settings.environment, **(env or {})}, output)


def _wait_passing_signals(line: list[str], env: dict[str, str], output: IO[bytes] | None) -> int:
    """bubblewrap dies of a signal without passing it on, so signals go to its child."""
    reading, writing = os.pipe()
    with open(reading, "rb") as info:
        try:
            process = subprocess.Popen(
                [line[0], "--info-fd", str(writing), *line[1:]],
                env=env,
                stdout=output,
                stderr=output,
                pass_fds=[writing],
                start_new_session=True,
            )
        finally:
            os.close(writing)
        child = json.loads(info.read() or "{}").get("child-pid", process.pid)

    def send(number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(child, number)

    with forwarding_signals(send):
        return process.wait()
