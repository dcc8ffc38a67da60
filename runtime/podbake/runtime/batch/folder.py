"""Where things go in the output folder, and the lock that keeps a second run out of it."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from podbake.core.errors import InputError


@dataclass(frozen=True)
class OutputFolder:
    root: Path

    @property
    def parts(self) -> tuple[Path, ...]:
        return self.root / "markdown", self.root / "json", self.root / "sidecars"

    @property
    def shards(self) -> "OutputFolder":
        return OutputFolder(self.root / "sidecars" / "ocr_shards")

    @property
    def runtime(self) -> Path:
        return self.root / "sidecars" / "ocr_runtime"

    @property
    def queue(self) -> Path:
        return self.runtime / "work_queue.sqlite"

    @property
    def summary(self) -> Path:
        return self.runtime / "runtime_summary.json"

    @property
    def telemetry(self) -> Path:
        return self.runtime / "gpu_telemetry.jsonl"

    def markdown(self, stem: str) -> Path:
        return self.root / "markdown" / f"{stem}.md"

    def metrics(self, stem: str) -> Path:
        return self.root / "json" / "metrics" / f"{stem}.metrics.json"

    def progress(self, stem: str) -> Path:
        return self.root / "json" / "metrics" / f"{stem}.progress.json"

    def structured(self, stem: str) -> Path:
        return self.root / "json" / "structured" / f"{stem}.json"

    def partial(self, stem: str) -> Path:
        return self.root / "sidecars" / "ocr_progress" / f"{stem}.partial.md"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder. The kernel lets go of it however this process ends."""
        try:
            self.runtime.mkdir(parents=True, exist_ok=True)
            lock = (self.runtime / "run.lock").open("ab")
        except (NotADirectoryError, FileExistsError, PermissionError) as error:
            raise InputError(
                f"{self.root}: cannot hold the output ({error.strerror})",
                "Name a folder that this user may write to.",
            ) from error
        with lock:
            # The status command holds it for an instant, which is no reason to refuse.
            deadline = time.monotonic() + 1
            while not _try_lock(lock.fileno(), fcntl.LOCK_EX):
                if time.monotonic() > deadline:
                    raise InputError(
                        f"{self.root}: another run is writing to this folder",
                        "Wait for it to end; `podbake batch status OUTPUT` shows how far it is.",
                    )
                time.sleep(0.05)
            yield

    def in_use(self) -> bool:
        try:
            with (self.runtime / "run.lock").open("rb") as lock:
                return not _try_lock(lock.fileno(), fcntl.LOCK_SH)
        except FileNotFoundError:
            return False

    def sweep(self) -> None:
        """Remove the temporary files of writes that a killed run never finished."""
        written = [self.markdown, self.metrics, self.structured, self.partial]
        written += [self.shards.markdown, self.shards.metrics]
        for folder in filter(Path.is_dir, [self.runtime, *(path("").parent for path in written)]):
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.name.startswith(".") and entry.name.endswith(".partial"):
                        os.unlink(entry.path)


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
