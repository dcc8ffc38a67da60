"""Where each model's weights will come from."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from podbake.runtime.detection.detector import find_host, find_weights
from podbake.runtime.doctor.findings import Finding, lacking
from podbake.runtime.engines.venvs import find_venv
from podbake.runtime.engines.weights import mounted_folder, usual_folder
from podbake.runtime.errors import OcrError
from podbake.runtime.serving.specs import ModelSpec, is_folder, weights_folder
from podbake.runtime.settings import Settings
from podbake.runtime.settings.engines.surya import is_classic

_MOUNTED = {"paddle": ("det", "rec"), "doctr": ("det.pt", "reco.pt")}


def examine_weights(settings: Settings, served: Sequence[ModelSpec]) -> Iterator[Finding]:
    models = [spec.model for spec in served]
    if (surya := find_venv("surya", settings)) and is_classic(surya.path):
        models += [settings.surya.detection_model, settings.surya.recognition_model]
    for model in models:
        yield _hub_model(model, settings.data)
    for engine in _MOUNTED:
        if getattr(settings, engine).enabled and find_venv(engine, settings):
            yield _mounted(engine, settings)
    yield _detector(settings)


def _hub_cache() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    home = Path(os.environ.get("HF_HOME") or cache / "huggingface")
    return Path(os.environ.get("HF_HUB_CACHE") or home / "hub")


def _hub_model(model: str, data: Path) -> Finding:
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
    return Finding(
        "weights",
        "note",
        f"{model}: will be downloaded at first use",
        f"To avoid that, put its files in {folder}.",
    )


def _holds_model(folder: Path) -> bool:
    weights = (path for kind in ("safetensors", "bin", "gguf") for path in folder.glob(f"*.{kind}"))
    return os.path.exists(folder / "config.json") and any(map(os.path.exists, weights))


def _mounted(engine: str, settings: Settings) -> Finding:
    holds = " and ".join(_MOUNTED[engine])
    try:
        folder = mounted_folder(engine, getattr(settings, engine).models, settings.data, holds)
    except OcrError as error:
        return Finding("weights", "fault", error.message, error.hint)
    if folder is None:
        fix = f"To avoid that, put {holds} in {usual_folder(engine, settings.data)}."
        return Finding("weights", "note", f"{engine}: downloaded at first use", fix)
    if missing := [name for name in _MOUNTED[engine] if not os.path.exists(folder / name)]:
        return Finding("weights", "fault", f"{folder} lacks {missing[0]}", f"Put {holds} there.")
    return Finding("weights", "ok", f"{engine}: in {folder}")


def _detector(settings: Settings) -> Finding:
    try:
        weights, host = find_weights(settings), find_host(settings)
    except OcrError as error:
        needed = settings.detect.mode in ("detector", "both") or bool(settings.detect.model_path)
        return Finding("detector", lacking(needed), error.message, error.hint)
    return Finding("detector", "ok", f"{weights}, run in {host or 'the server'}")
