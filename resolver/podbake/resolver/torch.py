"""A venv's `torch` setting: where torch's family comes from, and what the setting forbids."""

import os
import re
import zipfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from packaging.version import Version

from podbake.core.errors import InputError, PodbakeError
from podbake.core.progress import Progress
from podbake.core.text import redact
from podbake.core.torch import TORCH_FAMILY, gpu_settings
from podbake.resolver.lock import Lock
from podbake.resolver.profile import Venv
from podbake.resolver.sources import Sources

CPU_HINT = (
    "Take torch's family from PyTorch's CPU index (or from a find-links folder of +cpu wheels), "
    'leave the package out with `exclude`, or remove torch = "cpu".'
)
# Bindings to the driver's management library; they hold no CUDA.
_HARMLESS = {"nvidia-ml-py", "nvidia-ml-py3"}
_CUDA_NAME = re.compile(r"(nvidia|cuda)-.*|.*-(cu\d+|cuda\d+x?|gpu)|(pytorch-)?triton|cupy")
CPU_INDEX = "https://download.pytorch.org/whl/cpu"
_SUPPLY = (
    "Set PODBAKE_TORCH_INDEX to a mirror of it, or PIP_FIND_LINKS to a folder that holds the +cpu "
    "wheels of torch and torchvision."
)
_FAMILY_WHEEL = re.compile(rf"\b({'|'.join(TORCH_FAMILY)})-(\d[\w.]*)\+cpu-")


@dataclass(frozen=True)
class TorchBinding:
    sources: Sources
    options: tuple[str, ...] = ()  # for uv
    constraints: tuple[str, ...] = ()


def is_cuda_package(name: str) -> bool:
    """Whether a normalised name is of a CUDA runtime package."""
    return name not in _HARMLESS and _CUDA_NAME.fullmatch(name) is not None


def refuse_wrong_packages(venv: Venv, lock: Lock) -> None:
    family = (lock.pins[name] for name in TORCH_FAMILY if name in lock.pins)
    cpu_builds = [str(pin) for pin in family if pin.version.endswith("+cpu")]
    if venv.torch == "cuda" and cpu_builds:
        raise InputError(
            f'{venv.profile_path}: venv {venv.name} has torch = "cuda" but would get '
            + ", ".join(cpu_builds),
            "Take PyTorch's CPU index out of your pip or uv settings, and lock again.",
        )
    found = [name for name in lock.pins if venv.torch == "cpu" and is_cuda_package(name)]
    if found:
        chains = "".join(f"\n  {' -> '.join(lock.chain(name))}" for name in found)
        raise InputError(
            f'{venv.profile_path}: venv {venv.name} has torch = "cpu" but would get CUDA:{chains}',
            CPU_HINT,
        )


def refuse_cuda_build(venv: Venv, name: str, filename: str, wheel: Path) -> None:
    """Judge one of torch's family by its version.py, as a +cpu tag proves nothing."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            source = archive.read(f"{name}/version.py").decode(errors="replace")
    except (KeyError, zipfile.BadZipFile):
        return  # Nothing to judge by yet; the cpu-torch check fails closed on the image.
    if settings := gpu_settings(source):
        raise InputError(
            f'{venv.profile_path}: venv {venv.name} has torch = "cpu", but {filename} is a CUDA '
            f"build ({name}/version.py has {settings[0]})",
            CPU_HINT,
        )


def cpu_index() -> str:
    return (os.environ.get("PODBAKE_TORCH_INDEX") or CPU_INDEX).rstrip("/")


def _held_to(listing: str) -> tuple[str, ...]:
    """Keeps a newer CUDA release from outranking the CPU builds; at one version, +cpu wins."""
    versions: dict[str, list[Version]] = {}
    for name, version in _FAMILY_WHEEL.findall(unquote(listing)):
        versions.setdefault(name, []).append(Version(version))
    return tuple(f"{name}>={min(found)},<={max(found)}" for name, found in versions.items())


def bind_torch(build: str | None, sources: Sources, progress: Progress) -> TorchBinding:
    if build == "cpu":
        return _bind_cpu(sources, progress)
    # A wheelhouse's +cpu wheel would otherwise outrank the CUDA build of the same version.
    local = " ".join(wheel.name for wheel in sources.local_wheels()) if build == "cuda" else ""
    shunned = (f"{name}!={version}+cpu" for name, version in _FAMILY_WHEEL.findall(local))
    return TorchBinding(sources, constraints=tuple(shunned))


def _bind_cpu(sources: Sources, progress: Progress) -> TorchBinding:
    """PyTorch's CPU index, its mirror $PODBAKE_TORCH_INDEX, or else the find-links folders."""
    from podbake.resolver.download import Downloader  # a warm build never pays for httpx

    local = " ".join(wheel.name for wheel in sources.local_wheels())
    fallback = TorchBinding(sources, constraints=_held_to(local))
    if sources.no_index or sources.offline:
        return fallback
    index = cpu_index()
    family_pages = [f"{index}/{name}/" for name in TORCH_FAMILY]
    with closing(Downloader(sources.with_links(family_pages))) as downloader:
        if downloader.reaches(family_pages[0]):
            if index == CPU_INDEX:
                return TorchBinding(sources, options=("--torch-backend", "cpu"))
            pages = [page for page in family_pages if downloader.reaches(page)]
            listing = " ".join(map(downloader.text, pages))
            return TorchBinding(sources.with_links(pages), constraints=_held_to(listing))
    if not (sources.find_links or sources.pip_indexes or sources.uv_indexes):
        raise PodbakeError(
            f"{redact(index)} is out of reach, and no other source of CPU torch is set", _SUPPLY
        )
    progress.note(f"{redact(index)} is out of reach; looking for CPU torch in your other sources")
    if not fallback.constraints:
        progress.note(f"If they lack it: {_SUPPLY}")
    return fallback
