"""Wheels made from sources: on this host where they are pure Python, else in the image's base."""

import shutil
import sys
import tarfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from packaging.utils import parse_wheel_filename

from podbake.core.cache import Record, key_of
from podbake.core.errors import InputError
from podbake.core.files import sha256_of
from podbake.resolver import projects
from podbake.resolver.building import Builder, BuildFailed, NotPure
from podbake.resolver.compiler import Compiler
from podbake.resolver.compiling import Compilation, build_packages_hint
from podbake.resolver.fetcher import Fetcher
from podbake.resolver.git import check_out
from podbake.resolver.locate import release_options, resolve_files
from podbake.resolver.lock import AS_GIVEN, Lock, Pin
from podbake.resolver.origins import Address
from podbake.resolver.pyproject import Project
from podbake.resolver.requirements import project_of
from podbake.resolver.uvtool import UvError
from podbake.resolver.wheels import Wheel

_HOST_PYTHON = f"{sys.version_info[0]}.{sys.version_info[1]}"


@dataclass(frozen=True)
class Source:
    label: str
    digest: str
    # Given an empty folder, gives an sdist or a project's folder. It may have to download it.
    fetch: Callable[[Path], Path]
    subdirectory: str = ""  # of an archive, whose digest is that of the whole


@dataclass(frozen=True)
class Made:
    wheel: Wheel
    backend: str = AS_GIVEN  # if it was built on the host
    tools: tuple[Pin, ...] | None = None  # its build requirements, if it was compiled


def _unpacked(archive: Path, into: Path) -> Path:
    try:
        if tarfile.is_tarfile(archive):
            with tarfile.open(archive) as opened:
                opened.extraction_filter = getattr(tarfile, "data_filter", None)
                opened.extractall(into)
        else:
            shutil.unpack_archive(archive, into, "zip")
    except (tarfile.TarError, shutil.ReadError, EOFError) as error:
        raise InputError(f"{archive.name} is not an sdist: {error}", "Check its source.") from None
    entries = list(into.iterdir())
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else into


def file_source(label: str, file: Wheel | Path, subdirectory: str = "") -> Source:
    """Of an sdist in the cache or at a path."""
    if isinstance(file, Path):
        return Source(label, sha256_of(file), lambda _scratch: file)

    def fetch(scratch: Path) -> Path:
        copy = Path(shutil.copyfile(file.path, scratch / Path(file.filename).name))
        return _unpacked(copy, scratch / "archive") / subdirectory if subdirectory else copy

    return Source(label, file.sha256, fetch, subdirectory)


def git_source(address: Address, commit: str) -> Source:
    def fetch(scratch: Path) -> Path:
        check_out(address, commit, scratch / "git")
        return scratch / "git" / address.subdirectory

    return Source(str(address), address.commit_digest(commit), fetch)


class SourceBuilds:
    def __init__(self, fetcher: Fetcher, compiler: Compiler | None) -> None:
        self.fetcher, self.compiler = fetcher, compiler
        self.venv, self.progress, self.cache = fetcher.venv, fetcher.progress, fetcher.store.main
        project = project_of(self.venv)
        self.limits = project.build_constraints if project else ()
        # What decides the build requirements that no lock pins.
        self.choice = (self.venv.released_before, self.limits)

    def _builder(self, into: Path) -> Builder:
        options = release_options(self.venv)
        return Builder(into, self.fetcher.sources, self.progress, options, self.limits)

    def _record(self, wheel: Path, **facts: object) -> Record:
        self.cache.adopt_blob(wheel, sha256 := sha256_of(wheel))
        return {"digest": f"sha256:{sha256}", "filename": wheel.name, **facts}

    def _made(self, record: Record, source: str | None) -> Made:
        name, version, _, _ = parse_wheel_filename(record["filename"])
        path = self.cache.blob_path(record["digest"])
        wheel = Wheel(name, str(version), record["filename"], path.name, path.stat().st_size, path)
        wheel = replace(wheel, source=source)
        if "tools" not in record:
            return Made(wheel, record["backend"])
        tools = (Pin(tool, held, frozenset([sha256])) for tool, held, sha256 in record["tools"])
        return Made(wheel, tools=tuple(tools))

    def on_host(self, source: Source, backend: str = AS_GIVEN) -> Made:
        def build() -> Record:
            with self.cache.scratch() as scratch, self.cache.scratch() as into:
                built = self._builder(into).project(source.fetch(scratch), backend, source.label)
                return self._record(built.path, backend=built.backend)

        key = key_of(source.digest, source.subdirectory, backend, self.choice)
        return self._made(self.cache.recall_or_build("pure-wheels", key, build), source.digest)

    def _tool_fetcher(self) -> Fetcher:
        return Fetcher(self.venv, Lock(), self.fetcher.store, self.progress)

    def _locked_tools(self, pins: Sequence[Pin]) -> list[Wheel]:
        fetcher = self._tool_fetcher()
        stored = (fetcher.store.get(pin, self.venv.target) for pin in pins)
        fetcher.files |= {wheel.name: wheel for wheel in stored if wheel}
        fetcher.from_folders([pin for pin in pins if pin.name not in fetcher.files])
        if missing := [pin for pin in pins if pin.name not in fetcher.files]:
            fetcher.from_indexes(missing)
        return [fetcher.files[pin.name] for pin in pins]

    def _resolve_tools(self, label: str, lines: Sequence[str]) -> list[Wheel]:
        fetcher, venv = self._tool_fetcher(), self.venv
        options = ("--only-binary", ":all:", *release_options(venv))
        try:
            found = resolve_files(lines, venv.target, fetcher.sources, options, limits=self.limits)
        except UvError as error:
            raise InputError(
                f"cannot find the build requirements of {label}: {error.message}",
                "Each must have a wheel, in an index or in a folder that `find-links` names.",
            ) from None
        fetcher.download({pin: fetcher.pick(pin, files) for pin, files in found.items()})
        return [fetcher.files[name] for name in sorted(fetcher.files)]

    def _compile_key(self, source: Source, tools: Sequence[Pin] | None) -> str:
        pins = None if tools is None else sorted((str(pin), *pin.hashes) for pin in tools)
        identity = self.compiler and self.compiler.identity
        requirements = self.choice if pins is None else pins
        return key_of(source.digest, source.subdirectory, requirements, identity)

    def compiled(self, source: Source, tools: Sequence[Pin] | None = None) -> Made:
        """With those build requirements, or else with the newest that the source allows."""
        if not (compiler := self.compiler):
            raise InputError(
                f"{source.label} has to be compiled in the image's base, which is not at hand",
                f"Run `podbake build {self.venv.profile_path.parent}`.",
            )

        def build() -> Record:
            with self.cache.scratch() as scratch, self.cache.scratch() as work:
                self._lay_out(source.fetch(scratch), work / "source")
                locked = None if tools is None else self._locked_tools(tools)
                compilation = Compilation(self.venv, compiler, source.label, work)
                with self.progress.step(f"Compiling {source.label}"):
                    wheel, used = compilation.run(
                        locked, partial(self._resolve_tools, source.label)
                    )
                record = self._record(wheel, tools=[[p.name, p.version, *p.hashes] for p in used])
            self.cache.remember("compiled", self._compile_key(source, used), record)
            return record

        record = self.cache.recall_or_build("compiled", self._compile_key(source, tools), build)
        return self._made(record, source.digest)

    def _lay_out(self, code: Path, into: Path) -> None:
        """A folder goes by way of its sdist, which holds a version that came from git."""
        with self.cache.scratch() as scratch:
            sdist = code if code.is_file() else None
            if code.is_dir():
                with suppress(BuildFailed):  # Its setup.py may need what only the base has.
                    sdist = self._builder(scratch).sdist_of(code)
                for name in projects.files_to_compile(code, whole=sdist is None):
                    (into / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(code / name, into / name)
            if sdist:
                shutil.copytree(_unpacked(sdist, scratch / "files"), into, dirs_exist_ok=True)

    def _refuse_unless_compilable(self, error: BuildFailed) -> None:
        """Pure code may fail on this host only for want of the image's Python."""
        wants_python = self.venv.target.python != _HOST_PYTHON and not isinstance(error, NotPure)
        if not (self.venv.build_packages or wants_python):
            raise InputError(error.message, build_packages_hint(self.venv, error.output)) from None

    def wheel(self, source: Source) -> Made:
        """For a source of which no lock says how it is built."""
        if not self.venv.build_packages:
            try:
                return self.on_host(source)
            except BuildFailed as error:
                self._refuse_unless_compilable(error)
        return self.compiled(source)

    def _pure_project(self, folder: Path, backend: str) -> Made:
        """Built again, unless its wheel is known to hold nothing but files that are unchanged."""
        state = (projects.fingerprint(folder), self.choice)
        if not (record := self.cache.recall_whole("projects", key_of(state, backend))):
            with self.cache.scratch() as scratch:
                built = self._builder(scratch).project(folder, backend)
                is_traced = projects.accounts_for(folder, built.path)
                record = self._record(built.path, backend=built.backend)
            for pinned in {backend, built.backend} if is_traced else ():
                self.cache.remember("projects", key_of(state, pinned), record)
        return self._made(record, None)

    def prepare(self, folder: Path, scratch: Path, backend: str | None) -> Made | Source:
        """A local project's pure wheel, or what has to be compiled. No backend asks for that."""
        can_compile = bool(self.venv.build_packages)
        if backend is not None and not (can_compile and projects.has_extensions(folder)):
            try:
                return self._pure_project(folder, backend)
            except BuildFailed as error:
                self._refuse_unless_compilable(error)
        self._lay_out(folder, scratch / "tree")
        archive = Path(shutil.make_archive(f"{scratch}/tree", "tar", scratch, "tree"))
        return Source(str(folder), projects.tree_digest(scratch / "tree"), lambda _scratch: archive)

    def project(self, folder: Path, name: str | None, lock: Lock) -> Made:
        """The wheel of a local project as it is now, built the way that the lock has it."""
        name = name or Project(folder).name or ""
        with self.cache.scratch() as scratch:
            found = self.prepare(folder, scratch, backend_of(name, lock))
            if isinstance(found, Source):
                found = self.compiled(found, lock.compiled.get(name))
        return replace(found, wheel=replace(found.wheel, local=True))

    def project_digest(self, folder: Path, name: str, lock: Lock) -> str:
        """What `project` would give as its wheel's `source`, or else `sha256`. Compiles nothing."""
        with self.cache.scratch() as scratch:
            found = self.prepare(folder, scratch, backend_of(name, lock))
        return found.digest if isinstance(found, Source) else found.wheel.sha256


def backend_of(name: str, lock: Lock) -> str | None:
    return None if name in lock.compiled else lock.built.get(name, AS_GIVEN)
