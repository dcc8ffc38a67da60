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
from podbake.core.torch import TORCH_FAMILY, cuda_version, gpu_settings
from podbake.resolver.lock import Lock
from podbake.resolver.profile import Venv
from podbake.resolver.sources import Sources

CPU_HINT = (
    "Take torch's family from PyTorch's CPU index (or from a find-links folder of +cpu wheels), "
    'leave the package out with `exclude`, or remove torch = "cpu".'
)
# Bindings to the driver's management library; they hold no CUDA.
_HARMLESS = {"nvidia-ml-py", "nvidia-ml-py3"}
_CUDA_NAME = re.compile(
    r"(nvidia|cuda)-.*|.*-(cu\d+(mkl)?|cuda\d+x?)(-.*)?|.*-gpu|(pytorch-)?triton|cupy|pycuda"
    r"|(torch-)?tensorrt(-.*)?"
)
CPU_INDEX = "https://download.pytorch.org/whl/cpu"
_SUPPLY = (
    "Set PODBAKE_TORCH_INDEX to a mirror of it, or PIP_FIND_LINKS to a folder that holds the "
    "+{flavour} wheels of torch and torchvision."
)
_FAMILY_WHEEL = re.compile(rf"\b({'|'.join(TORCH_FAMILY)})-(\d[\w.]*)\+(cpu|cu\d+)-")


@dataclass(frozen=True)
class TorchBinding:
    sources: Sources
    options: tuple[str, ...] = ()  # for uv
    constraints: tuple[str, ...] = ()


def is_cuda_package(name: str) -> bool:
    """Whether a normalised name is of a CUDA runtime package."""
    return name not in _HARMLESS and _CUDA_NAME.fullmatch(name) is not None


def is_flavour(build: str | None) -> bool:
    """Whether the setting names one of PyTorch's indexes, as "cpu" and "cu129" do."""
    return build not in (None, "cuda")


def refuse_wrong_packages(venv: Venv, lock: Lock) -> None:
    family = [lock.pins[name] for name in TORCH_FAMILY if name in lock.pins]
    others = [str(pin) for pin in family if Version(pin.version).local not in (None, venv.torch)]
    if others and is_flavour(venv.torch) and venv.torch != "cpu":
        raise InputError(
            f'{venv.profile_path}: venv {venv.name} has torch = "{venv.torch}" but would get '
            + ", ".join(others),
            "Take that build out of the requirements or the project, or ask for its flavour.",
        )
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
    if venv.torch == "cpu" and (settings := gpu_settings(source)):
        raise InputError(
            f'{venv.profile_path}: venv {venv.name} has torch = "cpu", but {filename} is a CUDA '
            f"build ({name}/version.py has {settings[0]})",
            CPU_HINT,
        )
    built_for = "cu{}{}".format(*cuda) if (cuda := cuda_version(source)) else "the CPU"
    if venv.torch not in ("cpu", built_for) and name == "torch":
        raise InputError(
            f'{venv.profile_path}: venv {venv.name} has torch = "{venv.torch}", but {filename} is '
            f"built for {built_for}",
            f"Pin a version that {redact(flavour_index(str(venv.torch)))} has.",
        )


def cpu_index() -> str:
    return (os.environ.get("PODBAKE_TORCH_INDEX") or CPU_INDEX).rstrip("/")


def flavour_index(flavour: str) -> str:
    """The flavours' indexes lie side by side, at PyTorch's and in a mirror."""
    return re.sub(r"/(cpu|cu\d+)(?=(/\+?simple)?$)", f"/{flavour}", cpu_index())


def _builds(listing: str) -> list[tuple[str, str, str]]:
    """Each name, version and flavour among file names."""
    return sorted(set(_FAMILY_WHEEL.findall(unquote(listing))))


def _held_to(flavour: str, listing: str, local: str = "") -> tuple[str, ...]:
    """Keeps the default index's releases, and other flavours, from outranking this one's builds."""
    versions: dict[str, list[Version]] = {}
    shunned = []
    for name, version, built_for in _builds(f"{listing} {local}"):
        if built_for == flavour:
            versions.setdefault(name, []).append(Version(version))
        else:
            shunned.append(f"{name}!={version}+{built_for}")
    ranges = (f"{name}>={min(found)},<={max(found)}" for name, found in versions.items())
    return (*ranges, *shunned)


def bind_torch(build: str | None, sources: Sources, progress: Progress) -> TorchBinding:
    local = " ".join(wheel.name for wheel in sources.local_wheels()) if build else ""
    if build and is_flavour(build) and "torch" not in sources.bound:
        return _bind_flavour(build, local, sources, progress)
    # A wheelhouse's +cpu wheel would otherwise outrank the CUDA build of the same version.
    found = _builds(local) if build == "cuda" else []
    shunned = (f"{name}!={version}+cpu" for name, version, flavour in found if flavour == "cpu")
    return TorchBinding(sources, constraints=tuple(shunned))


def _bind_flavour(flavour: str, local: str, sources: Sources, progress: Progress) -> TorchBinding:
    """PyTorch's index, its mirror $PODBAKE_TORCH_INDEX, or else the find-links folders."""
    from podbake.resolver.download import Downloader  # a warm build never pays for httpx

    fallback = TorchBinding(sources, constraints=_held_to(flavour, local))
    if sources.no_index or sources.offline:
        return fallback
    index, supply = flavour_index(flavour), _SUPPLY.format(flavour=flavour)
    family_pages = [f"{index}/{name}/" for name in TORCH_FAMILY]
    with closing(Downloader(sources.with_links(family_pages))) as downloader:
        if downloader.reaches(family_pages[0]):
            if index == CPU_INDEX:
                return TorchBinding(sources, options=("--torch-backend", "cpu"))
            pages = [page for page in family_pages if downloader.reaches(page)]
            listing = " ".join(map(downloader.text, pages))
            constraints = _held_to(flavour, listing, local)
            return TorchBinding(sources.with_links(pages), constraints=constraints)
    title = "CPU" if flavour == "cpu" else flavour
    if not (sources.find_links or sources.pip_indexes or sources.uv_indexes):
        raise PodbakeError(
            f"{redact(index)} is out of reach, and no other source of {title} torch is set", supply
        )
    progress.note(
        f"{redact(index)} is out of reach; looking for {title} torch in your other sources"
    )
    if f"+{flavour}-" not in local:
        progress.note(f"If they lack it: {supply}")
    return fallback
