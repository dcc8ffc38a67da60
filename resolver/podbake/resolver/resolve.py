"""Locking a venv: resolving it, building what has no wheel, and writing the file."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from podbake.core.cache import Cache
from podbake.core.errors import InputError
from podbake.core.files import copy_hashed, write_atomic
from podbake.core.platform import ARCHITECTURES
from podbake.core.progress import SILENT, Progress
from podbake.resolver.compiler import Compiler
from podbake.resolver.fetch import cpu_torch_wheels, source_of
from podbake.resolver.fetcher import Fetcher
from podbake.resolver.freshness import (
    completed,
    dropped_requirements,
    held_sources,
    inputs_digest,
    lock_source,
    needs_own_lock,
    project_lock,
    refuse_unshippable,
    require_current,
)
from podbake.resolver.git import check_out
from podbake.resolver.locate import SUPPLY_HINT, best_first
from podbake.resolver.lock import Lock, Pin, describe_changes, read_lock
from podbake.resolver.lock_errors import opencv_warning
from podbake.resolver.origins import Candidate
from podbake.resolver.profile import Venv
from podbake.resolver.projects import project_digest
from podbake.resolver.requirements import (
    DirectProject,
    LocalProject,
    RemoteProject,
    requirements_of,
)
from podbake.resolver.resolution import Needs, Resolution
from podbake.resolver.source_builds import Made, Source, SourceBuilds, file_source, git_source
from podbake.resolver.torch import bind_torch, is_flavour, refuse_wrong_packages
from podbake.resolver.wheels import Wheel, WheelStore


def _other_pins(venv: Venv) -> Mapping[str, Pin]:
    """Its pins for another architecture, so that both images get the same versions."""
    paths = (venv.lock_path.with_name(venv.name + it.lock_suffix) for it in ARCHITECTURES.values())
    return next((read_lock(path).pins for path in paths if path.exists()), {})


class _Locking:
    def __init__(self, fetcher: Fetcher, upgraded: set[str], compiler: Compiler | None) -> None:
        self.fetcher, self.builds = fetcher, SourceBuilds(fetcher, compiler)
        self.venv, self.old, self.upgraded = fetcher.venv, fetcher.lock, upgraded
        self.requirements, self.held = requirements_of(self.venv), project_lock(self.venv)
        # How the old lock built what is not to move.
        self.kept = replace(
            self.old,
            built={name: it for name, it in self.old.built.items() if name not in upgraded},
            compiled={name: it for name, it in self.old.compiled.items() if name not in upgraded},
        )
        self.made: dict[tuple[str, str], Made] = {}  # sdists of indexes, by name and version
        self.commits: dict[str, str] = {}

    def _build(self, source: Source, name: str | None) -> Made:
        """As before if `name` is of a pin that stays."""
        if name and name in self.kept.compiled:
            return self.builds.compiled(source, self.kept.compiled[name])
        if name and name in self.kept.built:
            return self.builds.on_host(source, self.kept.built[name])
        return self.builds.wheel(source)

    def _given_wheel(self, file: Wheel, origin: str) -> Made:
        try:
            name, version, _, _ = parse_wheel_filename(file.filename)
        except InvalidWheelFilename as error:
            raise InputError(f"{origin}: {error}", "Give the wheel its original name.") from None
        pin, target = Pin(name, str(version), frozenset()), self.venv.target
        if not best_first(pin, [Candidate(file.filename, "")], target):
            raise InputError(f"{origin}: {file.filename} is not for {target}", SUPPLY_HINT)
        return Made(replace(file, name=pin.name, version=pin.version))

    def _local(self, item: LocalProject) -> Made:
        name = self.old.projects.get(item.key) or self.old.projects.get(project_digest(item.path))
        if item.path.is_dir():
            return self.builds.project(item.path, name, self.kept if name else Lock())
        if item.path.suffix != ".whl":
            return self._build(file_source(str(item.path), item.path), name)
        size = item.path.stat().st_size
        file = Wheel("", "", item.path.name, item.key, size, item.path)
        return self._given_wheel(file, item.origin)

    def _remote(self, item: RemoteProject) -> Made:
        name, address = self.old.projects.get(item.key), item.address
        before = self.old.pins.get(name or "") if name not in self.upgraded else None
        if not address.revision:
            hashes = item.hashes or (before.hashes if before else frozenset())
            pin = Pin(name or "download", before.version if before else "0", hashes)
            stored = self.fetcher.store.get(pin, self.venv.target, sdist=not address.file.is_wheel)
            if not (file := stored):
                self.fetcher.download({pin: address.file})
                file = self.fetcher.files.pop(pin.name)
            if address.file.is_wheel:
                return self._given_wheel(file, item.origin)
            return self._build(file_source(str(address), file, address.subdirectory), name)
        commit = self.old.commits.get(before.name, address.revision) if before else address.revision
        if not re.fullmatch(r"[0-9a-f]{40}", commit):
            with self.builds.cache.scratch() as scratch:
                commit = check_out(address, commit, scratch / "git")
        made = self._build(git_source(address, commit), name)
        self.commits[made.wheel.name] = commit
        return made

    def _direct(self, item: DirectProject, expected: str | None = None) -> Made:
        made = self._local(item) if isinstance(item, LocalProject) else self._remote(item)
        if expected not in (None, made.wheel.name):
            raise InputError(
                f"{item.origin}: the source of {expected} builds {made.wheel.filename}",
                "Correct the name or the source.",
            )
        return made

    def _settled(self, pin: Pin) -> Pin:
        """An unchanged version keeps its hashes, and gains others only when asked to."""
        hashes, old = pin.hashes, self.old.pins.get(pin.name)
        if old and old.version == pin.version and pin.name not in self.old.projects.values():
            hashes = old.hashes | hashes if pin.name in self.upgraded else old.hashes
        for entry in (*self.requirements.wanted, *self.requirements.constraints):
            fits = entry.name == pin.name and pin.version in entry.requirement.specifier
            if fits and entry.hashes and entry.applies(self.venv.target.markers):
                hashes = entry.hashes
        return replace(pin, hashes=hashes)

    def _stays(self, pin: Pin) -> bool:
        return pin.name in self.old.pins and self.old.pins[pin.name].version == pin.version

    def _from_sdist(self, pin: Pin, resolution: Resolution) -> Made:
        source = source_of(self.fetcher, self._settled(pin), None)
        made = self._build(source, pin.name if self._stays(pin) else None)
        self.made[pin.name, pin.version] = made
        if made.tools is not None:  # Its metadata on this host may be another, or not to be had.
            resolution.compiled[pin.name, pin.version] = Needs.of(made.wheel)
        return made

    def _resolve(self, resolution: Resolution) -> dict[str, Pin]:
        def compile_sdist(pin: Pin) -> bool:
            return self._from_sdist(pin, resolution).tools is not None

        while True:
            with self.fetcher.progress.step(f"Resolving {self.venv.owner}/{self.venv.name}"):
                pins = resolution.resolve(compile_sdist)
            pins = {n: pin for n, pin in pins.items() if n not in (self.held or Lock()).pins}
            unbuilt = [
                pin
                for name, pin in sorted(pins.items())
                if name in resolution.from_source
                and (name, pin.version) not in self.made
                and not (name in self.kept.built and self._stays(pin))
            ]
            if not any(list(map(compile_sdist, unbuilt))):
                return pins

    def _resolution(self, direct: dict[str, Made], wanted: list[str], scratch: Path) -> Resolution:
        held, sources = self.held or Lock(), self.fetcher.sources
        if twice := sorted(direct.keys() & held.pins.keys()):
            raise InputError(
                f"{self.venv.profile_path}: the project's lock has {twice[0]} already",
                f"Take it out of the requirements of venv {self.venv.name}.",
            )
        # Of the project's own packages, those that the default index may lack are not looked for.
        needs = {
            name: Needs(pin.version)
            for name, pin in held.pins.items()
            if name in held.origins or name in held.indexes or "+" in pin.version
        }
        needs |= {name: Needs.of(made.wheel) for name, made in direct.items()}
        if self.venv.released_before and not is_flavour(self.venv.torch):
            # An extra index in a folder states no dates, and would hide the same files that do.
            dated = (i for i in sources.pip_indexes if i.default or not i.url.startswith("file:"))
            sources = replace(sources, pip_indexes=tuple(dated))
        binding = bind_torch(self.venv.torch, sources, self.fetcher.progress)
        preferred = self.old.pins if self.venv.lock_path.exists() else _other_pins(self.venv)
        kept = [pin for name, pin in preferred.items() if name not in self.upgraded]
        return Resolution(
            self.venv, self.requirements, binding, scratch, kept, self.held, needs, wanted
        )

    def lock(self, scratch: Path) -> Lock:
        direct, keys, wanted = dict[str, Made](), {}, []
        linked = list(self.requirements.linked.items())
        for expected, item in (*((None, item) for item in self.requirements.direct), *linked):
            made = self._direct(item, expected)
            direct[made.wheel.name], keys[item.key] = made, made.wheel.name
            wanted += [] if expected else [made.wheel.name + item.extras]
        resolution = self._resolution(direct, wanted, scratch)
        pins, built, compiled = {}, {}, {}
        for name, resolved in self._resolve(resolution).items():
            pin = (
                replace(resolved, hashes=frozenset()) if name in direct else self._settled(resolved)
            )
            found = direct.get(name) or self.made.get((name, pin.version))
            if found and found.tools is not None:
                compiled[name] = found.tools
                pin = replace(pin, hashes=frozenset([str(found.wheel.source)]))
            elif found:
                built[name], wheel = found.backend, found.wheel
                pin = replace(pin, hashes=pin.hashes | {wheel.sha256, wheel.source or wheel.sha256})
                self._store(pin, wheel)
            elif name in resolution.from_source:
                built[name] = self.kept.built[name]
            if not (found and found.wheel.local):
                pins[name] = pin
        for key, pin in held_sources(self.venv, self.held or Lock()).items():
            if (tools := self._tools_of(pin, stays=key in self.old.projects)) is not None:
                keys[key], compiled[pin.name] = pin.name, tools
        present, target = {*pins, *built, *compiled}, self.venv.target
        return Lock(
            pins,
            inputs_digest(self.venv, self.requirements),
            target.python,
            target.platform,
            self.venv.torch,
            built,
            {key: name for key, name in keys.items() if name in present},
            compiled,
            {name: commit for name, commit in self.commits.items() if name in present},
        )

    def _tools_of(self, pin: Pin, *, stays: bool) -> tuple[Pin, ...] | None:
        """The build requirements of a package of the project's lock, if it is compiled."""
        held = self.held or Lock()
        if folder := held.folder_of(pin.name):
            return self.builds.project(folder, pin.name, self.kept if stays else Lock()).tools
        fetcher = Fetcher(self.venv, held, self.fetcher.store, self.fetcher.progress)
        source = source_of(fetcher, pin, held.origins.get(pin.name))
        return self._build(source, pin.name if stays else None).tools

    def _store(self, pin: Pin, wheel: Wheel) -> None:
        if not wheel.local:
            with self.fetcher.store.cache.scratch() as scratch:
                sha256 = copy_hashed(wheel.path, scratch / "wheel")
                self.fetcher.keep(pin, wheel.filename, scratch / "wheel", sha256)


def _vet(venv: Venv, lock: Lock, progress: Progress) -> None:
    refuse_wrong_packages(venv, lock)
    refuse_unshippable(venv, lock)
    for warning in filter(None, [*dropped_requirements(venv), opencv_warning(venv, lock)]):
        progress.note(warning)


def lock_venv(
    venv: Venv,
    cache: Cache,
    progress: Progress = SILENT,
    *,
    upgrade: Collection[str] = (),
    upgrade_all: bool = False,
    compiler: Compiler | None = None,
) -> list[str]:
    """Resolve the venv, keeping the pins that it has, and write its lock. Returns what changed.

    Where a project's own lock is the one source, that is only checked.
    """
    if not needs_own_lock(venv):
        _vet(venv, require_current(venv), progress)
        if upgrade_all:
            progress.note(f"podbake moves no pin of {lock_source(venv)}; upgrade with its own tool")
        return []
    old = read_lock(venv.lock_path, venv.target) if venv.lock_path.exists() else Lock()
    everything = {*old.pins, *old.projects.values()}
    upgraded: set[str] = everything if upgrade_all else {*map(canonicalize_name, upgrade)}
    fetcher = Fetcher(venv, replace(old, adopted={}), WheelStore(cache), progress)
    locking = _Locking(fetcher, upgraded, compiler)
    with cache.scratch() as scratch:
        lock = locking.lock(scratch)
    whole = completed(lock, locking.requirements, locking.held)
    _vet(venv, whole, progress)
    # A CUDA build is gigabytes, so one whose version names its flavour is left to the build.
    if venv.torch == "cpu" or "+" not in str(whole.pins.get("torch", "+")):
        cpu_torch_wheels(venv, whole, cache, progress)
    if lock != old:
        write_atomic(venv.lock_path, lock.render())
    local = lock.projects.values()
    before = {name: pin for name, pin in old.pins.items() if name in lock.pins or name not in local}
    return describe_changes(replace(old, pins=before), lock)


def write_missing_lock(
    venv: Venv, cache: Cache, progress: Progress, *, compiler: Compiler | None = None
) -> None:
    if not venv.lock_path.exists() and needs_own_lock(venv):
        lock_venv(venv, cache, progress, compiler=compiler)
        progress.note(f"Wrote {venv.lock_path}; keep it with the profile")
