"""Wheels that the benchmark makes: a real one's next version, and generated ones."""

import base64
import hashlib
import random
import re
import sysconfig
import zipfile
from collections.abc import Iterable
from pathlib import Path

from podbake.resolver.wheels import Wheel

_LARGE_EVERY = 7
_LARGE_BYTES = 5_500_000
_MODULES = 6


def _write(path: Path, info: str, members: Iterable[tuple[str, bytes, int]]) -> Path:
    rows = []
    with zipfile.ZipFile(path, "w") as archive:

        def add(name: str, content: bytes, attributes: int) -> None:
            entry = zipfile.ZipInfo(name)
            entry.external_attr = attributes
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)

        for name, content, attributes in members:
            add(name, content, attributes)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
            rows.append(f'"{name}",sha256={digest.decode()},{len(content)}\n')
        add(f"{info}/RECORD", "".join([*rows, f"{info}/RECORD,,\n"]).encode(), 0o100644 << 16)
    return path


def next_version(wheel: Wheel, version: str, folder: Path) -> Path:
    """The same files under another version, so that any pin can be bumped with no index."""
    project, _, *tags = wheel.filename.split("-")
    with wheel.open() as archive:
        old = next(
            name.removesuffix(".dist-info/RECORD")
            for name in archive.namelist()
            if re.fullmatch(r"[^/]+\.dist-info/RECORD", name)
        )
        new = f"{project}-{version}"

        def members() -> Iterable[tuple[str, bytes, int]]:
            for entry in archive.infolist():
                if entry.is_dir() or entry.filename == f"{old}.dist-info/RECORD":
                    continue
                name = re.sub(rf"^{re.escape(old)}(?=\.(dist-info|data)/)", new, entry.filename)
                content = archive.read(entry)
                if name == f"{new}.dist-info/METADATA":
                    line = f"Version: {version}".encode()
                    content = re.sub(rb"(?m)^Version: \S+", line, content, count=1)
                yield name, content, entry.external_attr

        return _write(folder / "-".join([new, *tags]), f"{new}.dist-info", members())


def generate(count: int, folder: Path) -> list[Path]:
    """Wheels of real Python source; every seventh is large enough for a layer of its own."""
    library = Path(sysconfig.get_path("stdlib"))
    sources = [path.read_bytes() for path in sorted(library.glob("*.py"))]
    sources = [source for source in sources if 5_000 < len(source) < 40_000]
    paths = []
    for number in range(count):
        name, chance = f"sample{number:04}", random.Random(number)
        info = f"{name}-1.0.dist-info"
        files = {f"{name}/m{i}.py": text for i, text in enumerate(chance.sample(sources, _MODULES))}
        if number % _LARGE_EVERY == 0:
            files[f"{name}/table.dat"] = chance.randbytes(_LARGE_BYTES)
        files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n".encode()
        files[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        members = ((path, content, 0o100644 << 16) for path, content in files.items())
        paths.append(_write(folder / f"{name}-1.0-py3-none-any.whl", info, members))
    return paths
