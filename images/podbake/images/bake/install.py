"""Writing one wheel into a layer as installed in each venv that holds it."""

import base64
import configparser
import csv
import hashlib
import io
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from operator import itemgetter
from zipfile import ZIP_DEFLATED, ZipInfo

from installer.scripts import Script
from installer.utils import parse_entrypoints

from podbake.core.cache import Cache
from podbake.core.text import glob_pattern
from podbake.images.bake.archive import MAX_READ_BYTES, WheelArchive
from podbake.images.bake.bytecode import bytecode, cache_path, deserves_bytecode
from podbake.images.base import Interpreter
from podbake.images.writer import FOLDER, LayerWriter
from podbake.resolver.profile import Venv

# Smaller files compress better together than each did alone.
_SPLICE_BYTES = 32 << 10
_PYTHON_SHEBANG = re.compile(rb"#!pythonw?\S*")


def _record_hash(digest: bytes) -> str:
    return "sha256=" + base64.urlsafe_b64encode(digest).rstrip(b"=").decode()


def _sha256(chunks: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.digest()


@dataclass
class _Installation:
    """What one venv has got of the wheel so far."""

    venv: Venv
    pruned: re.Pattern[str]
    rows: dict[str, tuple[str, str]] = field(default_factory=dict)  # RECORD, by absolute path
    size: int = 0

    def add(self, path: str, digest: bytes | None, size: int) -> None:
        self.rows[path] = (_record_hash(digest), str(size)) if digest else ("", "")
        self.size += size

    def record(self) -> bytes:
        site, text = f"{self.venv.site_packages}/", io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            (path[len(site) :] if path.startswith(site) else posixpath.relpath(path, site), *row)
            for path, row in sorted(self.rows.items())
        )
        return text.getvalue().encode()


Targets = list[tuple[_Installation, str]]


class WheelInstaller:
    def __init__(self, archive: WheelArchive, venvs: Iterable[Venv], writer: LayerWriter) -> None:
        self._archive, self._writer = archive, writer
        self._installations = [_Installation(venv, glob_pattern(venv.prune)) for venv in venvs]
        self._python = self._installations[0].venv.target.python

    def _scheme(self, name: str) -> tuple[str, str]:
        """Which of the venv's folders a member belongs in, and its path there."""
        top, _, rest = name.partition("/")
        if not (top.endswith(".data") and rest):
            return "purelib", name
        scheme, _, path = rest.partition("/")
        if not path or scheme not in ("purelib", "platlib", "scripts", "headers", "data"):
            raise self._archive.wheel.refuse(f"{name} is in no folder that a venv has")
        return scheme.replace("platlib", "purelib"), path

    def _targets(self, scheme: str, path: str) -> Targets:
        if scheme == "purelib":
            essential = posixpath.dirname(path) == self._archive.dist_info
            kept = (
                item for item in self._installations if essential or not item.pruned.match(path)
            )
            return [(item, f"{item.venv.site_packages}/{path}") for item in kept]
        headers = f"include/site/python{self._python}/{self._archive.wheel.name}/"
        folder = {"scripts": "bin/", "headers": headers, "data": ""}[scheme]
        return [(item, f"{item.venv.path}/{folder}{path}") for item in self._installations]

    def _place(
        self, targets: Targets, size: int, mode: int, write: Callable[[str | None], bytes | None]
    ) -> None:
        """Write once and link the rest. A path that another wheel took stays that wheel's."""
        kinds = self._writer.kinds
        free = [path for _, path in targets if kinds.get(path, FOLDER) == FOLDER]
        digest = write(free[0] if free else None)
        for path in free[1:]:
            self._writer.hard_link(path, free[0], mode)
        for installation, path in targets:
            if path not in installation.rows:
                installation.add(path, digest, size)

    def _content(self, targets: Targets, content: bytes, mode: int, *, hashed: bool = True) -> None:
        def write(path: str | None) -> bytes | None:
            digest = self._writer.file(path, content, mode) if path else _sha256([content])
            return digest if hashed else None

        self._place(targets, len(content), mode, write)

    def _member(self, targets: Targets, member: ZipInfo, mode: int) -> None:
        size = member.file_size

        def write(path: str | None) -> bytes:
            pieces = self._archive.pieces(member)
            if path and member.compress_type == ZIP_DEFLATED and size >= _SPLICE_BYTES:
                return self._writer.splice(path, pieces, size, member.CRC, mode)
            chunks = map(itemgetter(1), pieces)
            return self._writer.stream(path, chunks, size, mode) if path else _sha256(chunks)

        self._place(targets, size, mode, write)

    def _script(self, targets: Targets, member: ZipInfo) -> None:
        content = self._archive.read(member) if member.file_size <= MAX_READ_BYTES else b""
        if not (shebang := _PYTHON_SHEBANG.match(content)):
            self._member(targets, member, 0o755)
            return
        for item, path in targets:
            rest = re.sub(rb"\A(.*?)\r\n", rb"\1\n", content[shebang.end() :])
            self._content([(item, path)], f"#!{item.venv.path}/bin/python".encode() + rest, 0o755)

    def _bytecode(self, sources: Targets, compiled: bytes) -> None:
        beside = [(item, cache_path(path, self._python)) for item, path in sources]
        if beside and len(posixpath.basename(beside[0][1]).encode()) <= 255:
            self._content(beside, compiled, 0o644, hashed=False)

    def _entry_points(self) -> None:
        try:
            entries = list(parse_entrypoints(self._archive.metadata_file("entry_points.txt")))
        except (configparser.Error, AssertionError, ValueError) as error:
            raise self._archive.wheel.refuse(f"entry_points.txt is malformed: {error}") from error
        for name, module, attribute, section in entries:
            if "/" in name or name.startswith("."):
                raise self._archive.wheel.refuse(f"the script {name!r} leads outside bin/")
            script = Script(name, module, attribute, section)
            for item, path in self._targets("scripts", name):
                _, content = script.generate(f"{item.venv.path}/bin/python", "posix")
                self._content([(item, path)], content, 0o755)

    def install(self, interpreter: Interpreter, cache: Cache) -> dict[str, int]:
        """Returns the bytes that the wheel takes in each venv."""
        archive = self._archive
        placed = [(*self._scheme(name), member) for name, member in archive.members.items()]
        sources: dict[str, ZipInfo] = {}
        for scheme, path, member in placed:
            if scheme == "purelib" and deserves_bytecode(path, member.file_size):
                sources.setdefault(path, member)  # of two members with one path, the first stays
        record, installer = f"{archive.dist_info}/RECORD", f"{archive.dist_info}/INSTALLER"
        replaced = {record, installer, *(cache_path(path, self._python) for path in sources)}

        def read_sources() -> Iterator[tuple[str, bytes]]:
            return ((path, archive.read(member)) for path, member in sources.items())

        self._entry_points()
        with bytecode(archive.wheel.sha256, read_sources, interpreter, cache) as compiled_form:
            for scheme, path, member in placed:
                targets = self._targets(scheme, path)
                if scheme == "scripts":
                    self._script(targets, member)
                elif targets and not (scheme == "purelib" and path in replaced):
                    runs = member.external_attr >> 16 & 0o111
                    self._member(targets, member, 0o755 if runs else 0o644)
                if sources.get(path) is member and (compiled := compiled_form(path)):
                    self._bytecode(targets, compiled)
        self._content(self._targets("purelib", installer), b"podbake\n", 0o644)
        for item, path in self._targets("purelib", record):
            item.rows[path] = ("", "")
            content = item.record()
            self._writer.file(path, content)
            item.size += len(content)
        return {item.venv.name: item.size for item in self._installations}
