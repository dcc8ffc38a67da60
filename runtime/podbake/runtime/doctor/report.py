"""The whole examination, and the parts of it that concern the host."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from podbake.core.text import format_size
from podbake.runtime.doctor.findings import Finding, lacking
from podbake.runtime.doctor.venvs import examine_venv
from podbake.runtime.doctor.weights import examine_weights
from podbake.runtime.engines.builds import PROFILES
from podbake.runtime.engines.tesseract import library_installed
from podbake.runtime.engines.venvs import find_venv
from podbake.runtime.gpu.cards import Card, nvml_problem, read_cards, visible_cards
from podbake.runtime.serving.specs import ModelSpec, engine_spec, offered_specs
from podbake.runtime.settings import Settings, kind_in
from podbake.runtime.settings.engines.surya import LICENCE_HINT, is_classic


def diagnose(settings: Settings) -> list[Finding]:
    """Reads files and NVML, and tries the compiler. It loads no engine and reaches no network."""
    cards = read_cards()
    card = next(iter(visible_cards(cards)), None)
    findings = [*_data_folder(settings.data)]
    default = _default_engine(settings)
    models = _managed_models(settings, default)
    needs_vllm = bool(models) and not settings.vllm.command
    needs_card = needs_vllm or any(
        section.device == "gpu" for section in (settings.paddle, settings.doctr, settings.detect)
    )
    findings += _cards(cards, card, needs_card)
    findings += _tesseract(default == "tesseract")
    for name in PROFILES:
        findings += examine_venv(
            name, settings, card, needs_vllm if name == "vllm" else name == default
        )
    if default == "surya" and not settings.surya.accept_license:
        findings.append(Finding("surya", "fault", "its licence is not accepted", LICENCE_HINT))
    return [*findings, *examine_weights(settings, models)]


def _default_engine(settings: Settings) -> str | None:
    """None on a pod that lacks it and is there to serve a model."""
    kind = kind_in(settings, settings.default_engine)
    present = find_venv(kind.venv, settings) if kind.venv else kind.served or library_installed()
    only_serves = settings.vllm.model or (kind.name == "tesseract" and find_venv("vllm", settings))
    return kind.name if present or not only_serves else None


def _managed_models(settings: Settings, default: str | None) -> list[ModelSpec]:
    specs = offered_specs(settings)
    surya = find_venv("surya", settings)
    if surya and is_classic(surya.path) and settings.vllm.model != settings.surya.model:
        specs = [spec for spec in specs if spec != engine_spec(settings, settings.surya)]
    if default == "deepseek":
        specs.append(engine_spec(settings, settings.deepseek))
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
        yield Finding(
            "gpu",
            lacking(needed),
            f"no NVIDIA card ({nvml_problem() or 'NVML lists none'})",
            "For a GPU, install NVIDIA's driver and start the container with `--gpus all`.",
        )


def _tesseract(needed: bool) -> Iterator[Finding]:
    if library_installed():
        yield Finding("tesseract", "ok", "its library is installed")
    else:
        fix = (
            "Run `apt-get install tesseract-ocr tesseract-ocr-ita`, or set PODBAKE_DEFAULT_ENGINE."
        )
        yield Finding("tesseract", lacking(needed), "its library is not installed", fix)
