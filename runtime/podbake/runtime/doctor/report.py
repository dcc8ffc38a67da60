"""The examination of the host, of each venv and of each model's weights."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from podbake.core.text import format_size
from podbake.resolver.hostvenv import find_lock
from podbake.runtime.engines.detection import find_host, find_weights
from podbake.runtime.engines.hub import is_installed, library_installed
from podbake.runtime.engines.resident import mounted_folder
from podbake.runtime.errors import OcrError
from podbake.runtime.gpu.cards import Card, nvml_problem, read_cards, visible_cards
from podbake.runtime.processes import library_dirs
from podbake.runtime.serving.specs import (
    ModelSpec,
    engine_spec,
    is_folder,
    offered_specs,
    weights_folder,
)
from podbake.runtime.settings import KINDS, EngineKind, Settings, kind_in
from podbake.runtime.settings.engines import ServedModelSettings, VenvEngineSettings
from podbake.runtime.venvs import (
    PACKAGES,
    PROFILES,
    configured_venv,
    cuda_build,
    find_venv,
    how_to_get,
    installed_version,
)

# Within a major version of CUDA, the oldest driver runs every build.
_OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}
# A note is something missing that the settings do not ask for.
Level = Literal["ok", "note", "fault"]


@dataclass(frozen=True)
class Finding:
    topic: str
    level: Level
    message: str
    fix: str = ""


def lacking(needed: bool) -> Level:
    return "fault" if needed else "note"


def diagnose(settings: Settings) -> list[Finding]:
    """Reads files and NVML, and tries the compiler. It loads no engine and reaches no network."""
    cards = read_cards()
    card = next(iter(visible_cards(cards)), None)
    default = _default_engine(settings)
    models = _managed_models(settings, default)
    needs_vllm = bool(models) and not settings.vllm.command
    devices = [getattr(section, "device", None) for _, section in settings]
    findings = [*_data_folder(settings.data)]
    findings += _cards(cards, card, needs_vllm or "gpu" in devices)
    findings += [_system_library(kind, kind == default) for kind in KINDS if kind.library]
    needed = {default and default.venv, needs_vllm and "vllm"}
    for name in PROFILES:
        findings += examine_venv(name, settings, card, name in needed)
    if default and (refusal := settings.section(default.name).refusal()):
        findings.append(Finding(default.name, "fault", refusal.message, refusal.hint))
    return [*findings, *examine_weights(settings, models)]


def _default_engine(settings: Settings) -> EngineKind | None:
    """None on a pod that lacks it and is there to serve a model."""
    kind = kind_in(settings, settings.default_engine)
    only_serves = settings.vllm.model or (kind.library and find_venv("vllm", settings))
    return kind if is_installed(kind, settings) or not only_serves else None


def _managed_models(settings: Settings, default: EngineKind | None) -> list[ModelSpec]:
    specs = offered_specs(settings)
    for section in settings.served():
        spec = engine_spec(settings, section)
        if _own_models(section.kind, settings) and section.model != settings.vllm.model:
            specs = [other for other in specs if other != spec]
        elif section.kind == default and not section.refusal():
            specs.append(spec)
    return [spec for spec in dict.fromkeys(specs) if not spec.url]


def _data_folder(data: Path) -> Iterator[Finding]:
    existing = next(path for path in (data, *data.absolute().parents) if os.path.exists(path))
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        fix = "Mount a writable volume there, or set PODBAKE_DATA."
        yield Finding("data", "fault", f"{data} cannot be written to", fix)
        return
    disk = os.statvfs(existing)
    yield Finding("data", "ok", f"{data}, {format_size(disk.f_bavail * disk.f_frsize)} free")


def _cards(cards: Sequence[Card], own: Card | None, needed: bool) -> Iterator[Finding]:
    for card in cards:
        cuda = "CUDA {}.{}".format(*card.cuda) if card.cuda else "CUDA unknown"
        facts = [
            f"{card.index}: {card.name}",
            f"{format_size(card.free)} free of {format_size(card.total)}",
            *([f"{card.temperature_c} C"] if card.temperature_c is not None else []),
            f"driver {card.driver} (up to {cuda})",
            *(["used by this pod"] if card == own else []),
        ]
        yield Finding("gpu", "ok", ", ".join(facts))
    if cards and not own:
        hidden = f"CUDA_VISIBLE_DEVICES={os.environ['CUDA_VISIBLE_DEVICES']} names no whole card"
        yield Finding("gpu", lacking(needed), hidden, "Unset it, or give a card's index or UUID.")
    elif not cards:
        absent = f"no NVIDIA card ({nvml_problem() or 'NVML lists none'})"
        fix = "For a GPU, install NVIDIA's driver and start the container with `--gpus all`."
        yield Finding("gpu", lacking(needed), absent, fix)


def _system_library(kind: EngineKind, needed: bool) -> Finding:
    if library_installed(kind.library):
        return Finding(kind.name, "ok", "its library is installed")
    fix = f"Run `apt-get install {kind.package}`, or set PODBAKE_DEFAULT_ENGINE."
    return Finding(kind.name, lacking(needed), "its library is not installed", fix)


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
    venv, version = found.path, installed_version(found.path, PACKAGES[name])
    if version is None:
        yield Finding(name, "fault", f"{venv} does not hold {PACKAGES[name]}", build)
        return
    yield Finding(name, "ok", f"{PACKAGES[name]} {version} in {venv} ({found.source})")
    if cuda := cuda_build(venv):
        yield from _driver(name, cuda, card)
        yield from _libraries(name, venv)
    elif card and not isinstance(getattr(settings, name), ServedModelSettings):  # only a client
        yield Finding(name, "note", "a CPU build: it leaves the GPU unused", "See docs/engines.md.")
    if name == "vllm":
        yield _compiler(venv)


def _driver(name: str, cuda: tuple[int, int], card: Card | None) -> Iterator[Finding]:
    built = "built for CUDA {}.{}".format(*cuda)
    oldest = _OLDEST_DRIVER.get(cuda[0])
    driver = f"driver {oldest} or newer" if oldest else f"a driver for CUDA {cuda[0]}"
    if card is None or card.cuda is None:
        yield Finding(name, "note", f"{built}, which needs a card with {driver}")
    elif card.cuda[0] < cuda[0]:
        runs = "driver {} runs only up to {}.{}".format(card.driver, *card.cuda)
        fix = f"Use a host with {driver}, or lock this venv to a CUDA {card.cuda[0]} build."
        yield Finding(name, "fault", f"{built}, but {runs}", fix)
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
        said = str(getattr(error, "stderr", "")).split("\n")
        why = next((line for line in said if "error" in line), str(error))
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


def examine_weights(settings: Settings, served: Sequence[ModelSpec]) -> Iterator[Finding]:
    pulled_as = {e.model: e.kind.name for e in settings.served()} | {settings.vllm.model: "vllm"}
    for spec in served:
        yield _hub_model(spec.model, settings.data, pulled_as.get(spec.model))
    for kind in KINDS:
        section = settings.section(kind.name)
        for model in _own_models(kind, settings):
            yield _hub_model(model, settings.data, kind.name)
        mountable = kind.weights and section.enabled and find_venv(kind.name, settings)
        if mountable and isinstance(section, VenvEngineSettings):
            yield _mounted(kind, section.models, settings.data)
    yield _detector(settings)


def _own_models(kind: EngineKind, settings: Settings) -> tuple[str, ...]:
    found = find_venv(kind.venv, settings) if kind.venv else None
    return settings.section(kind.name).own_models(found.path) if found else ()


def _hub_cache() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    home = Path(os.environ.get("HF_HOME") or cache / "huggingface")
    return Path(os.environ.get("HF_HUB_CACHE") or home / "hub")


def _hub_model(model: str, data: Path, engine: str | None) -> Finding:
    """`engine` is the name by which its weights are pulled, if any is."""
    folder = weights_folder(model, data)
    fix = f"Put the model's files in {folder}."
    if is_folder(model) or folder.is_dir():
        if _holds_model(folder):
            return Finding("weights", "ok", f"{model}: in {folder}")
        return Finding("weights", "fault", f"{folder} lacks config.json or the weights", fix)
    snapshots = _hub_cache() / f"models--{model.replace('/', '--')}" / "snapshots"
    if any(map(_holds_model, snapshots.glob("*"))):
        return Finding("weights", "ok", f"{model}: in {snapshots.parent}")
    if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on"):
        return Finding("weights", "fault", f"{model}: not here, and HF_HUB_OFFLINE is set", fix)
    pull = f"run `podbake weights pull {engine}`, or " if engine else ""
    fix = f"To avoid that, {pull}put its files in {folder}."
    return Finding("weights", "note", f"{model}: will be downloaded at first use", fix)


def _holds_model(folder: Path) -> bool:
    weights = (path for kind in ("safetensors", "bin", "gguf") for path in folder.glob(f"*.{kind}"))
    return os.path.exists(folder / "config.json") and any(map(os.path.exists, weights))


def _mounted(kind: EngineKind, configured: Path | None, data: Path) -> Finding:
    engine, holds = kind.name, " and ".join(kind.weights)
    try:
        folder = mounted_folder(engine, configured, data, holds)
    except OcrError as error:
        return Finding("weights", "fault", error.message, error.hint)
    if folder is None:
        usual = weights_folder(engine, data)
        fix = f"To avoid that, run `podbake weights pull {engine}`, or put {holds} in {usual}."
        return Finding("weights", "note", f"{engine}: downloaded at first use", fix)
    if missing := [name for name in kind.weights if not os.path.exists(folder / name)]:
        return Finding("weights", "fault", f"{folder} lacks {missing[0]}", f"Put {holds} there.")
    return Finding("weights", "ok", f"{engine}: in {folder}")


def _detector(settings: Settings) -> Finding:
    try:
        weights, host = find_weights(settings), find_host(settings)
    except OcrError as error:
        needed = settings.detect.mode in ("detector", "both") or bool(settings.detect.model_path)
        return Finding("detector", lacking(needed), error.message, error.hint)
    return Finding("detector", "ok", f"{weights}, run in {host or 'the server'}")
