"""Building a venv on this machine from a lock."""

import glob
import os
import platform
import shutil
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from podbake.core.cache import Cache
from podbake.core.errors import InputError, PodbakeError
from podbake.core.files import file_lock, write_atomic
from podbake.core.manifest import DATA_PATH, own_manifest
from podbake.core.platform import Platform
from podbake.core.progress import SILENT, Progress
from podbake.resolver.compiler import Compiler
from podbake.resolver.lock import Lock, Pin, read_lock
from podbake.resolver.profile import Venv
from podbake.resolver.sources import Sources, user_sources
from podbake.resolver.torch import bind_torch, refuse_wrong_packages

if TYPE_CHECKING:
    from podbake.resolver.wheels import Wheel

# Written last: the pins digest of the lock that the venv was built from.
_MARKER = "podbake-lock.sha256"


def home_venv(name: str) -> Path:
    return Path.home() / ".podbake" / "venvs" / name


def find_lock(name: str) -> Path | None:
    """The lock that this image ships for a venv, or on a host the built-in profiles'."""
    from podbake.resolver.loader import BUILT_IN

    if manifest := own_manifest():
        record = manifest.venvs.get(name)
        return Path(record.lock) if record and record.lock else None
    return min(BUILT_IN.glob(f"*/{glob.escape(name)}.lock"), default=None)


def is_built(folder: Path) -> bool:
    return (folder / _MARKER).is_file() and (folder / "bin/python").exists()


def built_from(folder: Path) -> str | None:
    """The `Lock.pins_digest` of a whole venv that podbake built."""
    return (folder / _MARKER).read_text(encoding="utf-8") if is_built(folder) else None


def _install(lock: Lock, folder: Path, sources: Sources, progress: Progress, log: bool) -> None:
    from podbake.resolver.uvtool import index_options, run_uv_apart

    wanted, running = lock.python or Platform.python, f"{sys.version_info[0]}.{sys.version_info[1]}"
    python = sys.executable if wanted == running else wanted
    run_uv_apart(["venv", "--no-project", "--relocatable", "--python", python, folder], sources)
    binding = bind_torch(lock.torch, sources, progress)
    command = ["pip", "install", "--python", str(folder), "--no-deps", "--require-hashes"]
    command += ["--only-binary", ":all:", *index_options(sources), *binding.options, "-r", "-"]
    command += ["--no-cache"] if sources.no_index else []  # It would only be a second copy.
    on_hand = sources.local_wheels_by_name()
    command += [
        f"--no-binary={name}" for name in (*lock.built, *lock.compiled) if name not in on_hand
    ]
    lines = (
        " ".join([pin.exact, *(f"--hash=sha256:{value}" for value in pin.hashes)])
        for pin in lock.pins.values()
    )
    run_uv_apart(command, binding.sources, stdin="\n".join(lines), show_log=log)


def build_venv(
    lock_path: Path,
    into: Path,
    *,
    sources: Sources | None = None,
    progress: Progress = SILENT,
    show_log: bool = False,
) -> bool:
    """Make `into` hold exactly the lock. It is replaced whole or not at all; False if it did."""
    return _build(read_lock(lock_path), lock_path, into, sources, progress, show_log)


def _build(
    lock: Lock,
    lock_path: Path,
    into: Path,
    sources: Sources | None,
    progress: Progress,
    show_log: bool = False,
) -> bool:
    into = into.resolve()
    into.parent.mkdir(parents=True, exist_ok=True)
    partial = into.with_name(f".{into.name}.partial")
    with file_lock(into.with_name(f".{into.name}.lock")):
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


def _runs_here(target: Platform) -> bool:
    library, version = platform.libc_ver()
    here = (sys.platform, platform.machine(), library) == (
        "linux",
        target.architecture.machine,
        "glibc",
    )
    return here and replace(target, glibc=version).runs(target)


def _host_compiler(venv: Venv) -> Compiler:
    from podbake.resolver.compiling import HostCompiler
    from podbake.resolver.uvtool import UvError, run_uv_apart

    wanted = venv.target.python
    if wanted == f"{sys.version_info[0]}.{sys.version_info[1]}":
        return HostCompiler(sys.executable)
    try:
        return HostCompiler(run_uv_apart(["python", "find", wanted], user_sources()).strip())
    except UvError:
        raise InputError(
            f"venv {venv.name} needs Python {wanted}, which this machine lacks",
            f"Install it, as with `uv python install {wanted}`.",
        ) from None


def _marked(lock: Lock, wheels: "Mapping[str, Wheel]") -> Lock:
    """With the hashes of the wheels that only this machine has."""
    own = (wheel for wheel in wheels.values() if wheel.sha256 not in lock.pins[wheel.name].hashes)
    pins = {wheel.name: Pin(wheel.name, wheel.version, frozenset([wheel.sha256])) for wheel in own}
    return replace(lock, pins={**lock.pins, **pins})


def build_profile_venv(venv: Venv, into: Path, cache: Cache, progress: Progress = SILENT) -> bool:
    """`build_venv` with the profile's own sources and local projects."""
    from podbake.resolver.fetch import obtain
    from podbake.resolver.freshness import lock_source, require_current
    from podbake.resolver.locate import sources_of
    from podbake.resolver.wheels import WheelStore

    lock = require_current(venv)
    refuse_wrong_packages(venv, lock)
    if built_from(into) == lock.pins_digest:
        return False
    # Where the image's own wheels run, they are used: the same files, fetched once.
    same_wheels, sources = _runs_here(venv.target), sources_of(venv)
    own = {*lock.built, *lock.origins, *sources.bound, *lock.indexes}
    pins = [pin for name, pin in lock.pins.items() if same_wheels or name in own]
    may_compile = lock.compiled or lock.adopted or lock.origins
    compiler = _host_compiler(venv) if may_compile else None
    wheels = obtain(venv, lock, pins, WheelStore(cache), progress, compiler=compiler)
    with cache.scratch() as scratch:
        for wheel in wheels.values():
            (scratch / wheel.filename).symlink_to(wheel.path)
        sources = sources.with_links([str(scratch)], only=same_wheels)
        with progress.step(f"Installing {len(lock.pins)} packages"):
            return _build(_marked(lock, wheels), lock_source(venv), into, sources, progress)


def build_named_venv(
    profile: str, name: str, into: Path | None, progress: Progress = SILENT
) -> tuple[Path, bool]:
    """One venv of a profile, or of the image that this runs in: its folder, and if it is new."""
    if (manifest := own_manifest()) and manifest.profile == profile:
        if not (lock := find_lock(name)):
            raise InputError(f"this image ships no lock for {name}", "See GET /v1/manifest.")
        into = into or Path(os.environ.get("PODBAKE_DATA", DATA_PATH), "venvs", name)
        return into, build_venv(lock, into, progress=progress, show_log=True)
    from podbake.resolver.loader import load_profile
    from podbake.resolver.profile_reading import did_you_mean
    from podbake.resolver.resolve import write_missing_lock

    loaded, cache, into = load_profile(profile), Cache.default(), into or home_venv(name)
    if name not in loaded.venvs:
        raise InputError(f"{loaded.path}: no venv {name}; {did_you_mean(name, [*loaded.venvs])}")
    with cache.in_use():
        venv = loaded.venvs[name]
        compiler = _host_compiler(venv) if venv.build_packages else None
        write_missing_lock(venv, cache, progress, compiler=compiler)
        return into, build_profile_venv(venv, into, cache, progress)


if __name__ == "__main__":
    try:
        build_venv(Path(sys.argv[1]), Path(sys.argv[2]), show_log=True)
    except PodbakeError as failure:
        sys.exit(f"error: {failure.message}\nhint: {failure.hint}")
