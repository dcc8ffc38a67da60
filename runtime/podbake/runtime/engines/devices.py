"""Whether a venv's workers go on the GPU."""

from pathlib import Path

from podbake.runtime.engines.venvs import uses_cuda
from podbake.runtime.errors import Unavailable
from podbake.runtime.gpu.governor import Governor


def on_gpu(name: str, wanted: str, venv: Path, governor: Governor) -> bool:
    """Decided before a worker starts, as the governor must make room for it first."""
    if wanted == "cpu":
        return False
    if not uses_cuda(venv):
        fault = f"{venv} holds a CPU build"
    elif governor.card() is None:
        fault = "no NVIDIA card is visible"
    else:
        return True
    if wanted == "gpu":
        raise Unavailable(
            f"{name} is set to use the GPU, but {fault}",
            f"Set PODBAKE_{name.upper()}_DEVICE=auto, or run `podbake doctor`.",
        )
    return False
