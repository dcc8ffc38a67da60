"""Building a source tree into a wheel in the image's own base, offline."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from podbake.core.errors import InputError
from podbake.resolver.building import ZIP_EPOCH, repack
from podbake.resolver.compiler import Compiler
from podbake.resolver.lock import Pin
from podbake.resolver.profile import Venv
from podbake.resolver.pyproject import Project
from podbake.resolver.wheels import Wheel

# PEP 517's defaults.
_BUILD_SYSTEM = {
    "requires": ["setuptools>=40.8.0"],
    "build-backend": "setuptools.build_meta:__legacy__",
    "backend-path": [],
}
# They would build in a folder with a random name, which ends up in what they compile.
_NEED_BUILD_FOLDER = ("mesonpy", "scikit_build_core.build")
_ENVIRONMENT = {"SOURCE_DATE_EPOCH": ZIP_EPOCH, "PYTHONHASHSEED": "0", "LC_ALL": "C.UTF-8"}
_ABSENT = r"or directory: '\S*?{0}'|{0}'? failed: No such|\b{0}: (?:command )?not found"
_PROVIDERS = {
    _ABSENT.format(r"(?:g|c)\+\+") + "|cc1plus": "g++",
    _ABSENT.format("g?cc") + "|Unknown compiler": "gcc",
    r"\b(?:stdio|stdlib|limits|stdint|assert)\.h: No such|cannot find \S*crt": "libc6-dev",
    r"\bPython\.h: No such": "python3-dev",
    r"pg_config executable not found|libpq-fe\.h: No such": "libpq-dev",
    _ABSENT.format("pkg-config"): "pkg-config",
    r"valid pkg-config name|mysql\.h: No such": "default-libmysqlclient-dev",
    r"\b(?:lber|ldap)\.h: No such": "libldap-dev",
    r"\bsasl\.h: No such": "libsasl2-dev",
    r"\bffi\.h: No such": "libffi-dev",
    r"(?i:can't find rust compiler|cargo\b.*not (?:found|installed))": "cargo",
}
_MISSING = re.compile(
    r"(\S+\.h(?:pp)?): No such file|cannot find -l(\S+?):?\s|[Pp]ackage '(\S+)'.*not found"
)
Tools = Callable[[Sequence[str]], list[Wheel]]  # the wheels that meet these build requirements


def build_packages_hint(venv: Venv, output: str = "") -> str:
    """Names the Debian package that a failed build lacks, as far as its output tells."""
    if "Failed to resolve requirements from" in output:
        return "Its build requirements must be in your index, or in a folder of `find-links`."
    key = f"`build-packages` under [venv.{venv.name}] (format 2)"
    known = [package for sign, package in _PROVIDERS.items() if re.search(sign, output)]
    if lacking := [f'"{package}"' for package in known if package not in venv.build_packages]:
        return f"Add {', '.join(lacking)} to {key}."
    if missing := _MISSING.search(output):
        file = missing[1] or (f"lib{missing[2]}.so" if missing[2] else f"{missing[3]}.pc")
        return f"Add the Debian package that holds {file} to {key}; `apt-file search` names it."
    hint = f'what it needs, such as "gcc", "libc6-dev" and "python3-dev", as {key}.'
    if output:
        return f"Mend the error above. If it has to be compiled, list {hint}"
    return f'List {hint} Or put a wheel of it beside the profile, with find-links = ["wheels"].'


@dataclass(frozen=True)
class HostCompiler:
    """For a venv on this machine, whose own compilers and headers are then the right ones."""

    python: str

    @property
    def identity(self) -> str:
        return f"{os.uname()} {self.python}"

    def run(self, command: Sequence[str], work: Path, env: Mapping[str, str]) -> tuple[int, str]:
        done = subprocess.run(
            command,
            cwd=work,
            env={**os.environ, **env},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )
        return done.returncode, done.stdout


@dataclass(frozen=True)
class Compilation:
    venv: Venv
    compiler: Compiler
    label: str
    work: Path  # its folder `source` holds the code

    def _prepare(self) -> list[str]:
        """Gives the build requirements that the project states."""
        system = {**_BUILD_SYSTEM, **Project(self.work / "source").table("build-system")}
        settings = (
            {"build-dir": "../build"} if system["build-backend"] in _NEED_BUILD_FOLDER else {}
        )
        request = json.dumps({**system, "settings": settings or None})
        (self.work / "request.json").write_text(request, encoding="utf-8")
        (self.work / "out").mkdir()
        shutil.copyfile(Path(__file__).with_name("_pep517.py"), self.work / "_pep517.py")
        spec = importlib.util.find_spec("installer")
        shutil.copytree(Path(str(spec and spec.origin)).parent, self.work / "lib/installer")
        return list(system["requires"])

    def _call(self, hook: str, tools: list[Wheel]) -> None:
        shutil.rmtree(self.work / "tools", ignore_errors=True)
        (self.work / "tools").mkdir()
        for wheel in tools:
            shutil.copyfile(wheel.path, self.work / "tools" / wheel.filename)
        command = [self.compiler.python, "_pep517.py", hook]
        status, output = self.compiler.run(command, self.work, _ENVIRONMENT)
        if status:
            lines = output.strip().splitlines()
            causes = [line for line in lines[:-15] if re.search(r"\berror:", line)][:3]
            raise InputError(
                "\n".join([f"compiling {self.label} failed:", *causes, *lines[-15:]]),
                build_packages_hint(self.venv, output),
            )

    def run(self, locked: list[Wheel] | None, resolve: Tools) -> tuple[Path, list[Pin]]:
        """The wheel, and the build requirements that made it: the locked ones, if there are any."""
        stated, tools = self._prepare(), locked
        if tools is None:
            tools = resolve(stated)
            # On a copy, so that the wheel is built from the same files as with locked tools.
            shutil.copytree(self.work / "source", self.work / "untouched", symlinks=True)
            self._call("requires", tools)
            shutil.rmtree(self.work / "source")
            (self.work / "untouched").rename(self.work / "source")
            if more := json.loads((self.work / "requires.json").read_text(encoding="utf-8")):
                tools = resolve([*stated, *more])
        self._call("wheel", tools)
        built = next((self.work / "out").glob("*.whl"))
        repack(built, self.work / built.name)
        pins = [Pin(tool.name, tool.version, frozenset([tool.sha256])) for tool in tools]
        return self.work / built.name, pins
