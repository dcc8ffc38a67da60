"""The whole examination: what the settings need, so that its lack is a fault."""

from podbake.runtime.doctor.findings import (
    Finding,
    examine_cards,
    examine_data_folder,
    examine_library,
    examine_venv,
    examine_weights,
    own_models,
)
from podbake.runtime.engines.hub import is_installed
from podbake.runtime.gpu.cards import read_cards, visible_cards
from podbake.runtime.serving.specs import ModelSpec, engine_spec, offered_specs
from podbake.runtime.settings import KINDS, EngineKind, Settings, kind_in
from podbake.runtime.venvs import PROFILES, find_venv


def diagnose(settings: Settings) -> list[Finding]:
    """Reads files and NVML, and tries the compiler. It loads no engine and reaches no network."""
    cards = read_cards()
    card = next(iter(visible_cards(cards)), None)
    default = _default_engine(settings)
    models = _managed_models(settings, default)
    needs_vllm = bool(models) and not settings.vllm.command
    devices = [getattr(section, "device", None) for _, section in settings]
    findings = [*examine_data_folder(settings.data)]
    findings += examine_cards(cards, card, needs_vllm or "gpu" in devices)
    findings += [examine_library(kind, kind == default) for kind in KINDS if kind.library]
    needed = {default and default.venv, needs_vllm and "vllm"}
    for name in PROFILES:
        findings += examine_venv(name, settings, card, name in needed)
    if default and (refusal := settings.section(default).refusal()):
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
        if own_models(section.kind, settings) and section.model != settings.vllm.model:
            specs = [other for other in specs if other != spec]
        elif section.kind == default and not section.refusal():
            specs.append(spec)
    return [spec for spec in dict.fromkeys(specs) if not spec.url]
