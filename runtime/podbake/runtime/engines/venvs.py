"""Where an engine's venv is, and what it holds, told from its files without running it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from packaging.utils import canonicalize_name

from podbake.core.manifest import VENVS_PATH, own_manifest
from podbake.resolver.hostvenv import built_from

if TYPE_CHECKING:
    from podbake.runtime.settings import Settings

Source = Literal["setting", "baked", "data", "home"]


@dataclass(frozen=True)
class FoundVenv:
    path: Path
    source: Source


def data_venv(name: str, settings: "Settings") -> Path:
    return settings.data / "venvs" / name


def usual_places(name: str, settings: "Settings") -> list[FoundVenv]:
    return [
        FoundVenv(Path(VENVS_PATH, name), "baked"),
        FoundVenv(data_venv(name, settings), "data"),
        FoundVenv(Path.home() / ".podbake" / "venvs" / name, "home"),
    ]


def find_venv(name: str, settings: "Settings", configured: Path | None = None) -> FoundVenv | None:
    """The first that is whole: by setting, then baked, in the data folder, in the home folder."""
    places = usual_places(name, settings)
    if configured := configured or configured_venv(name, settings):
        places.insert(0, FoundVenv(configured.expanduser().absolute(), "setting"))
    return next((place for place in places if _is_usable(name, place)), None)


def configured_venv(name: str, settings: "Settings") -> Path | None:
    return getattr(getattr(settings, name, None), "venv", None)


def _is_usable(name: str, place: FoundVenv) -> bool:
    if not os.path.exists(place.path / "bin" / "python"):
        return False
    if place.source in ("setting", "baked"):
        return True
    pins = built_from(place.path)
    # A volume outlives its image: a venv of other pins than this image ships is built again.
    record = manifest.venvs.get(name) if (manifest := own_manifest()) else None
    return pins is not None and (record is None or record.lock_sha256 in (None, pins))


def installed_version(venv: Path, distribution: str) -> str | None:
    for record in venv.glob("lib/python*/site-packages/*.dist-info"):
        name, _, version = record.stem.partition("-")
        if canonicalize_name(name) == canonicalize_name(distribution):
            return version
    return None


def has_module(venv: Path, module: str) -> bool:
    return any(venv.glob(f"lib/python*/site-packages/{module}/__init__.py"))


def uses_cuda(venv: Path) -> bool:
    """Whether it holds a GPU build of torch, Paddle or ONNX Runtime."""
    if any(installed_version(venv, name) for name in ("paddlepaddle-gpu", "onnxruntime-gpu")):
        return True
    return any(
        re.search(r"""^cuda\b.*=\s*['"]\d""", path.read_text(encoding="utf-8"), re.MULTILINE)
        for path in venv.glob("lib/python*/site-packages/torch/version.py")
    )
