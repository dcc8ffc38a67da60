"""What a run is asked to do, and the workers that do it: how many, and where."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from podbake.core.errors import InputError
from podbake.core.platform import usable_cores
from podbake.runtime.batch.local import run_local
from podbake.runtime.batch.messages import ReadSettings, Transport, WorkerConfig
from podbake.runtime.batch.supervisor import RetryLimits, WorkerSlot
from podbake.runtime.gpu.cards import visible_cards
from podbake.runtime.outcomes import TextLayer
from podbake.runtime.pages import Rasteriser
from podbake.runtime.settings import Settings, find_kind, kind_in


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
    patience: RetryLimits = field(default_factory=RetryLimits)
    text_layer: TextLayer | None = None


def resolve(options: BatchOptions, settings: Settings) -> tuple[ReadSettings, str | None]:
    """The options with the settings' defaults, and the schema's digest, checked before any OCR."""
    engine = options.engine and options.engine.strip().lower()
    if not options.pods:
        engine = kind_in(settings, engine or settings.default_engine).name
    # Left unset, it is for each pod or node to say.
    text_layer = settings.text_layer if "text_layer" in settings.model_fields_set else None
    recipe = ReadSettings(
        engine=engine,
        lang=settings.lang,
        dpi=settings.dpi,
        max_tokens=options.max_tokens,
        text_layer=options.text_layer or text_layer,
    )
    if options.schema is None:
        return recipe, None
    from podbake.runtime.engines.hub import Engines
    from podbake.runtime.extraction import Extractor

    return recipe, Extractor(settings, Engines(settings).servers).resolve(options.schema).digest


def describe_change(before: ReadSettings, now: ReadSettings) -> str:
    """Empty if they read alike. Pods that are left to choose the engine match any."""
    changes = []
    for (name, old), (_, new) in zip(before, now, strict=True):
        # Version 0.1.0 had no such option, and its runs may go on either way.
        if name == "text_layer" and (
            name not in before.model_fields_set or "off" not in (old, new)
        ):
            continue
        if str(old).lower() != str(new).lower() and (name != "engine" or (old and new)):
            flag = name.replace("_", "-")
            changes.append(f"--{flag} was {old or 'not set'}, and is now {new or 'not set'}")
    return "; ".join(changes)


def worker_count(engine: str, cores: int, gpus: int) -> int:
    kind = find_kind(engine)
    if gpus and kind.gpu:
        return gpus
    return max(1, cores // kind.cores) if kind.cores else 1


def plan_actors(
    engine: str, cluster: Mapping[str, float], asked: int | None
) -> tuple[int, dict[str, float]]:
    """How many actors to start, and the resources that each one holds."""
    cores, gpus = int(cluster.get("CPU", 0)), int(cluster.get("GPU", 0))
    kind, size = find_kind(engine), asked or worker_count(engine, cores, gpus)
    if gpus and kind.gpu:
        sharing = -(-size // gpus)
        return size, {"num_cpus": 1, "num_gpus": 1 / sharing}
    return size, {"num_cpus": max(1, min(kind.cores, cores // size))}


def card_environments(cards: Sequence[str], size: int) -> list[dict[str, str]]:
    """By UUID, since CUDA and NVML may number the cards differently."""
    return [{"CUDA_VISIBLE_DEVICES": cards[n % len(cards)]} if cards else {} for n in range(size)]


@contextmanager
def reading_workers(
    options: BatchOptions, config: WorkerConfig, settings: Settings, rasteriser: Rasteriser
) -> Iterator[list[WorkerSlot]]:
    engine = config.recipe.engine or ""
    if options.pods:
        from podbake.runtime.batch.pods import run_on_pod

        connection = settings.api_token, config, options.workers, rasteriser
        yield _named("worker", [partial(run_on_pod, url, *connection) for url in options.pods])
    elif options.ray:
        try:
            from podbake.runtime.batch.cluster import joined, run_on_ray
        except ModuleNotFoundError as error:
            hint = "Install podbake[ray], here and on every node."
            raise InputError("--ray needs Ray, which is not installed", hint) from error
        with joined(options.ray) as cluster:
            size, resources = plan_actors(engine, cluster, options.workers)
            yield _named("worker", [partial(run_on_ray, config, resources)] * size)
    else:
        cards = [card.uuid for card in visible_cards()] if find_kind(engine).gpu else []
        size = options.workers or worker_count(engine, usable_cores(), len(cards))
        yield _local("worker", config, cards, size)


def extraction_workers(config: WorkerConfig, settings: Settings) -> list[WorkerSlot]:
    """On the driver's machine, whose settings name the model: one for each card that serves it."""
    cards = [] if settings.extract.url else [card.uuid for card in visible_cards()]
    return _local("worker_extract", config, cards, max(1, len(cards)))


def _local(prefix: str, config: WorkerConfig, cards: Sequence[str], size: int) -> list[WorkerSlot]:
    environments = card_environments(cards, size)
    return _named(prefix, [partial(run_local, config, each) for each in environments])


def _named(prefix: str, transports: Sequence[Transport]) -> list[WorkerSlot]:
    return [WorkerSlot(f"{prefix}_{number:02}", each) for number, each in enumerate(transports)]
