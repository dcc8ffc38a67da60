"""Readings of the driver's GPUs, for the record. Nothing here changes a card's settings."""

import asyncio
import json
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from podbake.runtime.batch.metrics import FORMAT, timestamp
from podbake.runtime.gpu.cards import Card, nvml_problem, read_cards

INTERVAL_SECONDS = 15
_MIB = 1 << 20


def describe_card(card: Card) -> dict[str, Any]:
    return {
        "index": card.index,
        "name": card.name,
        "utilization_gpu": card.utilization,
        "memory_used_mib": (card.total - card.free) // _MIB,
        "memory_total_mib": card.total // _MIB,
        "temperature_c": card.temperature_c,
        "power_draw_w": card.power_w,
        "persistence_mode": {True: "Enabled", False: "Disabled", None: None}[card.persistence],
    }


def preflight(cards: Sequence[Card]) -> dict[str, Any]:
    found = [describe_card(card) | {"driver_version": card.driver} for card in cards]
    return {
        "format": FORMAT,
        "mode": "report",
        "checked_at": timestamp(time.time()),
        "before": found,
        "after": found,
        "changed": False,
        "nvml_error": None if cards else nvml_problem(),
    }


async def record_telemetry(path: Path) -> None:
    while True:
        line = json.dumps(await asyncio.to_thread(_sample))
        with path.open("a", encoding="utf-8") as log:
            log.write(line + "\n")
        await asyncio.sleep(INTERVAL_SECONDS)


def _sample() -> dict[str, Any]:
    cards = read_cards()
    return {
        "format": FORMAT,
        "captured_at": timestamp(time.time()),
        "gpus": [describe_card(card) for card in cards],
        "processes": [process for card in cards for process in _processes(card)],
    }


def _processes(card: Card) -> list[dict[str, Any]]:
    import pynvml

    with suppress(pynvml.NVMLError, pynvml.NVMLLibraryMismatchError):
        handle = pynvml.nvmlDeviceGetHandleByIndex(card.index)
        return [
            {
                "gpu_uuid": card.uuid,
                "pid": process.pid,
                "used_memory_mib": process.usedGpuMemory and process.usedGpuMemory // _MIB,
            }
            for process in pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
        ]
    return []
