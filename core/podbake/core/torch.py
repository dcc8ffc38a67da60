"""Which build of torch or Paddle a package is, told from its version module without running it."""

import re

TORCH_FAMILY = ("torch", "torchvision", "torchaudio")
_OFF = ("None", "False")
_SETTING = re.compile(r"^(cuda|hip)(?:_version)?\b[^=\n]*= *(.*?)\s*(?:#.*)?$", re.MULTILINE)
_LOCAL_TAG = re.compile(r"^(__version__)\s*= *(.*\+(?:cu|rocm)\d.*?)\s*$", re.MULTILINE)


def states_build(source: str) -> bool:
    """Whether the module says at all if it was built for CUDA."""
    return "cuda" in dict(_SETTING.findall(source))


def gpu_settings(source: str) -> list[str]:
    """The lines, as `cuda = '13.0'`, that make this a GPU build. A CPU build has none."""
    found = _SETTING.findall(source) + _LOCAL_TAG.findall(source)
    return [f"{key} = {value}" for key, value in found if value.strip("'\"") not in _OFF]


def cuda_version(source: str) -> tuple[int, int] | None:
    match = re.match(r"""['"](\d+)\.(\d+)""", dict(_SETTING.findall(source)).get("cuda", ""))
    return (int(match[1]), int(match[2])) if match else None
