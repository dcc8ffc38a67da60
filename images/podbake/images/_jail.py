"""The sandbox's own process: python -I -S _jail.py DESCRIPTOR. `sandbox` is its only caller.

It enters a user namespace, lays an overlay on a root, gives the files their real owners, and runs
one command there as process 1. It needs a fresh, single-threaded process, so it is a script, and
it imports only the standard library. Its plan arrives as JSON, which keeps secrets out of `ps`.
"""

import ctypes
import fcntl
import json
import os
import signal
import socket
import stat
import struct
import subprocess
import sys
import termios
import warnings  # noqa: F401 (execvpe would import it, once the host's files are gone)
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

Plan = dict[str, Any]
CANNOT_START = 125  # as Docker
_NEW_MOUNTS, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_NEW_PIDS_IPC_AND_HOSTNAME = 0x20000000 | 0x08000000 | 0x04000000
_READ_ONLY, _SAFE, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 14, 32, 4096, 16384, 1 << 18
_DETACH, _ON_PARENTS_DEATH, _DROP_CAPABILITY = 2, 1, 24
_PIDFD_OPEN = 434  # which conda's and uv's Pythons do not offer
_PIVOT_ROOT = {"x86_64": 155, "aarch64": 41}
# Docker's, but for making devices: by their numbers in capability.h.
_CAPABILITIES = {0, 1, 3, 4, 5, 6, 7, 8, 10, 13, 18, 29, 31}
_DEVICES = {"null": (1, 3), "zero": (1, 5), "full": (1, 7), "random": (1, 8), "urandom": (1, 9)}
_libc = ctypes.CDLL(None, use_errno=True)


def _call(name: str, *arguments: object) -> None:
    encoded = (os.fsencode(each) if isinstance(each, str) else each for each in arguments)
    if getattr(_libc, name)(*encoded):
        raise OSError(number := ctypes.get_errno(), f"{name}: {os.strerror(number)}")


def _mount(source: str, target: str, kind: str | None, flags: int = 0, options: str = "") -> None:
    _call("mount", source, target, kind, ctypes.c_ulong(flags), options or None)


def _protect(target: str) -> None:
    kept = os.statvfs(target).f_flag & _SAFE  # a namespace may not clear these
    _mount("", target, None, _REMOUNT | _BIND | _READ_ONLY | kept)


def _map_ids(maps: dict[str, list[list[int]]]) -> None:
    """Only a process that stays outside the namespace may map more than one id."""
    reading, writing = os.pipe()
    if not (mapper := os.fork()):
        os.close(writing)
        if os.read(reading, 1):
            _write_maps(os.getppid(), maps)
        os._exit(0)
    _call("unshare", _NEW_USERS)
    os.write(writing, b"1")
    if os.waitpid(mapper, 0)[1]:
        os._exit(CANNOT_START)


def _write_maps(pid: int, maps: dict[str, list[list[int]]]) -> None:
    for kind, ranges in maps.items():
        numbers = [" ".join(map(str, each)) for each in ranges]
        if os.geteuid() and ranges[1:]:
            subprocess.run([f"new{kind}map", str(pid), *" ".join(numbers).split()], check=True)
            continue
        files = {"setgroups": "deny"} if os.geteuid() and kind == "gid" else {}
        for name, text in {**files, f"{kind}_map": "\n".join(numbers)}.items():
            with open(f"/proc/{pid}/{name}", "w") as stream:
                stream.write(text)


def _enter(maps: dict[str, list[list[int]]], emulator: str | None = None) -> None:
    if emulator and any(ranges[0][0] for ranges in maps.values()):
        # Only a namespace that has a root can register one, so this one goes inside such a one.
        _enter({kind: [[0, ranges[0][1], 1]] for kind, ranges in maps.items()}, emulator)
        maps, emulator = {kind: [[ranges[0][0], 0, 1]] for kind, ranges in maps.items()}, None
    _map_ids(maps)
    _call("unshare", _NEW_MOUNTS)
    _mount("", "/", None, _RECURSIVE | _PRIVATE)
    if emulator:
        _mount("binfmt_misc", "/proc/sys/fs/binfmt_misc", "binfmt_misc")
        with open("/proc/sys/fs/binfmt_misc/register", "w") as stream:
            stream.write(emulator)


def _lay_root(plan: Plan) -> bool:
    """Make ./root, and say if it is an overlay. A copy serves where none can be had."""
    for name in ("root", "upper", "work"):
        os.mkdir(name)
    os.symlink(plan["root"], "lower")  # whatever its name holds, it is no option of the mount
    for number, folder in enumerate(plan["lower"]):
        os.symlink(folder, str(number))
    try:
        if plan["ids"] and not plan["whole"]:
            lower = ":".join(["lower", *map(str, range(len(plan["lower"])))])
            options = f"lowerdir={lower},upperdir=upper,workdir=work,userxattr"
            _mount("overlay", "root", "overlay", 0, options)
            return True
    except OSError:
        if not plan["keep"]:
            raise
    subprocess.run(["cp", "-a", "--reflink=auto", "lower/.", "root"], check=True)
    return False


@contextmanager
def _inside_root() -> Iterator[None]:
    """So that no link of the image can lead to the host's files."""
    host, here = os.open("/", os.O_PATH), os.open(".", os.O_PATH)
    os.chroot("root")
    os.chdir("/")
    try:
        yield
    finally:
        os.fchdir(host)
        os.chroot(".")
        os.fchdir(here)


def _make_place(path: str, is_folder: bool, made: list[str]) -> str:
    path = os.path.realpath(path)
    if not os.path.lexists(path):
        _make_place(os.path.dirname(path), True, made)
        os.mkdir(path) if is_folder else os.close(os.open(path, os.O_CREAT, 0o644))
        made.append(path)
    return path


def _prepare(plan: Plan) -> list[str]:
    """Restore owners and modes, and make the mount points. Gives those that were not there."""
    made: list[str] = []
    with _inside_root():
        for path, user, group, mode in plan["owners"]:
            os.lchown(path, user, group)
            if not os.path.islink(path):
                os.chmod(path, mode)
        plan["workdir"] = _make_place(plan["workdir"], True, made)
        plan["system"] = [_make_place(path, True, made) for path in ("/proc", "/dev")]
        for mount in plan["mounts"]:
            mount[1] = _make_place(mount[1], mount[3], made)
    return made


def _mount_system(proc: str, dev: str) -> None:
    _mount("proc", proc, "proc", _SAFE)
    # Root inside may be the host's root, whom these obey.
    for path in filter(
        os.path.exists, (f"{proc}/{n}" for n in ("sys", "sysrq-trigger", "irq", "bus"))
    ):
        _mount(path, path, None, _BIND | _RECURSIVE)
        _protect(path)
    _mount("tmpfs", dev, "tmpfs", 0, "mode=755")
    for name in (*_DEVICES, "tty"):
        os.close(os.open(f"{dev}/{name}", os.O_CREAT))
        _mount(f"/dev/{name}", f"{dev}/{name}", None, _BIND)
    links = {"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"}
    for name, descriptor in links.items():
        os.symlink(f"/proc/self/fd{descriptor}", f"{dev}/{name}")
    for name in ("shm", "pts"):
        os.mkdir(f"{dev}/{name}")
    os.chmod(f"{dev}/shm", 0o1777)
    _mount("devpts", f"{dev}/pts", "devpts", 0, "newinstance,ptmxmode=666")
    os.symlink("pts/ptmx", f"{dev}/ptmx")


def _confine(plan: Plan) -> None:
    _call("unshare", _NEW_MOUNTS | (0 if plan["network"] else _NEW_NETWORK))
    if not plan["network"]:  # as in Docker, any user may listen on port 80
        with suppress(OSError), open("/proc/sys/net/ipv4/ip_unprivileged_port_start", "w") as low:
            low.write("0")
    _mount("root", "root", None, _BIND)
    _mount_system(*(f"root{path}" for path in plan["system"]))
    for path in plan["writable"] or ():
        _mount(f"root{path}", f"root{path}", None, _BIND)
    for source, target, writable, is_folder in plan["mounts"]:
        with _inside_root():  # again, as it may lie in an earlier mount
            target = _make_place(target, is_folder, [])
        if source:
            _mount(source, f"root{target}", None, _BIND | _RECURSIVE)
        else:
            _mount("tmpfs", f"root{target}", "tmpfs", 0, "mode=1777")
        if not writable:
            _protect(f"root{target}")
    if plan["writable"] is not None:
        _protect("root")
    socket.sethostname("podbake")
    if not plan["network"]:
        with socket.socket() as handle:  # bring the loopback up
            fcntl.ioctl(handle, 0x8914, struct.pack("16sH22x", b"lo", 0x41))
    os.chdir("root")
    _call("syscall", _PIVOT_ROOT[os.uname().machine], ".", ".")
    _call("umount2", ".", _DETACH)


def _copy_in(plan: Plan) -> None:
    """Without namespaces there are no mounts: root puts copies in their place."""
    for source, target, _, _ in plan["mounts"]:
        subprocess.run(["cp", "-aT", source, f"root{target}"], check=True)
    for name, numbers in _DEVICES.items():
        os.mknod(path := f"root/dev/{name}", stat.S_IFCHR, os.makedev(*numbers))
        os.chmod(path, 0o666)


def _announce(descriptor: int) -> None:
    """Hand the caller this process, now that it is confined, so that others can join it."""
    with socket.socket(fileno=descriptor) as channel:
        socket.send_fds(channel, [b"1"], [_libc.syscall(_PIDFD_OPEN, os.getpid(), 0)])


def _execute(plan: Plan) -> None:
    if not plan.get("join"):
        _confine(plan) if plan["ids"] else os.chroot("root")
    if plan.get("announce"):
        _announce(plan["announce"])
    for capability in set(range(64)) - _CAPABILITIES if plan["ids"] else ():
        _libc.prctl(_DROP_CAPABILITY, capability, 0, 0, 0)
    os.chdir(plan["workdir"])
    user, group, groups = plan["user"]
    with suppress(OSError):  # a namespace of one id has no other groups
        os.setgroups(groups)
    os.setgid(group)
    os.setuid(user)
    _libc.prctl(_ON_PARENTS_DEATH, signal.SIGKILL, 0, 0, 0)
    os.setsid()
    if plan["terminal"]:
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    # What Python or our caller ignores would stay ignored, as it never does under an engine.
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        os.execvpe(plan["command"][0], plan["command"], plan["env"])
    except OSError as error:
        print(f"{plan['command'][0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def _run(plan: Plan) -> int:
    """Passes signals on. SIGUSR1, which the caller's death sends too, kills the command."""
    if plan.get("join"):
        everything = _NEW_USERS | _NEW_MOUNTS | _NEW_NETWORK | _NEW_PIDS_IPC_AND_HOSTNAME
        _call("setns", plan["join"], everything)
        os.close(plan["join"])
    elif plan["ids"]:
        _call("unshare", _NEW_PIDS_IPC_AND_HOSTNAME)
    awaited = {signal.SIGCHLD, signal.SIGUSR1, signal.SIGINT, signal.SIGTERM, signal.SIGWINCH}
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    if not (child := os.fork()):
        _execute(plan)
    if plan.get("announce"):
        os.close(plan["announce"])
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        if (number := signal.sigwait(awaited)) != signal.SIGCHLD:
            os.kill(child, signal.SIGKILL if number == signal.SIGUSR1 else number)
    status = os.waitstatus_to_exitcode(ended[1])
    return status if status >= 0 else 128 - status


def _described(top: str, path: str = "") -> Iterator[list[object]]:
    status = os.lstat(place := top + path)
    is_folder = stat.S_ISDIR(status.st_mode)
    opaque = is_folder and "user.overlay.opaque" in os.listxattr(place)
    yield [path or "/", status.st_mode, status.st_uid, status.st_gid, status.st_ino, opaque]
    for name in sorted(os.listdir(place)) if is_folder else ():
        yield from _described(top, f"{path}/{name}")


def _reclaim(folder: str) -> None:
    """Make everything the caller's, who may not be root, to read and to remove."""
    for parent, folders, files in os.walk(folder):
        for path in (os.path.join(parent, name) for name in (*folders, *files)):
            os.lchown(path, 0, 0)
            if not os.path.islink(path):
                os.chmod(path, 0o700)


def _keep_changes(plan: Plan, made: list[str], overlay: bool) -> None:
    with _inside_root():
        for path in reversed(made):
            with suppress(OSError):  # the command has put something in it
                os.rmdir(path) if os.path.isdir(path) else os.unlink(path)
    if overlay:
        _call("umount2", "root", _DETACH)
    else:
        os.rename("root", "upper")
    entries = list(_described("upper"))
    entries[0][-1] = not overlay  # a whole copy hides all that lies below, as an opaque folder does
    with open("changes.json", "w") as stream:
        json.dump(entries, stream)


def main(plan: Plan) -> int:
    os.umask(0o022)
    if plan.get("join"):
        return _run(plan)
    os.chdir(plan["work"])
    if plan["ids"]:
        _enter(plan["ids"], plan.get("emulator"))
    if not plan["command"]:
        _reclaim(".")
        return 0
    _libc.prctl(_ON_PARENTS_DEATH, signal.SIGUSR1, 0, 0, 0)
    if not plan["keep"]:
        _mount("tmpfs", plan["work"], "tmpfs", 0, "mode=700")
        os.chdir(plan["work"])
    try:
        overlay = _lay_root(plan)
        made = _prepare(plan)
        if not plan["ids"]:
            _copy_in(plan)
        status = _run(plan)
        if plan["keep"] and not status:
            _keep_changes(plan, made, overlay)
    finally:
        if plan["keep"] and os.getpid() == plan["pid"]:
            _libc.umount2(b"root", _DETACH)
            _reclaim(".")
    return status


if __name__ == "__main__":
    with open(int(sys.argv[1]), "rb") as source:
        given = {**json.load(source), "pid": os.getpid()}
    try:
        os._exit(main(given))
    except (OSError, subprocess.CalledProcessError) as failure:
        print(f"the sandbox failed: {failure}", file=sys.stderr, flush=True)
        os._exit(CANNOT_START)
