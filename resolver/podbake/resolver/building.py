"""Building a pure-Python sdist or local project into a wheel that has the same hash anywhere."""

import re
import sys
import tempfile
import zipfile
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from podbake.core.errors import InputError
from podbake.core.platform import Platform
from podbake.core.progress import Progress
from podbake.resolver.download import Downloader
from podbake.resolver.locate import SUPPLY_HINT, ask_indexes
from podbake.resolver.lock import AS_GIVEN, Pin
from podbake.resolver.sources import Sources
from podbake.resolver.uvtool import UvError, index_options, run_uv_apart

ZIP_EPOCH = "315532800"
_GENERATOR = re.compile(r"^Generator: ([\w.-]+) \(?(\d[\w.]*)", re.MULTILINE)
_BACKEND_PACKAGES = {"flit": "flit-core", "bdist_wheel": "wheel", "uv": "uv-build"}


class BuildFailed(InputError):
    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message, SUPPLY_HINT)
        self.output = output


class NotPure(BuildFailed):
    """It was built, but only for this host."""


@dataclass(frozen=True)
class BuiltWheel:
    path: Path
    backend: str  # what built it, as a pin: the lock keeps it, so that a rebuild matches


def repack(wheel: Path, target: Path) -> str:
    """Without the host's dates, umask, order or zlib. Returns the backend that built it."""
    backend = AS_GIVEN
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(target, "w") as archive:
        for member in sorted(source.infolist(), key=lambda member: member.filename):
            content = source.read(member)
            entry = zipfile.ZipInfo(member.filename)
            entry.external_attr = (0o100755 if member.external_attr >> 22 & 1 else 0o100644) << 16
            if member.filename.endswith(".dist-info/RECORD"):
                content = b"\n".join([*sorted(content.splitlines()), b""])
            if not member.is_dir():
                archive.writestr(entry, content)
            if member.filename.endswith(".dist-info/WHEEL") and (
                match := _GENERATOR.search(content.decode())
            ):
                backend = f"{_BACKEND_PACKAGES.get(match[1], match[1])}=={match[2]}"
    return backend


@dataclass(frozen=True)
class Builder:
    into: Path
    sources: Sources
    progress: Progress
    options: tuple[str, ...] = ()  # for uv
    limits: tuple[str, ...] = ()  # on build requirements

    def _build(self, kind: str, source: Path, backend: str, label: str, scratch: Path) -> Path:
        limits = [*self.limits] if backend == AS_GIVEN else [backend, *self.limits]
        (scratch / "limits.txt").write_text("\n".join(limits), encoding="utf-8")
        command = ["build", f"--{kind}", "--python", sys.executable, str(source), *self.options]
        command += ["--out-dir", f"{scratch}/out", *index_options(self.sources)]
        command += ["--build-constraints", f"{scratch}/limits.txt"] if limits else []
        environment = {"SOURCE_DATE_EPOCH": ZIP_EPOCH}
        if source.is_dir() and kind == "wheel":
            # Else setuptools leaves build/ in the project, and later ships deleted files from it.
            elsewhere = f"[build]\nbuild_base = {scratch}/build\n[egg_info]\negg_base = {scratch}\n"
            (scratch / "setup.cfg").write_text(elsewhere, encoding="utf-8")
            environment["DIST_EXTRA_CONFIG"] = f"{scratch}/setup.cfg"
        run = partial(run_uv_apart, sources=self.sources, extra_environment=environment)
        try:
            if source.is_dir() and backend != AS_GIVEN:  # After an edit, uv has the backend.
                with suppress(UvError):
                    run([*command, "--offline"])
            if not any(scratch.glob("out/[!.]*")):
                run(command)
        except UvError as error:
            lines = error.output.splitlines()
            causes = [line for line in lines if line.strip() and not line.startswith("hint: ")]
            message = "\n".join([f"building {label} failed:", *causes[-12:]])
            raise BuildFailed(message, error.output) from None
        return next(scratch.glob("out/[!.]*"))

    def project(self, source: Path, backend: str = AS_GIVEN, label: str = "") -> BuiltWheel:
        """The wheel of a project's folder or of an sdist. A wheel is taken as it is."""
        label = label or str(source)
        if source.suffix == ".whl":
            (self.into / source.name).write_bytes(source.read_bytes())
            return BuiltWheel(self.into / source.name, AS_GIVEN)
        with self.progress.step(f"Building {label}"), tempfile.TemporaryDirectory() as scratch:
            wheel = self._build("wheel", source, backend, label, Path(scratch))
            if not wheel.name.endswith("-none-any.whl"):
                raise NotPure(
                    f"{label} has no wheel for the image, and it is not pure Python: "
                    f"one built here ({wheel.name}) would depend on this host's libraries"
                )
            return BuiltWheel(self.into / wheel.name, repack(wheel, self.into / wheel.name))

    def sdist_of(self, folder: Path) -> Path:
        return self._build("sdist", folder, AS_GIVEN, str(folder), self.into)

    def sdist(self, pin: Pin, target: Platform, backend: str = AS_GIVEN) -> BuiltWheel:
        try:
            files = ask_indexes([pin], target, self.sources, ())[pin.name]
        except UvError as error:
            raise InputError(f"cannot find {pin}: {error.message}", SUPPLY_HINT) from None
        sdist = next((file for file in files if not file.filename.endswith(".whl")), None)
        if sdist is None:
            raise InputError(f"{pin} has no wheel for {target}, and no sdist", SUPPLY_HINT)
        with tempfile.TemporaryDirectory() as scratch, closing(Downloader(self.sources)) as client:
            path = Path(scratch, Path(sdist.filename).name)
            actual = client.fetch(sdist.location, path, lambda _amount: None)
            if actual not in pin.hashes:
                raise InputError(
                    f"{sdist.filename} is sha256:{actual}, not {' or '.join(sorted(pin.hashes))}",
                    f"If you trust this file, lock again with --upgrade-package {pin.name}.",
                )
            return self.project(path, backend, str(pin))
