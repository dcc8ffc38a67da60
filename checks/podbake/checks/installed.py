"""The packages that a venv's own files say it holds."""

import csv
import posixpath
import re
from dataclasses import dataclass
from functools import cached_property

from packaging.utils import canonicalize_name

from podbake.checks.files import Files

_MODULE = re.compile(
    r"((?:[A-Za-z]\w*/)*?[A-Za-z]\w*)(?:/__init__)?(?:\.py|\.(?:abi3|cpython-[\w-]+)\.so)"
)
# What wheels ship at their top by mistake.
_STRAY = re.compile(
    r"(tests?|testing|docs?|examples?|benchmarks?|scripts|tools|setup|conftest|build)\b"
)


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    info: str  # its .dist-info folder
    record: dict[str, str] | None  # absolute path -> "sha256=...", or "" for no hash

    def modules(self, site_packages: str) -> list[str]:
        """Its topmost modules and packages: the one that bears its name, or else all."""
        paths = (path.removeprefix(f"{site_packages}/") for path in self.record or ())
        found = {match[1] for match in map(_MODULE.fullmatch, paths) if match}
        tops = sorted(
            each.replace("/", ".")
            for each in found
            if not any(each[:at] in found for at, letter in enumerate(each) if letter == "/")
        )
        named = [name for name in tops if canonicalize_name(name) == self.name]
        return named or [name for name in tops if not _STRAY.match(name)]


@dataclass(frozen=True)
class InstalledVenv:
    path: str
    site_packages: str
    packages: tuple[Package, ...]

    @cached_property
    def owners(self) -> dict[str, tuple[Package, ...]]:
        owners: dict[str, tuple[Package, ...]] = {}
        for package in self.packages:
            alone = (package,)
            for path in package.record or ():
                owners[path] = owners[path] + alone if path in owners else alone
        return owners


def read_venv(files: Files, path: str, python: str) -> InstalledVenv:
    site = f"{path}/lib/python{python}/site-packages"
    infos = [child for child in files.tree.children(site) if child.endswith(".dist-info")]
    return InstalledVenv(path, site, tuple(_package(files, site, info) for info in infos))


def _package(files: Files, site: str, info: str) -> Package:
    metadata = files.text(f"{info}/METADATA") or ""
    fields = dict(re.findall(r"^(name|version): *(\S+)", metadata.lower(), re.MULTILINE)[::-1])
    name = fields.get("name") or posixpath.basename(info).partition("-")[0]
    record = _record(files.text(f"{info}/RECORD"), site)
    return Package(canonicalize_name(name), fields.get("version", "?"), info, record)


def _record(text: str | None, site: str) -> dict[str, str] | None:
    if text is None:
        return None
    try:
        return {
            _absolute(row[0], site): row[1].rstrip("=")
            for row in csv.reader(text.split("\n"))
            if row
        }
    except (csv.Error, IndexError):
        return None


def _absolute(path: str, site: str) -> str:
    if path.startswith("/") or "./" in path or "//" in path:
        return posixpath.normpath(posixpath.join(site, path))
    return f"{site}/{path}"
