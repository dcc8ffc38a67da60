"""The venvs that engines need: found, told from their files, or built from their locks."""

import logging
import math
import os
import shlex
import sys
import time
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from packaging.utils import canonicalize_name

from podbake.core.manifest import VENVS_PATH, own_manifest
from podbake.core.torch import cuda_version
from podbake.resolver.hostvenv import built_from, find_lock, home_venv
from podbake.runtime.errors import BadRequest, Unavailable
from podbake.runtime.gpu import Governor
from podbake.runtime.processes import describe_exit, start_child
from podbake.runtime.settings import KINDS, Settings
from podbake.runtime.tasks import BackgroundTasks

log = logging.getLogger(__name__)

# The built-in profile that declares each venv, and the distribution that it is there for.
PROFILES = {kind.venv: kind.profile for kind in KINDS if kind.venv} | {"vllm": "vllm"}
PACKAGES = {kind.venv: kind.package for kind in KINDS if kind.venv} | {"vllm": "vllm"}
_RETRY_AFTER_S = 15
_PAUSE_AFTER_FAILURE_S = 60

Source = Literal["setting", "baked", "data", "home"]


@dataclass(frozen=True)
class FoundVenv:
    path: Path
    source: Source


def data_venv(name: str, settings: Settings) -> Path:
    return settings.data / "venvs" / name


def usual_places(name: str, settings: Settings) -> list[FoundVenv]:
    return [
        FoundVenv(Path(VENVS_PATH, name), "baked"),
        FoundVenv(data_venv(name, settings), "data"),
        FoundVenv(home_venv(name), "home"),
    ]


def find_venv(name: str, settings: Settings, configured: Path | None = None) -> FoundVenv | None:
    """The first that is whole: by setting, then baked, in the data folder, in the home folder."""
    places = usual_places(name, settings)
    if configured := configured or configured_venv(name, settings):
        places.insert(0, FoundVenv(configured.expanduser().absolute(), "setting"))
    return next((place for place in places if _is_usable(name, place)), None)


def configured_venv(name: str, settings: Settings) -> Path | None:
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


def cuda_build(venv: Path) -> tuple[int, int] | None:
    """The version of CUDA that its torch or Paddle was built for."""
    for module in ("torch/version.py", "paddle/version/__init__.py"):
        for path in venv.glob(f"lib/python*/site-packages/{module}"):
            if version := cuda_version(path.read_text(encoding="utf-8")):
                return version
    return None


def uses_cuda(venv: Path) -> bool:
    """Whether it holds a GPU build of torch, Paddle or ONNX Runtime."""
    named = any(installed_version(venv, name) for name in ("paddlepaddle-gpu", "onnxruntime-gpu"))
    return named or cuda_build(venv) is not None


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


@dataclass
class _Build:
    state: Literal["building", "built", "failed"] = "building"
    lines: deque[str] = field(default_factory=lambda: deque(maxlen=500))
    error: str | None = None
    retry_at: float = 0.0


class Venvs:
    def __init__(self) -> None:
        self._builds: dict[str, _Build] = {}
        self._tasks = BackgroundTasks()

    def require(self, name: str, settings: Settings) -> Path:
        """The venv's folder. Raises Unavailable, after starting its build if that is allowed."""
        configured = configured_venv(name, settings)
        if found := find_venv(name, settings):
            if configured and found.source != "setting":
                log.warning("%s is not a venv; using %s for %s", configured, found.path, name)
            return found.path
        build = self._builds.get(name)
        if build and (pause := build.retry_at - time.monotonic()) > 0:
            raise Unavailable(
                f"The {name} venv failed to build: {build.error}",
                f"See its build log, or run `{build_command(name, settings)}`.",
                retry_after=math.ceil(pause),
            )
        if (build and build.state == "building") or getattr(settings, name).auto_build:
            self.build(name, settings)
            raise Unavailable(
                f"The {name} venv is being built, which takes a few minutes",
                "Try again shortly.",
                retry_after=_RETRY_AFTER_S,
            )
        _lock(name)  # the command below would not help without one
        places = [configured, *(place.path for place in usual_places(name, settings))]
        raise Unavailable(
            f"There is no {name} venv (looked in {', '.join(str(p) for p in places if p)})",
            f"Run `{build_command(name, settings)}`, "
            f"or set PODBAKE_{name.upper()}_AUTO_BUILD=true.",
        )

    def build(self, name: str, settings: Settings) -> dict[str, Any]:
        """Start building a venv into the data folder, unless it exists or is on its way."""
        if self.status(name, settings)["state"] in ("missing", "failed"):
            lock = _lock(name)
            self._builds[name] = build = _Build()
            self._tasks.start(_run(build, lock, data_venv(name, settings)))
        return self.status(name, settings)

    def status(self, name: str, settings: Settings) -> dict[str, Any]:
        if name not in PROFILES:
            raise BadRequest(
                f"There is no venv named {name[:60]!r}", f"Choose from {', '.join(PROFILES)}."
            )
        build, found = self._builds.get(name), find_venv(name, settings)
        unfinished = build.state if build and build.state != "built" else "missing"
        return {
            "venv": name,
            "state": "built" if found else unfinished,
            "path": str(found.path) if found else None,
            "source": found.source if found else None,
            "log": "\n".join(build.lines) if build else "",
            "error": build.error if build and not found else None,
        }

    async def close(self) -> None:
        await self._tasks.cancel()


def _lock(name: str) -> Path:
    if lock := find_lock(name):
        return lock
    raise Unavailable(
        f"There is no {name} venv here, and no lock to build it from", _elsewhere(name)
    )


def _elsewhere(name: str) -> str:
    return (
        f"Use an image that has it, such as `{PROFILES[name]}`, "
        f"or mount one and set PODBAKE_{name.upper()}_VENV."
    )


def build_command(name: str, settings: Settings) -> str:
    # An image holds no profile but its own, whose lock may be of a GPU build.
    profile = manifest.profile if (manifest := own_manifest()) else PROFILES[name]
    into = str(data_venv(name, settings))
    return shlex.join(["podbake", "venv", profile, name, "--into", into])


def how_to_get(name: str, settings: Settings) -> str:
    return f"Run `{build_command(name, settings)}`." if find_lock(name) else _elsewhere(name)


async def _run(build: _Build, lock: Path, into: Path) -> None:
    log.info("Building %s from %s", into, lock)
    try:
        child = await start_child(
            [sys.executable, "-m", "podbake.resolver.hostvenv", lock, into],
            on_line=build.lines.append,
        )
    except OSError as error:
        build.error = str(error)
    else:
        try:
            status = await child.wait()
        finally:
            await child.end()
        if status:
            build.error = child.log_tail(5) or f"the builder {describe_exit(status)}"
    build.state = "failed" if build.error else "built"
    if build.error:
        build.retry_at = time.monotonic() + _PAUSE_AFTER_FAILURE_S
        log.error("%s failed to build: %s", into, build.error)
