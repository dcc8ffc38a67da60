"""What a run is asked to do."""

from dataclasses import dataclass, field
from pathlib import Path

from podbake.runtime.batch.messages import Recipe
from podbake.runtime.batch.supervisor import Patience
from podbake.runtime.engines.registry import KINDS, find_kind
from podbake.runtime.settings import Settings


@dataclass(frozen=True)
class BatchOptions:
    source: Path
    output: Path
    engine: str | None = None
    max_tokens: int | None = None
    schema: str | None = None
    workers: int | None = None  # with pods, the pages in flight on each
    ray: str | None = None
    pods: tuple[str, ...] = ()
    retry_failed: bool = False
    patience: Patience = field(default_factory=Patience)


def resolve(options: BatchOptions, settings: Settings) -> tuple[Recipe, str | None]:
    """The recipe with the settings' defaults, and the schema's digest, checked before any OCR."""
    engine = options.engine and options.engine.strip().lower()
    if not options.pods:
        models = {kind.name: getattr(settings, kind.name).model for kind in KINDS if kind.served}
        engine = find_kind(engine or settings.default_engine, models).name
    recipe = Recipe(
        engine=engine, lang=settings.lang, dpi=settings.dpi, max_tokens=options.max_tokens
    )
    if options.schema is None:
        return recipe, None
    from podbake.runtime.engines.hub import Engines
    from podbake.runtime.extraction import Extractor

    return recipe, Extractor(settings, Engines(settings).servers).resolve(options.schema).digest


def describe_change(before: Recipe, now: Recipe) -> str:
    """Empty if they read alike. Pods that are left to choose the engine match any."""
    changes = []
    for (name, old), (_, new) in zip(before, now, strict=True):
        if str(old).lower() != str(new).lower() and (name != "engine" or (old and new)):
            flag = name.replace("_", "-")
            changes.append(f"--{flag} was {old or 'not set'}, and is now {new or 'not set'}")
    return "; ".join(changes)
