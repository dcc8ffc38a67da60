"""Binding torch's family to the build that a venv asks for."""

import os
import re
from contextlib import closing
from dataclasses import dataclass
from urllib.parse import unquote

from packaging.version import Version

from podbake.core.errors import PodbakeError
from podbake.core.progress import Progress
from podbake.core.text import redact
from podbake.resolver.cuda import TORCH_FAMILY
from podbake.resolver.download import Downloader
from podbake.resolver.sources import Sources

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
