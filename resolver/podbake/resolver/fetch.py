"""Bringing the wheels that the cache lacks into it: from folders first, then from indexes."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from podbake.core.cache import Cache
from podbake.core.errors import InputError, PodbakeError
from podbake.core.files import copy_hashed, sha256_of
from podbake.core.progress import Advance, Progress
from podbake.core.text import counted
from podbake.core.torch import TORCH_FAMILY
from podbake.resolver.compiler import Compiler
from podbake.resolver.locate import SUPPLY_HINT, Candidate, ask_indexes, best_first, sources_of
from podbake.resolver.lock import Lock, Pin
from podbake.resolver.profile import Venv
from podbake.resolver.projects import project_digest
from podbake.resolver.requirements import requirements_of
from podbake.resolver.sources import Sources
from podbake.resolver.torch import (
    TorchBinding,
    bind_torch,
    refuse_cuda_build,
    refuse_wrong_packages,
)
from podbake.resolver.wheels import Wheel, WheelStore

_PARALLEL_DOWNLOADS = 6


def _mismatch(venv: Venv, pin: Pin, filename: str, actual: str | None) -> InputError:
    expected = sorted(pin.hashes)
    more = f" and {len(expected) - 3} more" if len(expected) > 3 else ""
    return InputError(
        f"{filename} does not match its hash in {venv.lock_path}\n"
        f"  expected sha256:{', '.join(expected[:3])}{more}\n"
        f"  actual   sha256:{actual}",
        f"If you trust this file, run `podbake lock {venv.profile_path.parent} "
        f"--upgrade-package {pin.name}`.",
    )


class _Fetch:
    def __init__(self, venv: Venv, store: WheelStore, progress: Progress) -> None:
        self.venv, self.store, self.progress = venv, store, progress
        self.wheels: dict[str, Wheel] = {}
        self.mismatches: dict[str, InputError] = {}

    def keep(self, pin: Pin, candidate: Candidate, file: Path | None, sha256: str) -> bool:
        if sha256 not in pin.hashes:
            self.mismatches[pin.name] = _mismatch(self.venv, pin, candidate.filename, sha256)
            return False
        if file:
            self.store.cache.adopt_blob(file, sha256)
        self.wheels[pin.name] = self.store.choose(pin, self.venv.target, candidate.filename, sha256)
        return True

    def from_folders(self, pins: list[Pin], sources: Sources) -> None:
        by_name = sources.local_wheels_by_name()
        with self.store.cache.scratch() as scratch:
            copy = scratch / "wheel"
            for pin in pins:
                files = [Candidate(path.name, str(path)) for path in by_name.get(pin.name, [])]
                for candidate in best_first(pin, files, self.venv.target):
                    if self.keep(pin, candidate, copy, copy_hashed(Path(candidate.location), copy)):
                        break

    def by_building(self, pins: list[Pin], lock: Lock, sources: Sources) -> None:
        from podbake.resolver.building import Builder

        with self.store.cache.scratch() as scratch:
            builder = Builder(scratch, sources, self.progress)
            projects = {
                lock.projects.get(project_digest(project.path)): project.path
                for project in requirements_of(self.venv).projects
            }
            for pin in pins:
                backend = lock.built[pin.name]
                wheel = (
                    builder.project(projects[pin.name], backend)
                    if pin.name in projects
                    else builder.sdist(pin, self.venv.target, backend)
                ).path
                if not self.keep(pin, Candidate(wheel.name, ""), wheel, sha256_of(wheel)):
                    raise self.mismatches[pin.name]

    def _pick(self, pin: Pin, files: list[Candidate]) -> Candidate:
        suitable = best_first(pin, files, self.venv.target)
        if not suitable:
            raise InputError(
                f"{self.venv.lock_path}: {pin} has no wheel for {self.venv.target}", SUPPLY_HINT
            )
        locked = (file for file in suitable if file.sha256 is None or file.sha256 in pin.hashes)
        if chosen := next(locked, None):
            return chosen
        raise _mismatch(self.venv, pin, suitable[0].filename, suitable[0].sha256)

    def from_indexes(self, pins: list[Pin], sources: Sources) -> None:
        from podbake.resolver.download import Downloader
        from podbake.resolver.uvtool import UvError

        venv = self.venv
        # A folder's file, which was tried already, would hide the index's file of that name.
        pages = tuple(link for link in sources.find_links if not Path(link).is_dir())
        binding = TorchBinding(replace(sources, find_links=pages))
        if venv.torch == "cpu" and any(pin.name in TORCH_FAMILY for pin in pins):
            binding = bind_torch(venv.torch, sources, self.progress)
        try:
            options = (*binding.options, "--only-binary", ":all:")
            files = ask_indexes(pins, venv.target, binding.sources, options)
        except UvError as error:
            raise next(iter(self.mismatches.values()), None) or PodbakeError(
                f"{venv.lock_path}: cannot find every locked wheel: {error.message}",
                "Check the network and your index, or put the wheel in a find-links folder.",
            ) from None
        chosen = {pin: self._pick(pin, files.get(pin.name, [])) for pin in pins}
        sizes = [candidate.size or 0 for candidate in chosen.values()]
        title = f"Fetching {counted(len(pins), 'wheel')} for {venv.name}"

        def download(pin: Pin, scratch: Path, advance: Advance) -> None:
            candidate, file = chosen[pin], scratch / pin.name
            if candidate.sha256 and self.store.cache.has_blob(candidate.sha256):
                advance(candidate.size or 0)
                self.keep(pin, candidate, None, candidate.sha256)
            elif not self.keep(
                pin, candidate, file, downloader.fetch(candidate.location, file, advance)
            ):
                raise self.mismatches[pin.name]

        with (
            self.progress.step(title, sum(sizes) if all(sizes) else None) as advance,
            self.store.cache.scratch() as scratch,
            ThreadPoolExecutor(_PARALLEL_DOWNLOADS) as pool,
            closing(Downloader(binding.sources)) as downloader,
        ):
            largest_first = sorted(pins, key=lambda pin: -(chosen[pin].size or 0))
            list(pool.map(lambda pin: download(pin, scratch, advance), largest_first))


def fetch_wheels(
    venv: Venv, lock: Lock, pins: list[Pin], store: WheelStore, progress: Progress
) -> dict[str, Wheel]:
    sources, fetch = sources_of(venv), _Fetch(venv, store, progress)
    fetch.from_folders(pins, sources)
    if to_build := [pin for pin in pins if pin.name in lock.built.keys() - fetch.wheels.keys()]:
        fetch.by_building(to_build, lock, sources)
    if remote := [pin for pin in pins if pin.name not in fetch.wheels]:
        fetch.from_indexes(remote, sources)
    return fetch.wheels


def obtain(
    venv: Venv, lock: Lock, pins: list[Pin], store: WheelStore, progress: Progress
) -> dict[str, Wheel]:
    cached = {pin.name: store.get(pin, venv.target) for pin in pins}
    wheels = {name: wheel for name, wheel in cached.items() if wheel}
    if missing := [pin for pin in pins if pin.name not in wheels]:
        wheels |= fetch_wheels(venv, lock, missing, store, progress)
    return wheels


def cpu_torch_wheels(venv: Venv, lock: Lock, cache: Cache, progress: Progress) -> dict[str, Wheel]:
    """Holds a venv to `torch = "cpu"` having fetched nothing but torch's own family."""
    refuse_wrong_packages(venv, lock)
    pins = [lock.pins[name] for name in TORCH_FAMILY if name in lock.pins]
    pins = pins if venv.torch == "cpu" else []
    store = WheelStore(cache)
    wheels = obtain(venv, lock, pins, store, progress)
    for name, wheel in wheels.items():
        if not store.cache.recall("cpu-builds", wheel.sha256):
            refuse_cuda_build(venv, name, wheel.filename, wheel.path)
            store.cache.remember("cpu-builds", wheel.sha256, True)
    return wheels


def wheels_of(
    venv: Venv, lock: Lock, cache: Cache, progress: Progress, *, compiler: Compiler | None = None
) -> list[Wheel]:
    """One wheel for each pin, by name. Only what the cache lacks is looked for."""
    wheels = cpu_torch_wheels(venv, lock, cache, progress)
    others = [pin for name, pin in lock.pins.items() if name not in wheels]
    wheels |= obtain(venv, lock, others, WheelStore(cache), progress)
    return [wheels[name] for name in sorted(wheels)]
