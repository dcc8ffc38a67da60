"""Building a venv on this machine from a lock."""

import fcntl
import platform
import shutil
import sys
from pathlib import Path

from podbake.core.cache import Cache
from podbake.core.errors import InputError, PodbakeError
from podbake.core.files import write_atomic
from podbake.core.manifest import own_manifest
from podbake.core.progress import SILENT, Progress
from podbake.resolver.cuda import refuse_wrong_packages
from podbake.resolver.lock import Lock, read_lock
from podbake.resolver.profile import Target, Venv
from podbake.resolver.sources import Sources, user_sources

# Written last: the pins digest of the lock that the venv was built from.
_MARKER = "podbake-lock.sha256"


def home_venv(name: str) -> Path:
    return Path.home() / ".podbake" / "venvs" / name


def find_lock(name: str) -> Path | None:
    """The lock that this image ships for a venv, or on a host the built-in profiles'."""
    if manifest := own_manifest():
        record = manifest.venvs.get(name)
        return Path(record.lock) if record and record.lock else None
    from podbake.resolver.loader import BUILT_IN

    locks = (BUILT_IN / profile / f"{name}.lock" for profile in ("ocr", "vllm"))
    return next(filter(Path.is_file, locks), None)


def is_built(folder: Path) -> bool:
    return (folder / _MARKER).is_file() and (folder / "bin/python").exists()


def built_from(folder: Path) -> str | None:
    """The `Lock.pins_digest` of a whole venv that podbake built."""
    return (folder / _MARKER).read_text(encoding="utf-8") if is_built(folder) else None


def _install(lock: Lock, folder: Path, sources: Sources, progress: Progress, log: bool) -> None:
    from podbake.resolver.torch_index import bind_torch
    from podbake.resolver.uvtool import index_options, run_uv

    wanted, running = lock.python or Target.python, f"{sys.version_info[0]}.{sys.version_info[1]}"
    python = sys.executable if wanted == running else wanted
    run_uv(["venv", "--no-project", "--relocatable", "--python", python, folder], sources)
    binding = bind_torch(lock.torch, sources, progress)
    command = ["pip", "install", "--python", str(folder), "--no-deps", "--require-hashes"]
    command += ["--only-binary", ":all:", *index_options(sources), *binding.options, "-r", "-"]
    command += ["--no-cache"] if sources.no_index else []  # It would only be a second copy.
    on_hand = {wheel.name.partition("-")[0].replace("_", "-") for wheel in sources.local_wheels()}
    command += [f"--no-binary={name}" for name in lock.built.keys() - on_hand]
    lines = (
        " ".join([pin.exact, *(f"--hash=sha256:{value}" for value in pin.hashes)])
        for pin in lock.pins.values()
    )
    run_uv(command, binding.sources, stdin="\n".join(lines), show_log=log)


def build_venv(
    lock_path: Path,
    into: Path,
    *,
    sources: Sources | None = None,
    progress: Progress = SILENT,
    show_log: bool = False,
) -> bool:
    """Make `into` hold exactly the lock. It is replaced whole or not at all; False if it did."""
    lock, into = read_lock(lock_path), into.resolve()
    into.parent.mkdir(parents=True, exist_ok=True)
    partial = into.with_name(f".{into.name}.partial")
    with into.with_name(f".{into.name}.lock").open("a") as guard:
        fcntl.flock(guard, fcntl.LOCK_EX)
        if built_from(into) == lock.pins_digest:
            return False
        if into.exists() and any(into.iterdir()) and not (into / _MARKER).exists():
            raise InputError(
                f"{into} is not empty, and podbake did not build it",
                "Remove it, or choose another folder.",
            )
        shutil.rmtree(partial, ignore_errors=True)
        try:
            _install(lock, partial, sources or user_sources(), progress, show_log)
            write_atomic(partial / _MARKER, lock.pins_digest)
            shutil.rmtree(into, ignore_errors=True)
            partial.rename(into)
        except PodbakeError as error:
            raise PodbakeError(
                f"{lock_path}: cannot build the venv: {error.message}",
                error.hint or "Check the network, and the index that pip or uv is set to.",
            ) from None
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return True


def _runs_here(target: Target) -> bool:
    library, version = platform.libc_ver()
    here = (sys.platform, platform.machine(), library) == ("linux", "x86_64", "glibc")
    return here and Target(target.python, version).runs(target)


def build_profile_venv(venv: Venv, into: Path, cache: Cache, progress: Progress = SILENT) -> bool:
    """`build_venv` with the profile's own sources and local projects."""
    from podbake.resolver.freshness import require_current
    from podbake.resolver.locate import sources_of
    from podbake.resolver.wheels import WheelStore, obtain

    lock = require_current(venv)
    refuse_wrong_packages(venv, lock)
    if built_from(into) == lock.pins_digest:
        return False
    # Where the image's own wheels run, they are used: the same files, fetched once.
    same_wheels = _runs_here(venv.target)
    pins = [pin for name, pin in lock.pins.items() if same_wheels or name in lock.built]
    with cache.scratch() as scratch:
        for wheel in obtain(venv, lock, pins, WheelStore(cache), progress).values():
            (scratch / wheel.filename).symlink_to(wheel.path)
        sources = sources_of(venv).with_links([str(scratch)], only=same_wheels)
        with progress.step(f"Installing {len(lock.pins)} packages"):
            return build_venv(venv.lock_path, into, sources=sources, progress=progress)


if __name__ == "__main__":
    try:
        build_venv(Path(sys.argv[1]), Path(sys.argv[2]), show_log=True)
    except PodbakeError as failure:
        sys.exit(f"error: {failure.message}\nhint: {failure.hint}")
