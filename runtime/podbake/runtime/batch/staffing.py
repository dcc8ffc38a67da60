"""How many workers a run has, and where they live."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from podbake.core.errors import InputError
from podbake.runtime.batch.crew import Worker
from podbake.runtime.batch.local import local_life
from podbake.runtime.batch.messages import Brief, Life
from podbake.runtime.batch.options import BatchOptions
from podbake.runtime.gpu.cards import visible_cards
from podbake.runtime.pages import Rasteriser
from podbake.runtime.processes import usable_cores
from podbake.runtime.settings import Settings

# Tesseract keeps to one core; these run threads of their own. Any other only waits on a server.
_CORES_A_WORKER = {"tesseract": 1, "paddle": 4, "doctr": 4}


def crew_size(engine: str, cores: int, gpus: int) -> int:
    if gpus and engine != "tesseract":
        return gpus
    return max(1, cores // _CORES_A_WORKER.get(engine, max(1, cores)))


def ray_crew(
    engine: str, cluster: Mapping[str, float], asked: int | None
) -> tuple[int, dict[str, float]]:
    """How many actors to start, and the resources that each one holds."""
    cores, gpus = int(cluster.get("CPU", 0)), int(cluster.get("GPU", 0))
    size = asked or crew_size(engine, cores, gpus)
    if gpus and engine != "tesseract":
        sharing = -(-size // gpus)
        return size, {"num_cpus": 1, "num_gpus": 1 / sharing}
    return size, {"num_cpus": max(1, min(_CORES_A_WORKER.get(engine, 1), cores // size))}


def card_environments(cards: Sequence[str], size: int) -> list[dict[str, str]]:
    """By UUID, since CUDA and NVML may number the cards differently."""
    return [{"CUDA_VISIBLE_DEVICES": cards[n % len(cards)]} if cards else {} for n in range(size)]


@contextmanager
def readers(
    options: BatchOptions, brief: Brief, settings: Settings, rasteriser: Rasteriser
) -> Iterator[list[Worker]]:
    engine = brief.recipe.engine or ""
    if options.pods:
        from podbake.runtime.batch.pods import pod_life

        lives = (
            partial(pod_life, url, settings.api_token, brief, options.workers, rasteriser)
            for url in options.pods
        )
        yield _named("worker", list(lives))
    elif options.ray:
        try:
            from podbake.runtime.batch.cluster import joined, ray_life
        except ModuleNotFoundError as error:
            hint = "Install podbake[ray], here and on every node."
            raise InputError("--ray needs Ray, which is not installed", hint) from error
        with joined(options.ray) as cluster:
            size, resources = ray_crew(engine, cluster, options.workers)
            yield _named("worker", [partial(ray_life, brief, resources)] * size)
    else:
        cards = [card.uuid for card in visible_cards()] if engine != "tesseract" else []
        size = options.workers or crew_size(engine, usable_cores(), len(cards))
        yield _local("worker", brief, cards, size)


def extractors(brief: Brief, settings: Settings) -> list[Worker]:
    """On the driver's machine, whose settings name the model: one for each card that serves it."""
    cards = [] if settings.extract.url else [card.uuid for card in visible_cards()]
    return _local("worker_extract", brief, cards, max(1, len(cards)))


def _local(prefix: str, brief: Brief, cards: Sequence[str], size: int) -> list[Worker]:
    environments = card_environments(cards, size)
    return _named(prefix, [partial(local_life, brief, each) for each in environments])


def _named(prefix: str, lives: Sequence[Life]) -> list[Worker]:
    return [Worker(f"{prefix}_{number:02}", life) for number, life in enumerate(lives)]
