"""The host's NVIDIA cards, as NVML reports them."""

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Card:
    """One reading of a card. What a card or its driver does not report is None."""

    index: int
    uuid: str
    name: str
    total: int  # bytes
    free: int
    driver: str = ""
    cuda: tuple[int, int] | None = None  # the newest CUDA that the driver runs
    capability: tuple[int, int] | None = None
    temperature_c: int | None = None
    utilization: int | None = None  # per cent
    power_w: float | None = None
    persistence: bool | None = None


@functools.cache
def nvml_problem() -> str | None:
    """Why NVML cannot be used here; None once it is initialised."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return str(error)
    return None


def read_cards() -> list[Card]:
    """Every card of the host that answers, read now."""
    if nvml_problem():
        return []
    import pynvml

    count = _ask(pynvml.nvmlDeviceGetCount) or 0
    return [card for index in range(count) if (card := _ask(_read_card, index))]


def visible_cards(cards: Sequence[Card] | None = None) -> list[Card]:
    """The cards that CUDA_VISIBLE_DEVICES leaves to this process and its children, in its order."""
    cards = read_cards() if cards is None else cards
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None:
        return list(cards)
    visible = []
    for name in map(str.strip, chosen.split(",")):
        by_uuid = name.startswith("GPU-")
        named = [c for c in cards if name == str(c.index) or (by_uuid and c.uuid.startswith(name))]
        if not named:
            break  # as CUDA does: nothing after an invalid entry counts
        visible.append(named[0])
    return visible


def own_card() -> Card | None:
    """The card that engines started from here load on."""
    return next(iter(visible_cards()), None)


def _ask(query: Callable[..., Any], *arguments: object) -> Any:
    import pynvml

    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


def _read_card(index: int) -> Card:
    import pynvml

    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
    cuda = _ask(pynvml.nvmlSystemGetCudaDriverVersion_v2)
    load = _ask(pynvml.nvmlDeviceGetUtilizationRates, handle)
    milliwatts = _ask(pynvml.nvmlDeviceGetPowerUsage, handle)
    persistence = _ask(pynvml.nvmlDeviceGetPersistenceMode, handle)
    # Old drivers have only the first call, and CUDA 14's are to have only the second.
    sensor = (handle, pynvml.NVML_TEMPERATURE_GPU)
    calls = (getattr(pynvml, f"nvmlDeviceGetTemperature{suffix}", None) for suffix in ("", "V"))
    heat = next(filter(None, (_ask(call, *sensor) for call in calls if call)), None)
    return Card(
        index=index,
        uuid=pynvml.nvmlDeviceGetUUID(handle),
        name=pynvml.nvmlDeviceGetName(handle),
        total=memory.total,
        free=memory.free,
        driver=pynvml.nvmlSystemGetDriverVersion(),
        cuda=(cuda // 1000, cuda % 1000 // 10) if cuda else None,
        capability=_ask(pynvml.nvmlDeviceGetCudaComputeCapability, handle),
        temperature_c=heat,
        utilization=None if load is None else load.gpu,
        power_w=None if milliwatts is None else milliwatts / 1000,
        persistence=None if persistence is None else bool(persistence),
    )
