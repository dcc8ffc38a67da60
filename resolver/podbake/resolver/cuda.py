"""What `torch = "cpu"` forbids."""

import re
import zipfile
from pathlib import Path

from podbake.resolver.errors import InputError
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
_CUDA_SETTING = re.compile(r"^cuda\b[^=\n]*=\s*['\"]?([\w.]+)", re.MULTILINE)


def is_cuda_package(name: str) -> bool:
    """Whether a normalised name is of a CUDA runtime package."""
    return name not in _HARMLESS and _CUDA_NAME.fullmatch(name) is not None


def refuse_cuda_packages(venv: Venv, lock: Lock) -> None:
    found = [name for name in lock.pins if is_cuda_package(name)] if venv.torch else []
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
    match = _CUDA_SETTING.search(source)
    if match and match[1] != "None":
        raise InputError(
            f'{venv.profile_path}: venv {venv.name} has torch = "cpu", but {filename} is a CUDA '
            f"build ({name}/version.py has cuda = {match[1]})",
            CPU_HINT,
        )
