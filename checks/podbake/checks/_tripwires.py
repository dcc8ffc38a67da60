"""Telling whether a container started another venv's Python, which must read its pyvenv.cfg."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from podbake.images.launch import Mount


@dataclass(frozen=True)
class Tripwires:
    mounts: Sequence[Mount] = ()
    armed: bool = False

    @property
    def untouched(self) -> bool:
        return self.armed and not any(mount.source.stat().st_atime for mount in self.mounts)


def _arm(copy: Path) -> bool:
    """False on a file system that keeps no times of access."""
    os.utime(copy, (0, 1))
    copy.read_bytes()
    notices = bool(copy.stat().st_atime)
    os.utime(copy, (0, 1))
    return notices


@contextmanager
def tripwires(root: Path | None, venvs: Sequence[str]) -> Iterator[Tripwires]:
    """Copies to mount over those venvs' pyvenv.cfg. Docker, which has no `root`, gets none."""
    paths = [f"{venv}/pyvenv.cfg" for venv in venvs]
    originals = [Path(f"{root.resolve()}{path}") for path in paths] if root else []
    if not originals or not all(each.is_file() and each.resolve() == each for each in originals):
        yield Tripwires()
        return
    with tempfile.TemporaryDirectory(prefix="podbake-") as folder:
        mounts = []
        for number, (path, original) in enumerate(zip(paths, originals, strict=True)):
            (copy := Path(folder, str(number))).write_bytes(original.read_bytes())
            copy.chmod(original.stat().st_mode)
            mounts.append(Mount(copy, path, writable=True))  # a read-only mount keeps no times
        yield Tripwires(mounts, all(_arm(mount.source) for mount in mounts))
