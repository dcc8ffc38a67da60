"""Resolving a venv with uv, and writing its lock."""

import re
import sys
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename

from podbake.core.cache import Cache
from podbake.core.errors import InputError, PodbakeError
from podbake.core.files import sha256_of, write_atomic
from podbake.core.progress import SILENT, Progress
from podbake.resolver.building import Builder, BuiltWheel
from podbake.resolver.compiler import Compiler
from podbake.resolver.download import Downloader
from podbake.resolver.fetch import cpu_torch_wheels
from podbake.resolver.freshness import inputs_digest
from podbake.resolver.locate import SUPPLY_HINT, ask_indexes, best_first, sources_of
from podbake.resolver.lock import AS_GIVEN, Lock, Pin, describe_changes, parse_pins, read_lock
from podbake.resolver.profile import Venv
from podbake.resolver.projects import project_digest
from podbake.resolver.requirements import Requirements, requirements_of
from podbake.resolver.torch import TorchBinding, bind_torch
from podbake.resolver.uvtool import UvError, index_options, run_uv, target_options
from podbake.resolver.wheels import WheelStore

_NEEDS_BUILDING = re.compile(r"Wheels are required for `([\w.-]+)`")


@dataclass
class _Resolution:
    venv: Venv
    requirements: Requirements
    binding: TorchBinding
    scratch: Path
    kept: list[Pin]
    project_lines: list[str] = field(default_factory=list)
    from_source: set[str] = field(default_factory=set)

    def _compile(self) -> dict[str, Pin]:
        files = {
            "--constraints": [*map(str, self.requirements.constraints), *self.binding.constraints],
            "--excludes": self.venv.exclude,
            # uv prefers the versions that its output file holds.
            "--output-file": [str(pin) for pin in self.kept],
        }
        command = ["pip", "compile", "-", "--python", sys.executable, "--generate-hashes"]
        command += ["--no-header", "--annotation-style", "line", "--only-binary", ":all:"]
        command += [*target_options(self.venv.target), *index_options(self.binding.sources)]
        command += [*self.binding.options, *(f"--no-binary={name}" for name in self.from_source)]
        if self.venv.released_before:
            command += ["--exclude-newer", f"{self.venv.released_before}T00:00:00Z"]
        for option, lines in files.items():
            path = self.scratch / f"{option[2:]}.txt"
            path.write_text("\n".join(lines), encoding="utf-8")
            command += [option, str(path)] if lines else []  # uv warns of an empty file
        wanted = "\n".join([*map(str, self.requirements.wanted), *self.project_lines])
        output = run_uv(command, self.binding.sources, stdin=wanted)
        pins = re.sub(r"^--.*", "", output, flags=re.MULTILINE)  # A user's emit-index-url.
        return {pin.name: pin for _, pin in parse_pins(pins, "uv's output")}

    def _hash_of(self, pin: Pin) -> str:
        """uv gives no hash for a wheel on a find-links page."""
        sources, target = self.binding.sources, self.venv.target
        files = ask_indexes([pin], target, sources, self.binding.options).get(pin.name, [])
        best = next(iter(best_first(pin, files, target) or files))
        with closing(Downloader(sources)) as downloader:
            return best.sha256 or downloader.fetch(
                best.location, self.scratch / "download", lambda _amount: None
            )

    def _hashed(self, pin: Pin) -> Pin:
        return pin if pin.hashes else replace(pin, hashes=frozenset([self._hash_of(pin)]))

    def resolve(self) -> dict[str, Pin]:
        """With wheels alone if it can be done; else with the fewest sdists."""
        while True:
            try:
                return {name: self._hashed(pin) for name, pin in self._compile().items()}
            except UvError as error:
                names = set(_NEEDS_BUILDING.findall(error.message)) - self.from_source
                if not names:
                    raise self._explain(error) from None
                self.from_source |= names

    def _explain(self, error: UvError) -> PodbakeError:
        message = f"{self.venv.profile_path}: venv {self.venv.name}: {error.message}"
        if re.search(r"no (usable )?wheels|Failed to build|no source distribution", message):
            return InputError(message, SUPPLY_HINT)
        if "No solution found" in message:
            return InputError(message, "Change one of these, or move it to a venv of its own.")
        return PodbakeError(message, "Check the network, and the index that pip or uv is set to.")


def _settle_hashes(pin: Pin, old: Pin | None, upgraded: bool, requirements: Requirements) -> Pin:
    """An unchanged version keeps its hashes, and gains others only when asked to."""
    hashes = pin.hashes
    if old and old.version == pin.version:
        hashes = old.hashes | hashes if upgraded else old.hashes
    for entry in (*requirements.wanted, *requirements.constraints):
        if entry.name == pin.name and entry.hashes and pin.version in entry.requirement.specifier:
            hashes = entry.hashes
    return replace(pin, hashes=hashes)


def _resolve(
    venv: Venv, old: Lock, upgraded: set[str], store: WheelStore, scratch: Path, progress: Progress
) -> Lock:
    requirements = requirements_of(venv)
    binding = bind_torch(venv.torch, sources_of(venv), progress)
    sources = binding.sources.with_links([str(scratch)])
    kept = [pin for name, pin in old.pins.items() if name not in upgraded]
    backends = {name: backend for name, backend in old.built.items() if name not in upgraded}
    resolution = _Resolution(venv, requirements, replace(binding, sources=sources), scratch, kept)
    builder, built, projects = Builder(scratch, sources, progress), dict[str, BuiltWheel](), {}
    for project in requirements.projects:
        digest = project_digest(project.path)
        wheel = builder.project(project.path, backends.get(old.projects.get(digest, ""), AS_GIVEN))
        package, version, _, _ = parse_wheel_filename(wheel.path.name)
        built[package], projects[digest] = wheel, str(package)
        resolution.project_lines.append(f"{package}{project.extras}=={version}")
    with progress.step(f"Resolving {venv.owner}/{venv.name}"):
        resolved = resolution.resolve()
    pins = {
        name: _settle_hashes(pin, old.pins.get(name), name in upgraded, requirements)
        for name, pin in resolved.items()
    }
    from_source = resolution.from_source & pins.keys()
    for name in sorted(from_source):
        if name not in backends or old.pins[name].version != pins[name].version:
            built[name] = builder.sdist(pins[name], venv.target)
    for name, wheel in built.items():
        sha256 = sha256_of(wheel.path)
        sdist_hashes = pins[name].hashes if name in from_source else frozenset()
        pins[name] = replace(pins[name], hashes=sdist_hashes | {sha256})
        backends[name] = wheel.backend
        store.cache.adopt_blob(wheel.path, sha256)
        store.choose(pins[name], venv.target, wheel.path.name, sha256)
    backends = {name: backends[name] for name in {*from_source, *built}}
    inputs, target = inputs_digest(venv, requirements), venv.target
    return Lock(pins, inputs, target.python, target.platform, venv.torch, backends, projects)


def lock_venv(
    venv: Venv,
    cache: Cache,
    progress: Progress = SILENT,
    *,
    upgrade: Collection[str] = (),
    upgrade_all: bool = False,
    compiler: Compiler | None = None,
) -> list[str]:
    """Resolve the venv, keeping the pins that it has, and write its lock. Returns what changed."""
    old = read_lock(venv.lock_path) if venv.lock_path.exists() else Lock()
    upgraded: set[str] = {*old.pins} if upgrade_all else {*map(canonicalize_name, upgrade)}
    store = WheelStore(cache)
    with cache.scratch() as scratch:
        lock = _resolve(venv, old, upgraded, store, scratch, progress)
    cpu_torch_wheels(venv, lock, cache, progress)
    if lock != old:
        write_atomic(venv.lock_path, lock.render())
    return describe_changes(old, lock)


def write_missing_lock(
    venv: Venv, cache: Cache, progress: Progress, *, compiler: Compiler | None = None
) -> None:
    if not venv.lock_path.exists():
        lock_venv(venv, cache, progress, compiler=compiler)
        progress.note(f"Wrote {venv.lock_path}; keep it with the profile")
