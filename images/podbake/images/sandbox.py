"""Running a command over an image's files, with no daemon and no need of root.

Debian's packages, steps and compiling keep what the command changed. Checks and `run` keep nothing.
`_jail.py` is the process that does it.
"""

import json
import os
import pwd
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache as once
from pathlib import Path
from typing import Any

from podbake.core.errors import PodbakeError
from podbake.core.platform import Architecture, runs_natively
from podbake.images.accounts import Identity
from podbake.images.image import Image
from podbake.images.launch import (
    HOSTNAME,
    Mount,
    Outcome,
    Running,
)
from podbake.images.rootfs import lower_folders, real_owners

HINT = "Allow user namespaces, or start Docker."
_HOST_FILES = ("/etc/resolv.conf", "/etc/hosts")
_OUTPUT_TAIL = 64 << 10
# Each setting, with the value that forbids user namespaces and one that allows them.
_SETTINGS = {
    "kernel.apparmor_restrict_unprivileged_userns": ("1", "0"),
    "kernel.unprivileged_userns_clone": ("0", "1"),
    "user.max_user_namespaces": ("0", "15000"),
}
_PIDFD_SEND_SIGNAL = 424  # which conda's and uv's Pythons do not offer
_SYSCTL = Path("/proc/sys")
IdMaps = dict[str, list[list[int]]]


@dataclass(frozen=True)
class Job:
    command: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    user: Identity = field(default_factory=Identity)
    workdir: str = "/"
    mounts: Sequence[Mount] = ()
    network: bool = False
    architecture: Architecture | None = None  # of the root; by default this host's
    empty_folders: Sequence[str] = ()  # each is a fresh tmpfs
    writable: Sequence[str] | None = None  # if given, all else is read-only
    # Every file is then the user's, and what it writes to a mount is the caller's.
    as_caller: bool = False
    announce: int | None = None  # a socket, which is sent a pidfd of process 1
    terminal: bool = False  # its input is a pty of its own


def _subordinate(kind: str) -> list[int] | None:
    """The first range of ids that this user may hand out."""
    names = {str(os.geteuid()), *(e.pw_name for e in pwd.getpwall() if e.pw_uid == os.geteuid())}
    path = Path(f"/etc/sub{kind}")
    rows = (line.split(":") for line in (path.read_text() if path.exists() else "").split())
    found = next((row for row in rows if row[0] in names and len(row) == 3), None)
    return [1, int(found[1]), int(found[2])] if found and shutil.which(f"new{kind}map") else None


@once
def _all_ids() -> IdMaps | None:
    """The maps under which files can have any owner; None if this user has only one id."""
    maps: IdMaps = {}
    for kind, own in (("uid", os.geteuid()), ("gid", os.getegid())):
        if os.geteuid() == 0:
            rows = map(str.split, Path(f"/proc/self/{kind}_map").read_text().splitlines())
            maps[kind] = [[int(first), int(first), int(count)] for first, _, count in rows]
        elif extra := _subordinate(kind):
            maps[kind] = [[0, own, 1], extra]
        else:
            return None
    return maps


def has_owners() -> bool:
    """Whether files can have their real owners here."""
    return sys.platform.startswith("linux") and _all_ids() is not None


def why_foreign(architecture: Architecture) -> str | None:
    """Why this architecture's programs cannot run in the sandbox; None if they can."""
    try:
        _emulator(architecture)
    except PodbakeError as error:
        return f"{error.message} (qemu-user-static)"
    return None


def _emulator(architecture: Architecture | None) -> str | None:
    """The line that registers qemu for the sandbox alone, unless the host's own serves."""
    if architecture is None or runs_natively(architecture):
        return None
    hosts = _SYSCTL / "fs/binfmt_misc" / f"qemu-{architecture.machine}"
    if hosts.exists() and "F" in hosts.read_text().partition("flags:")[2].partition("\n")[0]:
        return None
    if not (program := qemu(architecture)):
        raise PodbakeError(
            f"programs for {architecture} cannot run here without qemu", "Install qemu-user-static."
        )
    magic = b"\x7fELF\2\1\1".ljust(16, b"\0") + bytes([2, 0, architecture.elf_machine, 0])
    mask = b"\xff" * 7 + b"\0" + b"\xff" * 8 + b"\xfe\xff\xff\xff"
    spelt = ("".join(f"\\x{byte:02x}" for byte in each) for each in (magic, mask))
    return ":".join(["", "qemu", "M", "", *spelt, program, "FP"])


def qemu(architecture: Architecture) -> str | None:
    names = (f"qemu-{architecture.machine}-static", f"qemu-{architecture.machine}")
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def _jail(plan: dict[str, Any], **streams: Any) -> Iterator["subprocess.Popen[bytes]"]:
    script = Path(__file__).with_name("_jail.py")
    reading, writing = os.pipe()  # secrets reach no disk
    with open(reading, "rb"):
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", script, str(reading)],
            env={"PATH": os.environ.get("PATH", os.defpath)},
            pass_fds=[reading, *(plan[key] for key in ("announce", "join") if plan.get(key))],
            start_new_session=True,
            **streams,
        )
    try:
        with open(writing, "wb") as stream:
            stream.write(json.dumps(plan).encode())
        yield process
    finally:
        process.send_signal(signal.SIGUSR1)
        process.wait()


def _process(job: Job) -> dict[str, Any]:
    return {
        "user": [job.user.uid, job.user.gid, job.user.groups],
        "workdir": job.workdir,
        "command": list(job.command),
        "env": dict(job.env),
        "terminal": job.terminal,
    }


@contextmanager
def started(
    root: Path,
    job: Job,
    keep_in: Path | None = None,
    *,
    confined: bool = True,
    whole: bool = False,
    **streams: Any,
) -> Iterator["subprocess.Popen[bytes]"]:
    """The running job, which passes signals on and is killed when the block ends.

    With `keep_in`, that empty folder gets what a successful job changed, or with `whole` all
    of the root: see `changes`.
    `streams` are those of `subprocess.Popen`. Only root can run a job that is not `confined`.
    """
    ids = None if job.as_caller else _all_ids()
    own = {"uid": [[job.user.uid, os.geteuid(), 1]], "gid": [[job.user.gid, os.getegid(), 1]]}
    hosts = [
        Mount(Path(path), path) for path in _HOST_FILES if job.network and os.path.exists(path)
    ]
    mounts: list[list[Any]] = [[None, path, True, True] for path in job.empty_folders]
    mounts += [
        [os.path.abspath(each.source), each.target, each.writable, os.path.isdir(each.source)]
        for each in (*hosts, *job.mounts)
    ]
    plan = {
        "root": str(root.absolute()),
        "lower": [str(folder) for folder in lower_folders(root.absolute())],
        "ids": (ids or own) if confined else None,
        "owners": real_owners(root) if ids else [],
        "keep": keep_in is not None,
        "whole": whole,
        "emulator": _emulator(job.architecture) if confined else None,
        "mounts": sorted(mounts, key=lambda mount: len(mount[1])),
        "writable": job.writable,
        "network": job.network,
        "announce": job.announce,
        **_process(job),
    }
    with (
        tempfile.TemporaryDirectory(prefix="podbake-") as spare,
        _jail({**plan, "work": str(keep_in or spare)}, **streams) as process,
    ):
        yield process


def run(
    root: Path, job: Job, keep_in: Path | None = None, timeout: float | None = None, **how: bool
) -> Outcome:
    """Wait for the job. `how` is as for `started`."""
    with _logged() as log, started(root, job, keep_in, **how, **log.streams) as process:
        return Outcome(_status(process, timeout), log.tail())


class _Log:
    """The end of what is written to a pipe."""

    def __init__(self, reading: int, writing: int) -> None:
        self.streams: dict[str, Any] = {"stdout": writing, "stderr": writing}
        self.streams["stdin"] = subprocess.DEVNULL
        self._reading, self._tail, self._lock = reading, b"", threading.Lock()

    def _take(self) -> bool:
        """False once nobody can write any more."""
        with self._lock, suppress(BlockingIOError):
            chunk = os.read(self._reading, 1 << 20)
            self._tail = (self._tail + chunk)[-_OUTPUT_TAIL:]
            return bool(chunk)
        return True

    def collect(self) -> None:
        with open(self._reading, "rb"):
            watch = select.poll()
            watch.register(self._reading)
            while watch.poll() and self._take():
                pass

    def tail(self) -> str:
        self._take()
        return self._tail.decode(errors="replace")


@contextmanager
def _logged() -> Iterator[_Log]:
    reading, writing = os.pipe()
    with open(writing, "wb"):
        os.chmod(writing, 0o666)  # any user may open /dev/stdout again
        os.set_blocking(reading, False)
        log = _Log(reading, writing)
        (collector := threading.Thread(target=log.collect, daemon=True)).start()
        yield log
    collector.join(1)  # a daemon that an unconfined job left may hold the pipe open


def _status(process: "subprocess.Popen[bytes]", timeout: float | None) -> int | None:
    with suppress(subprocess.TimeoutExpired):
        return process.wait(timeout)
    return None


@dataclass(frozen=True)
class _Running:
    job: Job
    jail: "subprocess.Popen[bytes]"
    log: _Log
    first: int  # a pidfd of process 1

    def wait(self, timeout: float) -> int | None:
        return _status(self.jail, timeout)

    def output(self) -> str:
        return self.log.tail()

    def signal(self, number: int) -> None:
        import ctypes

        ctypes.CDLL(None).syscall(_PIDFD_SEND_SIGNAL, self.first, int(number), None, 0)

    def execute(self, command: Sequence[str], timeout: float) -> Outcome:
        plan = {**_process(replace(self.job, command=command)), "join": self.first, "ids": True}
        with _logged() as log, _jail(plan, **log.streams) as process:
            return Outcome(_status(process, timeout), log.tail())


@contextmanager
def own_hosts() -> Iterator[Mount]:
    """The /etc/hosts that an engine would give a container with no network."""
    with tempfile.NamedTemporaryFile("w") as hosts:
        print(f"127.0.0.1 localhost {HOSTNAME}\n::1 localhost", file=hosts, flush=True)
        os.chmod(hosts.name, 0o644)
        yield Mount(Path(hosts.name), "/etc/hosts", writable=True)


def container_job(
    image: Image, user: Identity, command: Sequence[str], env: Mapping[str, str]
) -> Job:
    settings = image.settings
    environment = {"HOME": user.home, "HOSTNAME": HOSTNAME, **settings.environment, **env}
    return Job(command, environment, user, settings.workdir, architecture=image.architecture)


@contextmanager
def running(
    image: Image,
    root: Path,
    user: Identity,
    empty_folders: Sequence[str],
    command: Sequence[str],
    env: Mapping[str, str],
    mounts: Sequence[Mount] = (),
) -> Iterator[Running]:
    """A container with no network but its own loopback, which is killed when the block ends."""
    ours, theirs = socket.socketpair()
    with ours, theirs, own_hosts() as hosts, _logged() as log:
        job = container_job(image, user, command, env)
        job = replace(job, mounts=[hosts, *mounts], empty_folders=empty_folders)
        job = replace(job, announce=theirs.fileno())
        with started(root, job, **log.streams) as jail:
            theirs.close()
            if not (descriptors := socket.recv_fds(ours, 1, 1)[1]):
                jail.wait()
                raise PodbakeError(log.tail().strip() or "the sandbox failed", HINT)
            try:
                yield _Running(job, jail, log, descriptors[0])
            finally:
                os.close(descriptors[0])


def reclaim(folder: Path) -> None:
    """Make the caller's what a killed job left under other ids."""
    if os.geteuid() and (ids := _all_ids()):
        with _jail({"work": str(folder), "ids": ids, "command": []}) as process:
            process.wait()


@once
def why_unavailable() -> str | None:
    """Why the sandbox cannot start here; None if it can."""
    if not sys.platform.startswith("linux"):
        return "the sandbox needs Linux"
    with tempfile.TemporaryDirectory(prefix="podbake-") as empty:
        (root := Path(empty, "root")).mkdir()
        outcome = run(root, Job(["/absent"], as_caller=True))
    if outcome.status == 127:
        return None
    reason = outcome.output.strip().rpartition("\n")[2]
    for name, (forbidding, allowing) in _SETTINGS.items():
        setting = _SYSCTL / name.replace(".", "/")
        if setting.exists() and setting.read_text().strip() == forbidding:
            return f"user namespaces are forbidden; `sudo sysctl {name}={allowing}` allows them"
    return f"{reason}; it needs user namespaces and Linux 5.11, and in a container --privileged"


def require(purpose: str, *, owners: bool = False) -> None:
    """Refuse unless the sandbox starts, and with `owners` can give files to any user."""
    if reason := why_unavailable():
        raise PodbakeError(
            f"cannot {purpose}: {reason}", "With Docker, `make image` builds in a container."
        )
    if owners and not _all_ids():
        raise PodbakeError(
            f"cannot {purpose}: this user has no subordinate ids",
            "Install uidmap, and run `sudo usermod --add-subuids 200000-265535 --add-subgids "
            "200000-265535 $USER`.",
        )
