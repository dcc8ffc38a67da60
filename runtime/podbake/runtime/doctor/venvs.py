"""A venv: where it is, whether the driver runs its CUDA build, its libraries and its compiler."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from podbake.resolver.hostvenv import find_lock
from podbake.runtime.doctor.findings import Finding, lacking
from podbake.runtime.engines.builds import how_to_get
from podbake.runtime.engines.venvs import configured_venv, find_venv, installed_version
from podbake.runtime.gpu.cards import Card
from podbake.runtime.processes import library_dirs
from podbake.runtime.settings import Settings

_PACKAGES = {"surya": "surya-ocr", "paddle": "paddleocr", "doctr": "python-doctr", "vllm": "vllm"}
_CUDA_BUILD = re.compile(r"""^cuda(?:_version)?\b.*=\s*['"](\d+)\.(\d+)""", re.MULTILINE)
# Within a major version of CUDA, the oldest driver runs every build.
_OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}


def examine_venv(
    name: str, settings: Settings, card: Card | None, needed: bool
) -> Iterator[Finding]:
    found, configured = find_venv(name, settings), configured_venv(name, settings)
    build = how_to_get(name, settings)
    if configured and not (found and found.source == "setting"):
        fix = f"Correct or unset PODBAKE_{name.upper()}_VENV."
        yield Finding(name, lacking(not found), f"{configured} is not a venv", fix)
    if found is None:
        if getattr(settings, name).auto_build and find_lock(name):
            yield Finding(name, "note", "no venv yet; the first request builds it")
        else:
            yield Finding(name, lacking(needed), "no venv", build)
        return
    venv, version = found.path, installed_version(found.path, _PACKAGES[name])
    if version is None:
        yield Finding(name, "fault", f"{venv} does not hold {_PACKAGES[name]}", build)
        return
    yield Finding(name, "ok", f"{_PACKAGES[name]} {version} in {venv} ({found.source})")
    if cuda := cuda_build(venv):
        yield from _driver(name, cuda, card)
        yield from _libraries(name, venv)
    elif card and name != "surya":  # Surya 2's client runs no model
        yield Finding(name, "note", "a CPU build: it leaves the GPU unused", "See docs/engines.md.")
    if name == "vllm":
        yield _compiler(venv)


def cuda_build(venv: Path) -> tuple[int, int] | None:
    for module in ("torch/version.py", "paddle/version/__init__.py"):
        for path in venv.glob(f"lib/python*/site-packages/{module}"):
            if match := _CUDA_BUILD.search(path.read_text(encoding="utf-8")):
                return int(match[1]), int(match[2])
    return None


def _driver(name: str, cuda: tuple[int, int], card: Card | None) -> Iterator[Finding]:
    built = "built for CUDA {}.{}".format(*cuda)
    oldest = _OLDEST_DRIVER.get(cuda[0])
    driver = f"driver {oldest} or newer" if oldest else f"a driver for CUDA {cuda[0]}"
    if card is None or card.cuda is None:
        yield Finding(name, "note", f"{built}, which needs a card with {driver}")
    elif card.cuda[0] < cuda[0]:
        yield Finding(
            name,
            "fault",
            "{}, but driver {} runs only up to {}.{}".format(built, card.driver, *card.cuda),
            f"Use a host with {driver}, or lock this venv to a CUDA {card.cuda[0]} build.",
        )
    elif cuda[0] >= 13 and card.capability and card.capability < (7, 5):
        fix = "Use a Turing card or newer, or lock this venv to a CUDA 12 build."
        yield Finding(name, "fault", f"{built}, which no longer supports {card.name}", fix)
    else:
        yield Finding(name, "ok", f"{built}, which driver {card.driver} runs")


def _libraries(name: str, venv: Path) -> Iterator[Finding]:
    folders = library_dirs(venv)
    places = [*folders, *venv.glob("lib/python*/site-packages/torch/lib")]
    if runtime := next((path for place in places for path in place.glob("libcudart*.so*")), None):
        message = f"CUDA library folders, put first on its path: {len(folders)} ({runtime.name})"
        yield Finding(name, "ok", message)
    else:
        fix = "Build the venv again, with no nvidia-* package excluded or pruned."
        yield Finding(name, "fault", "none of its library folders holds the CUDA runtime", fix)
    for folder in map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))):
        if folder.name == "stubs" and any(folder.glob("libcuda.so*")):
            message = f"{folder} holds a stub that hides the driver's libcuda"
            yield Finding(name, "fault", message, "Take it out of LD_LIBRARY_PATH.")


def _compiler(venv: Path) -> Finding:
    """Triton compiles a C stub against Python's headers when vLLM first runs a kernel."""
    fix = "Run `apt-get install gcc libc6-dev python3-dev`, or add them to the profile."
    chosen = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    if not chosen:
        return Finding("compiler", "fault", "no C compiler, which vLLM's Triton needs", fix)
    try:
        ask = "import sysconfig; print(sysconfig.get_path('include'))"
        headers = _run([str(venv / "bin" / "python"), "-I", "-c", ask])
        check = [*shlex.split(chosen), "-fsyntax-only", f"-I{headers}", "-x", "c", "-"]
        _run(check, "#include <Python.h>\n")
    except (OSError, subprocess.SubprocessError) as error:
        complaints = [
            line for line in str(getattr(error, "stderr", "")).split("\n") if "error" in line
        ]
        why = complaints[0] if complaints else error
        return Finding("compiler", "fault", f"{chosen} cannot compile Triton's stub: {why}", fix)
    return Finding("compiler", "ok", f"{chosen} compiles against Python's headers")


def _run(command: list[str], text: str = "") -> str:
    return subprocess.run(
        command,
        input=text,
        capture_output=True,
        text=True,
        errors="replace",
        check=True,
        timeout=60,
    ).stdout.strip()
