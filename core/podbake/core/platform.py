"""What an image runs on: its architecture, C library and Python. And this host's cores."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from podbake.core.errors import InputError


@dataclass(frozen=True)
class Architecture:
    name: str  # as OCI and Debian say it
    machine: str  # as uname and wheels say it
    conda: str  # as conda-forge says it
    elf_machine: int
    loader: str
    variant: str  # the baseline; later ones need instructions that not every pod's processor has

    def __str__(self) -> str:
        return f"linux/{self.name}"

    @property
    def lock_suffix(self) -> str:
        return ".lock" if self == AMD64 else f".{self.name}.lock"

    @property
    def library_folders(self) -> tuple[str, ...]:
        triplet = f"{self.machine}-linux-gnu"
        return f"/lib/{triplet}", f"/usr/lib/{triplet}", "/lib64", "/usr/lib64", "/lib", "/usr/lib"


AMD64 = Architecture("amd64", "x86_64", "linux-64", 62, "/lib64/ld-linux-x86-64.so.2", "v1")
ARM64 = Architecture("arm64", "aarch64", "linux-aarch64", 183, "/lib/ld-linux-aarch64.so.1", "v8")
ARCHITECTURES = {str(each): each for each in (AMD64, ARM64)}


def parse_architecture(text: str) -> Architecture:
    """From "linux/arm64", "arm64" or "aarch64"."""
    for each in ARCHITECTURES.values():
        if text.lower().removeprefix("linux/") in (
            each.name,
            each.machine,
            f"{each.name}/{each.variant}",
        ):
            return each
    raise InputError(f'podbake builds no images for "{text}"', f"Use {' or '.join(ARCHITECTURES)}.")


def runs_natively(architecture: Architecture) -> bool:
    return os.uname().machine in (architecture.machine, architecture.name)


def platform_name(description: dict[str, object]) -> str:
    """As "linux/amd64", from an image's config or the `platform` of an index's entry."""
    name = f"{description.get('os', 'linux')}/{description.get('architecture', AMD64.name)}"
    baseline = ARCHITECTURES[name].variant if name in ARCHITECTURES else None
    variant = description.get("variant")
    return f"{name}/{variant}" if variant and variant != baseline else name


@dataclass(frozen=True)
class Platform:
    """What wheels must suit."""

    python: str = "3.11"
    glibc: str = "2.36"
    architecture: Architecture = AMD64
    # It decides markers, and never which of a package's wheels fits.
    python_patch: int = field(default=0, compare=False)

    def __str__(self) -> str:
        on = "" if self.architecture == AMD64 else f" on {self.architecture.name}"
        return f"Python {self.python} and glibc {self.glibc}{on}"

    @property
    def python_full_version(self) -> str:
        return f"{self.python}.{self.python_patch}"

    @property
    def glibc_minor(self) -> int:
        return int(self.glibc.partition(".")[2])

    @property
    def platform(self) -> str:
        """The nearest platform that uv knows and this C library can run."""
        known = (minor for minor in (*range(40, 30, -1), 28) if minor <= self.glibc_minor)
        return f"{self.architecture.machine}-manylinux_2_{next(known, 17)}"

    @property
    def markers(self) -> dict[str, str]:
        return {
            "implementation_name": "cpython",
            "implementation_version": self.python_full_version,
            "os_name": "posix",
            "platform_machine": self.architecture.machine,
            "platform_python_implementation": "CPython",
            "platform_release": "",
            "platform_system": "Linux",
            "platform_version": "",
            "python_full_version": self.python_full_version,
            "python_version": self.python,
            "sys_platform": "linux",
        }

    def runs(self, locked_for: "Platform") -> bool:
        alike = (self.python, self.architecture) == (locked_for.python, locked_for.architecture)
        return alike and self.glibc_minor >= locked_for.glibc_minor


def usable_cores() -> int:
    """The cores that this process may use: in a container, often far fewer than it sees."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            text = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in files)
            quota, period = map(int, text.split())
            if quota > 0:
                return min(cores or 1, math.ceil(quota / period))
    return cores or 1
