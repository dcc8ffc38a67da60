"""The boot log: each phase with the seconds since the process began, for stderr and /boot."""

import sys
import time

_STARTED = time.monotonic()
_KEPT = 200
phases: list[str] = []


def uptime() -> float:
    return time.monotonic() - _STARTED


def phase(text: str) -> None:
    line = f"[boot +{uptime():.1f}s] {text}"
    if len(phases) < _KEPT:
        phases.append(line)
    print(line, file=sys.stderr, flush=True)
