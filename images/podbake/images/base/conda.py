"""A Python that the base lacks, from conda-forge."""

import asyncio
import os
import re
import shutil
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any, cast
from urllib.parse import quote

from podbake.core.cache import Cache
from podbake.core.errors import PodbakeError
from podbake.core.files import chunks_of
from podbake.core.manifest import PYTHONS_PATH
from podbake.core.platform import Platform
from podbake.core.progress import Progress
from podbake.core.text import glob_pattern, redact
from podbake.images import sandbox
from podbake.images.downloads import downloaded, fetch_all
from podbake.images.launch import Mount
from podbake.images.writer import LayerWriter
from podbake.resolver.base_lock import SystemPin

_HINT = "Check the network. PODBAKE_CONDA_MIRROR names a mirror of conda-forge."
# Tk needs X11, and conda's own linker finds none of the base's libraries.
_UNUSED = re.compile(r"tk|xorg-.*|ld_impl_.*|pip|setuptools|wheel")
_LEFT_OUT = glob_pattern(
    [
        *("conda-meta", "compiler_compat", "man", "sbin", "CACHEDIR.TAG", "**/__pycache__"),
        *(f"share/{name}" for name in ("doc", "man", "info")),
        *(f"lib/python*/{name}" for name in ("test", "idlelib", "tkinter", "turtledemo")),
        *("lib/python*/lib-dynload/_tkinter*", "lib/python*/lib-dynload/_test*", "lib/**/*.a"),
    ]
)
# Its other programs, such as openssl, would hide the base's on PATH.
_OTHER_PROGRAM = re.compile(r"bin/(?!python[\d.]*(-config)?$)")


def prefix_of(python: str) -> str:
    return f"{PYTHONS_PATH}/{python}"


def _channel() -> str:
    from rattler import Channel

    return (os.environ.get("PODBAKE_CONDA_MIRROR") or Channel("conda-forge").base_url).rstrip("/")


def resolve_python(platform: Platform, cache: Cache, progress: Progress) -> dict[str, SystemPin]:
    from rattler import BuildString, Gateway, GenericVirtualPackage, PackageName, Version, solve

    system = {"__glibc": platform.glibc, "__linux": "5.4", "__unix": "0"}
    # From 3.13 the default build is told from the free-threaded one by its tag.
    minor = int(platform.python.partition(".")[2])
    build = f"*_cp3{minor}" if minor >= 13 else "*_cpython"
    solving = solve(
        [_channel()],
        [f"python {platform.python}.* {build}"],
        gateway=Gateway(cache.root / "conda"),
        platforms=cast(Any, [platform.architecture.conda, "noarch"]),
        virtual_packages=[
            GenericVirtualPackage(PackageName(name), Version(version), BuildString("0"))
            for name, version in system.items()
        ],
    )
    try:
        with progress.step(f"Resolving Python {platform.python}"):
            records = asyncio.run(solving)
    except Exception as error:  # rattler's errors have no common base
        raise PodbakeError(redact(f"cannot lock {platform}: {str(error)[:600]}"), _HINT) from None
    pins = (
        SystemPin(
            r.name.normalized, str(r.version), (r.sha256 or b"").hex(), f"{r.subdir}/{r.file_name}"
        )
        for r in records
    )
    return {pin.name: pin for pin in pins if not _UNUSED.fullmatch(pin.name)}


def _places(pin: SystemPin, _client: object) -> list[str]:
    return [f"{_channel()}/{quote(pin.file)}"]


def write_python(
    writer: LayerWriter,
    platform: Platform,
    pins: Collection[SystemPin],
    root: Path,
    cache: Cache,
    progress: Progress,
) -> dict[str, str]:
    """Install it, with bytecode that it compiles itself over `root`. Gives each pin's licence."""
    wanted = {pin.sha256: partial(_places, pin) for pin in pins}
    for causes in fetch_all(wanted, "package", cache, progress).values():
        raise PodbakeError(f"cannot fetch Python {platform.python}: {causes[0]}", _HINT)
    prefix = prefix_of(platform.python)
    with cache.scratch() as scratch, progress.step(f"Installing Python {platform.python}"):
        licences = asyncio.run(_install(pins, platform, scratch, cache))
        installed = scratch / "prefix"
        for path in list(_walk(installed)):
            name = str(path.relative_to(installed))
            if (_LEFT_OUT.match(name) or _OTHER_PROGRAM.match(name)) and os.path.lexists(path):
                shutil.rmtree(path) if _is_folder(path) else path.unlink()
        command = [f"{prefix}/bin/python", "-B", "-Wignore", "-m", "compileall", "-qq", "-f"]
        command += ["--invalidation-mode=checked-hash", f"{prefix}/lib/python{platform.python}"]
        mounts = [Mount(installed, prefix, writable=True)]
        job = sandbox.Job(
            command,
            {"PYTHONHASHSEED": "0"},
            mounts=mounts,
            architecture=platform.architecture,
            as_caller=True,
        )
        sandbox.require(f"install Python {platform.python}")
        # Status 1 is a file that does not compile, such as lib2to3's samples.
        if (outcome := sandbox.run(root, job)).status not in (0, 1):
            raise PodbakeError(
                f"Python {platform.python} does not run on this base: {outcome.output[-300:]}",
                "Choose a base with glibc 2.17 or newer.",
            )
        for path in _walk(installed):
            _write(writer, f"{prefix}/{path.relative_to(installed)}", path)
    return licences


async def _install(
    pins: Collection[SystemPin], platform: Platform, scratch: Path, cache: Cache
) -> dict[str, str]:
    from rattler import RepoDataRecord, install

    records = []
    for pin in pins:
        shutil.copyfile(downloaded(pin.sha256, cache), archive := scratch / Path(pin.file).name)
        records.append(await RepoDataRecord.from_package_archive(archive))
    await install(
        records,
        scratch / "prefix",
        scratch / "packages",
        platform=_subdir(platform),
        execute_link_scripts=False,
        show_progress=False,
        alternative_target_prefix=prefix_of(platform.python),
    )
    return {record.name.normalized: record.license or "" for record in records}


def _subdir(platform: Platform) -> Any:
    from rattler import Subdir

    return Subdir(platform.architecture.conda)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _walk(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        yield path
        if _is_folder(path):
            yield from _walk(path)


def _write(writer: LayerWriter, place: str, path: Path) -> None:
    if _is_folder(path):
        writer.folder(place)
    elif path.is_symlink():
        if path.exists():  # or it led to what is left out
            writer.symlink(place, os.readlink(path))
    else:
        status = path.stat()
        with path.open("rb") as stream:
            mode = 0o755 if status.st_mode & 0o100 else 0o644
            writer.stream(place, chunks_of(stream), status.st_size, mode)
