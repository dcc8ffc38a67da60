"""What a pool needs to know to start its workers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class WorkerSpec:
    name: str  # the engine, in messages and to the governor
    module: str  # in podbake.runtime.workers, or the path of a .py file
    venv: Path | None = None  # None: the runtime's own interpreter
    config: Mapping[str, Any] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    instances: int = 1
    lanes: int = 1  # pages in flight in one worker
    vram: int = 0  # bytes for each worker; 0 on the CPU
    page_timeout: float = 300
    load_timeout: float = 900
    # The options of the prediction that proves a worker ready; None makes none.
    probe: Mapping[str, Any] | None = field(default_factory=dict)
