"""One wheel for each pin: from the cache, a folder, an address or an index, or built."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from podbake.core.cache import Cache
from podbake.core.errors import InputError
from podbake.core.files import sha256_of
from podbake.core.progress import Progress
from podbake.core.torch import TORCH_FAMILY
from podbake.resolver.compiler import Compiler
from podbake.resolver.fetcher import Fetcher
from podbake.resolver.freshness import (
    completed,
    dropped_requirements,
    lock_source,
    relock_hint,
)
from podbake.resolver.lock import Lock, Pin
from podbake.resolver.origins import Address
from podbake.resolver.profile import Venv
from podbake.resolver.requirements import requirements_of
from podbake.resolver.torch import is_flavour, refuse_cuda_build, refuse_wrong_packages
from podbake.resolver.wheels import Wheel, WheelStore

if TYPE_CHECKING:  # A warm build of wheels alone never pays for it.
    from podbake.resolver.source_builds import Source


def _is_fetched(pin: Pin, lock: Lock) -> bool:
    """Whether the lock leaves it to a file from elsewhere, not to a build."""
    is_built = any(pin.name in names for names in (lock.built, lock.compiled, lock.commits))
    return not is_built and not isinstance(lock.origins.get(pin.name), Path)


def _fetch_files(fetcher: Fetcher, pins: list[Pin]) -> None:
    def missing() -> list[Pin]:
        return [pin for pin in pins if pin.name not in fetcher.files]

    origins = {pin: fetcher.lock.origins.get(pin.name) for pin in missing()}
    fetcher.download({pin: at.file for pin, at in origins.items() if isinstance(at, Address)})
    fetcher.from_locked_addresses(missing())
    if missing():
        fetcher.from_indexes(missing())


def source_of(fetcher: Fetcher, pin: Pin, origin: Path | Address | None) -> "Source":
    """The sdist of a pin, or its commit."""
    from podbake.resolver.source_builds import file_source, git_source

    if isinstance(origin, Path):
        return file_source(str(origin), origin)
    if origin and pin.name in fetcher.lock.commits:
        return git_source(origin, fetcher.lock.commits[pin.name])
    if not (sdist := fetcher.store.get(pin, fetcher.venv.target, sdist=True)):
        if origin:
            fetcher.download({pin: origin.file})
        else:
            fetcher.from_locked_addresses([pin])
        if pin.name not in fetcher.files:
            fetcher.from_indexes([pin], sdist=True)
        sdist = fetcher.files.pop(pin.name)
    return file_source(str(pin), sdist, origin.subdirectory if origin else "")


def _build(fetcher: Fetcher, pin: Pin, compiler: Compiler | None) -> Wheel:
    from podbake.resolver.building import Builder
    from podbake.resolver.source_builds import SourceBuilds

    venv, lock, builds = fetcher.venv, fetcher.lock, SourceBuilds(fetcher, compiler)
    origin = lock.origins.get(pin.name)
    if folder := lock.folder_of(pin.name):
        wheel = builds.project(folder, pin.name, lock).wheel
    elif pin.name in lock.built:  # The lock has the wheel's own hash.
        with fetcher.store.cache.scratch() as into, fetcher.store.cache.scratch() as scratch:
            builder, backend = (
                Builder(into, fetcher.sources, fetcher.progress),
                lock.built[pin.name],
            )
            if origin:
                source = source_of(fetcher, pin, origin)
                path = builder.project(source.fetch(scratch), backend, source.label).path
            else:
                path = builder.sdist(pin, venv.target, backend).path
            if not fetcher.keep(pin, path.name, path, sha256 := sha256_of(path)):
                raise fetcher.mismatch(pin, path.name, sha256)
        return fetcher.files[pin.name]
    elif pin.name in lock.compiled:
        wheel = builds.compiled(source_of(fetcher, pin, origin), lock.compiled[pin.name]).wheel
    else:
        wheel = builds.wheel(source_of(fetcher, pin, origin)).wheel
    if wheel.name != pin.name:
        raise InputError(
            f"{lock_source(venv)} has {pin.name}, but its source builds {wheel.filename}",
            relock_hint(venv),
        )
    return wheel if wheel.local else replace(wheel, version=pin.version)


def fetch_wheels(
    venv: Venv,
    lock: Lock,
    pins: list[Pin],
    store: WheelStore,
    progress: Progress,
    *,
    compiler: Compiler | None = None,
) -> dict[str, Wheel]:
    lock = completed(lock, requirements_of(venv), None)  # if it is as `read_lock` gives it
    fetcher = Fetcher(venv, lock, store, progress)
    for pin in (pin for pin in pins if pin.name in lock.adopted):
        if sdist := store.get(pin, venv.target, sdist=True):
            fetcher.files[pin.name] = sdist
    prebuilt = [pin for pin in pins if pin.name in lock.built or _is_fetched(pin, lock)]
    if prebuilt := [pin for pin in prebuilt if pin.name not in fetcher.files]:
        fetcher.from_folders([pin for pin in prebuilt if not lock.folder_of(pin.name)])
    _fetch_files(fetcher, [pin for pin in pins if _is_fetched(pin, lock)])
    wheels = {name: file for name, file in fetcher.files.items() if file.filename.endswith(".whl")}
    return {pin.name: wheels.get(pin.name) or _build(fetcher, pin, compiler) for pin in pins}


def obtain(
    venv: Venv,
    lock: Lock,
    pins: list[Pin],
    store: WheelStore,
    progress: Progress,
    *,
    compiler: Compiler | None = None,
) -> dict[str, Wheel]:
    cached = {pin.name: store.get(pin, venv.target) for pin in pins}
    wheels = {name: wheel for name, wheel in cached.items() if wheel}
    if missing := [pin for pin in pins if pin.name not in wheels]:
        wheels |= fetch_wheels(venv, lock, missing, store, progress, compiler=compiler)
    return wheels


def cpu_torch_wheels(venv: Venv, lock: Lock, cache: Cache, progress: Progress) -> dict[str, Wheel]:
    """Holds a venv to `torch = "cpu"`, or a flavour, having fetched only torch's own family."""
    refuse_wrong_packages(venv, lock)
    pins = [lock.pins[name] for name in TORCH_FAMILY if name in lock.pins]
    pins = pins if is_flavour(venv.torch) else []
    store = WheelStore(cache)
    wheels = obtain(venv, lock, pins, store, progress)
    for name, wheel in wheels.items():
        if not store.cache.recall(f"{venv.torch}-builds", wheel.sha256):
            refuse_cuda_build(venv, name, wheel.filename, wheel.path)
            store.cache.remember(f"{venv.torch}-builds", wheel.sha256, True)
    return wheels


def wheels_of(
    venv: Venv,
    lock: Lock,
    cache: Cache,
    progress: Progress,
    *,
    compiler: Compiler | None = None,
    growth: float = 1,
) -> list[Wheel]:
    """One wheel for each pin, by name. Only what the cache lacks is looked for."""
    for warning in dropped_requirements(venv):
        progress.note(warning)
    lock = completed(lock, requirements_of(venv), None)  # if it is as `read_lock` gives it
    wheels = cpu_torch_wheels(venv, lock, cache, progress)
    others = [pin for name, pin in lock.pins.items() if name not in wheels]
    wheels |= obtain(venv, lock, others, WheelStore(cache, growth), progress, compiler=compiler)
    return [wheels[name] for name in sorted(wheels)]


def current_digest(venv: Venv, lock: Lock, name: str, cache: Cache, progress: Progress) -> str:
    """The `source`, or else the `sha256`, that a local project's wheel would have now."""
    from podbake.resolver.source_builds import SourceBuilds

    builds = SourceBuilds(Fetcher(venv, lock, WheelStore(cache), progress), None)
    return builds.project_digest(Path(str(lock.origins[name])), name, lock)
