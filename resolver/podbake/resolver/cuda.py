"""What a venv's `torch` setting forbids."""

import re
import zipfile
from pathlib import Path

from podbake.core.errors import InputError
from podbake.resolver.lock import Lock
from podbake.resolver.profile import Venv

TORCH_FAMILY = ("torch", "torchvision", "torchaudio")
CPU_HINT = (
    "Take torch's family from PyTorch's CPU index (or from a find-links folder of +cpu wheels), "
    'leave the package out with `exclude`, or remove torch = "cpu".'
)
# Bindings to the driver's management library; they hold no CUDA.
_HARMLESS = {"nvidia-ml-py", "nvidia-ml-py3"}
_CUDA_NAME = re.compile(r"(nvidia|cuda)-.*|.*-(cu\d+|cuda\d+x?|gpu)|(pytorch-)?triton|cupy")
_CUDA_SETTING = re.compile(r"^cuda\b[^=\n]*=(?!\s*None).*|^__version__\s*=.*\+cu\d.*", re.MULTILINE)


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
    if match := _CUDA_SETTING.search(source):
        raise InputError(
            f'{venv.profile_path}: venv {venv.name} has torch = "cpu", but {filename} is a CUDA '
            f"build ({name}/version.py has {match[0].strip()})",
            CPU_HINT,
        )
