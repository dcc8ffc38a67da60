"""The packages that a venv's own files say it holds."""

import posixpath
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

from packaging.utils import canonicalize_name

from podbake.checks.files import Files
from podbake.checks.scan.folding import record_rows
from podbake.images.tree import Node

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
    # Its folded folders, each with how many files it holds. `record` leaves those out.
    folded: dict[str, int] = field(default_factory=dict)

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
            for path in (*(package.record or ()), *package.folded):
                owners[path] = owners[path] + alone if path in owners else alone
        return owners

    @property
    def listed_files(self) -> int:
        folded = (count - 1 for package in self.packages for count in package.folded.values())
        return len(self.owners) + sum(folded)


def read_venv(files: Files, path: str, python: str) -> InstalledVenv:
    site = f"{path}/lib/python{python}/site-packages"
    infos = [child for child in files.tree.children(site) if child.endswith(".dist-info")]
    return InstalledVenv(path, site, tuple(_package(files, site, info) for info in infos))


def _package(files: Files, site: str, info: str) -> Package:
    metadata = files.text(f"{info}/METADATA") or ""
    fields = dict(re.findall(r"^(name|version): *(\S+)", metadata.lower(), re.MULTILINE)[::-1])
    name = canonicalize_name(fields.get("name") or posixpath.basename(info).partition("-")[0])
    version, text = fields.get("version", "?"), files.text(f"{info}/RECORD")
    if text is None or (rows := record_rows(text, site)) is None:
        return Package(name, version, info, None)
    for path in rows:
        files.tree.resolve(path)  # it may list a file of another package's folded folder
    record = {path: row[1].rstrip("=") for path, row in rows.items()}
    return Package(name, version, info, record, _folded(files, f"{info}/RECORD"))


def _folded(files: Files, record: str) -> dict[str, int]:
    _, position, number = cast(Node, files.tree.find(record))
    layer = files.layers[position]
    if layer.entries[number].path != record:  # through a link, its rows mean other paths
        files.tree.require_whole([position])
    folds = layer.folds.items()
    return {layer.entries[at].path: fold.files for at, fold in folds if fold.record == number}
