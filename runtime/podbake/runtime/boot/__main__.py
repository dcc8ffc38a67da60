"""python -m podbake.runtime.boot [COMMAND...]: serve, or run the command, under an init."""

import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress

from podbake.runtime.bootlog import phase

_PASSED_ON = {
    *(signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH),
}
_HUB_CACHE = ".cache/huggingface/hub"
_DRIVER = "/usr/local/nvidia"  # where GKE and its kin mount the node's driver


def fork_under_init() -> None:
    """Return in a new child. This process stays as its init, and exits with its status.

    The server cannot be process 1 itself: the kernel drops that one's unhandled signals, and
    reaping orphans would take the exit statuses of its own workers.
    """
    watched = {*_PASSED_ON, signal.SIGCHLD}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    child = os.fork()
    if child == 0:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        return
    while True:
        received = signal.sigwaitinfo(watched)
        if received.si_signo == signal.SIGCHLD:
            _reap(child)
        elif received.si_code <= 0:  # from a process; a terminal's reach the child directly
            with suppress(ProcessLookupError):
                os.kill(child, received.si_signo)


def _reap(child: int) -> None:
    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if ended[0] == child:
            code = os.waitstatus_to_exitcode(ended[1])
            os._exit(code if code >= 0 else 128 - code)


def _usable(folder: str) -> bool:
    with suppress(OSError):
        os.makedirs(folder, mode=0o700, exist_ok=True)
    return os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)


def writable_environment(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables to change, so that any user can write under a read-only root."""
    uid = os.getuid()
    wanted = environ.get("PODBAKE_DATA") or "/cache"
    candidates = (wanted, f"/tmp/podbake-{uid}", f"/dev/shm/podbake-{uid}")
    data = next(filter(_usable, candidates), wanted)
    changes = {} if data == wanted else {"PODBAKE_DATA": data}
    for name, default, folder in (("HOME", f"{data}/home", "home"), ("TMPDIR", "/tmp", "tmp")):
        # An earlier run on this volume may have made the folder as another user.
        choices = (environ.get(name) or default, f"{data}/{folder}", f"{data}/{folder}-{uid}")
        changes[name] = next(filter(_usable, choices), choices[0])
    # With no passwd entry, getpass.getuser() raises, and torch calls it on import.
    changes["USER"] = environ.get("USER") or "podbake"
    return changes


def driver_environment(environ: Mapping[str, str], mount: str = _DRIVER) -> dict[str, str]:
    """The variables to change, so that a mounted driver is found after what they name already.

    An image with CUDA sets them itself, but a pod's spec may replace them.
    """
    changes = {}
    for name, folders in (("LD_LIBRARY_PATH", ("lib", "lib64")), ("PATH", ("bin",))):
        value = environ.get(name, os.defpath if name == "PATH" else "")
        mounted = filter(os.path.isdir, (f"{mount}/{folder}" for folder in folders))
        if missing := [folder for folder in mounted if folder not in value.split(os.pathsep)]:
            changes[name] = os.pathsep.join(filter(None, [value, *missing]))
    return changes


def link_weights(before: Mapping[str, str], changes: Mapping[str, str]) -> None:
    """Show the weights of a folder that cannot be written in the folder that stands in for it."""
    if data := changes.get("PODBAKE_DATA"):
        volume = os.path.abspath(before.get("PODBAKE_DATA") or "/cache")
        if os.path.isdir(f"{volume}/models"):
            with suppress(OSError):  # an earlier boot made it
                os.symlink(f"{volume}/models", f"{data}/models")
        _link_files(f"{volume}/downloads", f"{data}/downloads")
    if (home := before.get("HOME")) and home != changes["HOME"]:
        _link_files(f"{home}/{_HUB_CACHE}", f"{changes['HOME']}/{_HUB_CACHE}")


def _link_files(cache: str, stand_in: str) -> None:
    """File by file, in folders of our own, as a library writes locks and new files among them."""
    for folder, _, names in os.walk(os.path.abspath(cache)):
        place = os.path.join(stand_in, os.path.relpath(folder, cache))
        for name in names:
            if not name.endswith((".lock", ".incomplete")):
                with suppress(OSError):
                    os.makedirs(place, exist_ok=True)
                    os.symlink(os.path.join(folder, name), os.path.join(place, name))


def _run(command: list[str]) -> int:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"error: {command[0]}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126


def _serve() -> int:
    import asyncio

    from podbake.core.errors import PodbakeError
    from podbake.runtime.api import create_app, serve
    from podbake.runtime.settings import SettingsStore

    phase("runtime imported")
    try:
        asyncio.run(serve(create_app(SettingsStore(defaults={"host": "0.0.0.0"}))))
    except PodbakeError as error:
        print(f"error: {error.message}", file=sys.stderr)
        if error.hint:
            print(f"hint: {error.hint}", file=sys.stderr)
        return error.exit_status
    return 0


def main(command: list[str]) -> int:
    if not command:
        # Until the server takes these over there is nothing to drain.
        for stop in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop, lambda *_: os._exit(0))
    fork_under_init()
    changes = writable_environment(os.environ)
    if "PODBAKE_DATA" in changes:
        phase(f"warning: the data folder is not writable, so {changes['PODBAKE_DATA']} stands in")
    link_weights(os.environ, changes)
    os.environ.update(changes)
    if command:
        return _run(command)
    phase(f"started as user {os.getuid()}, with home {os.environ['HOME']}")
    return _serve()


if __name__ == "__main__":
    # The loader reads its path once, as a process starts, so a mended one takes a new start.
    if mended := driver_environment(os.environ):
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | mended)
    sys.exit(main(sys.argv[1:]))
