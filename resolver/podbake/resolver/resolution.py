"""One venv's requirements, put to uv."""

import re
import sys
import zipfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from podbake.core.errors import InputError
from podbake.resolver.download import Downloader
from podbake.resolver.locate import ask_indexes, best_first, release_options
from podbake.resolver.lock import Lock, Pin, parse_pins
from podbake.resolver.lock_errors import explain
from podbake.resolver.profile import Venv
from podbake.resolver.requirements import Entry, Requirements
from podbake.resolver.torch import TorchBinding
from podbake.resolver.uvtool import UvError, index_options, run_uv_apart, target_options
from podbake.resolver.wheels import Wheel

_NEEDS_BUILDING = re.compile(r"Wheels are required for `([\w.-]+)`")
_BUILD_FAILED = re.compile(r"Failed to (?:download and )?build `([\w.-]+)==([^`]+)`")


@dataclass(frozen=True)
class Needs:
    """What resolving has to know of a package that podbake built or fetched itself."""

    version: str
    requires: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    python: str = ""

    @classmethod
    def of(cls, wheel: Wheel) -> "Needs":
        with wheel.open() as archive:
            names = [n for n in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", n)]
            if not names:
                raise wheel.refuse("it has no METADATA")
            fields = BytesHeaderParser().parsebytes(archive.read(names[0]))
        requires, extras = (fields.get_all(key, []) for key in ("Requires-Dist", "Provides-Extra"))
        return cls(wheel.version, (*requires,), (*extras,), fields.get("Requires-Python", ""))


@dataclass
class Resolution:
    venv: Venv
    requirements: Requirements
    binding: TorchBinding
    scratch: Path
    kept: list[Pin]
    held: Lock | None  # the project's own lock, whose versions stand
    direct: Mapping[str, Needs]  # the packages that come from a path or an address
    wanted_direct: list[str]  # those that the profile names, with their extras
    compiled: dict[tuple[str, str], Needs] = field(default_factory=dict)  # by name and version
    from_source: set[str] = field(default_factory=set)
    _unneeded: set[str] = field(default_factory=set)
    _unlisted: dict[str, str] = field(default_factory=dict)  # addresses that only a build revealed

    def _unlinked(self, line: str, origin: str) -> str:
        """A package's source is taken at whatever version it has, as uv does."""
        try:
            need = Requirement(line)
        except InvalidRequirement:
            return line  # uv mends such lines.
        if canonicalize_name(need.name) in self.direct or need.url:
            name = f"{need.name}[{','.join(sorted(need.extras))}]" if need.extras else need.name
            if need.url and canonicalize_name(need.name) not in self.direct:
                name += "==0+unlisted"  # no index's package may stand in for it
                self._unlisted[canonicalize_name(need.name)] = origin
            return f"{name} ; {need.marker}" if need.marker else name
        return line

    def _stub(self, name: str, needs: Needs) -> str:
        """A wheel with only the metadata. By its address, it outranks any index's of that name."""
        stem = f"{name.replace('-', '_')}-{needs.version}"
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {needs.version}"]
        lines += [f"Requires-Python: {needs.python}"] if needs.python else []
        lines += [f"Provides-Extra: {extra}" for extra in needs.extras]
        requires = () if name in self.venv.no_deps else needs.requires
        lines += [f"Requires-Dist: {self._unlinked(line, name)}" for line in requires]
        path = self.scratch / f"{stem}-py3-none-any.whl"
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(f"{stem}.dist-info/METADATA", "\n".join([*lines, ""]))
            archive.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
            archive.writestr(f"{stem}.dist-info/RECORD", "")
        return f"{name} @ {path.as_uri()}"

    def _lines(self, entries: Iterable[Entry]) -> list[str]:
        return [self._unlinked(str(entry), entry.origin) for entry in entries]

    def _metadata(self) -> list[dict[str, object]]:
        compiled = (
            {"name": name, "version": version, "requires-dist": needs.requires}
            | {"provides-extras": needs.extras}
            for (name, version), needs in self.compiled.items()
            if name not in self.venv.no_deps
        )
        bare = ({"name": name, "requires-dist": []} for name in self.venv.no_deps)
        return [*bare, *compiled, *self.requirements.metadata]

    @property
    def _bound(self) -> set[str]:
        """uv binds only what is asked for, so these are, until they prove to be unneeded."""
        return self.binding.sources.bound.keys() - self._unneeded - self.requirements.excluded

    def _compile(self) -> dict[str, Pin]:
        requirements, sources = self.requirements, self.binding.sources
        held = (pin for pin in (self.held or Lock()).pins.values() if pin.name not in self.direct)
        files = {
            "--constraints": [
                *self._lines(requirements.constraints),
                *self.binding.constraints,
                *(self._stub(name, needs) for name, needs in self.direct.items()),
                *map(str, held),
            ],
            "--overrides": self._lines(requirements.overrides),
            "--excludes": sorted(requirements.excluded),
            # uv prefers the versions that its output file holds.
            "--output-file": [str(pin) for pin in self.kept],
        }
        command = ["pip", "compile", "-", "--python", sys.executable, "--generate-hashes"]
        command += ["--no-header", "--annotation-style", "line", "--only-binary", ":all:"]
        command += [*target_options(self.venv.target), *index_options(sources)]
        command += [*self.binding.options, *release_options(self.venv, sources)]
        command += [f"--no-binary={name}" for name in self.from_source]
        for option, lines in files.items():
            path = self.scratch / f"{option[2:]}.txt"
            path.write_text("\n".join(lines), encoding="utf-8")
            command += [option, str(path)] if lines else []  # uv warns of an empty file
        wanted = "\n".join([*self._lines(requirements.wanted), *self.wanted_direct])
        output = run_uv_apart(
            command, sources, stdin=wanted, bound=self._bound, metadata=self._metadata()
        )
        output = re.sub(r"^--.*", "", output, flags=re.MULTILINE)  # A user's emit-index-url.
        output = re.sub(
            r"^([\w.-]+) @ \S+",
            lambda stub: f"{stub[1]}=={self.direct[stub[1]].version}",
            output,
            flags=re.MULTILINE,
        )
        return {pin.name: pin for _, pin in parse_pins(output, "uv's output")}

    def _hashed(self, pin: Pin) -> Pin:
        """uv gives no hash for a wheel on a find-links page."""
        if pin.hashes or pin.name in self.direct:
            return pin
        sources, target = self.binding.sources, self.venv.target
        files = ask_indexes([pin], target, sources, self.binding.options).get(pin.name, [])
        best = next(iter(best_first(pin, files, target) or files))
        with closing(Downloader(sources)) as downloader:
            sha256 = best.sha256 or downloader.fetch(
                best.location, self.scratch / "download", lambda _amount: None
            )
        return replace(pin, hashes=frozenset([sha256]))

    def _recover(self, error: UvError, compile_sdist: Callable[[Pin], bool]) -> None:
        if names := set(_NEEDS_BUILDING.findall(error.message)) - self.from_source:
            self.from_source |= names
            return
        failed = _BUILD_FAILED.search(error.message)
        is_new = failed and failed.groups() not in self.compiled
        if failed and is_new and compile_sdist(Pin(failed[1], failed[2], frozenset())):
            return
        for name, origin in self._unlisted.items():
            if f"{name}==0+unlisted" in error.message:
                raise InputError(
                    f"{self.venv.profile_path}: {origin} asks for {name} by its address",
                    f'Add "{name} @ ADDRESS" to the requirements of venv {self.venv.name}.',
                )
        raise explain(self.venv, error, self.binding, self.held)

    def resolve(self, compile_sdist: Callable[[Pin], bool]) -> dict[str, Pin]:
        """With wheels alone if it can be done; else with the fewest sdists.

        `compile_sdist` is for one whose metadata this host cannot build: it fills `compiled`.
        """
        markers = self.venv.target.markers
        named = {entry.name for entry in self.requirements.wanted if entry.applies(markers)}
        while True:
            try:
                pins = self._compile()
            except UvError as error:
                self._recover(error, compile_sdist)
                continue
            unneeded = {
                name for name in self._bound - named if not (name in pins and pins[name].via)
            }
            # Without the others, one of those may be needed after all.
            needed = self._unneeded & pins.keys()
            if not (unneeded or needed):
                return {name: self._hashed(pin) for name, pin in pins.items()}
            named |= needed
            self._unneeded = (self._unneeded | unneeded) - needed
