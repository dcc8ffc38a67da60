"""What a command costs, the work that a daemon does for it included."""

import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_REAPER = Path(__file__).with_name("reaper.py")


@dataclass(frozen=True)
class Cost:
    cpu: float
    wall: float
    peak_memory: int  # of the command's largest process
    machine_cpu: float  # of every process meanwhile: shows what `cpu` missed, or other load

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.cpu + other.cpu,
            self.wall + other.wall,
            max(self.peak_memory, other.peak_memory),
            self.machine_cpu + other.machine_cpu,
        )


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _tree_cpu(pid: int | None) -> float:
    """Of a process, its live descendants, and those that have ended and were waited for."""
    total = 0.0
    if pid is not None:
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])
    return total


def _machine_cpu() -> float:
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def measure(
    command: Sequence[str | Path], env: Mapping[str, str], daemon: int | None = None
) -> Cost:
    with tempfile.NamedTemporaryFile("r") as report:
        before, machine = _tree_cpu(daemon), _machine_cpu()
        done = subprocess.run(
            [sys.executable, "-S", _REAPER, report.name, *command],
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        machine = _machine_cpu() - machine
        if done.returncode:
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stdout[-6000:]}")
        cpu, wall, memory = report.read().split()
    return Cost(float(cpu) + _tree_cpu(daemon) - before, float(wall), int(memory), machine)
