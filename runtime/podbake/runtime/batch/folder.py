"""Where a run's files lie in the output folder, and which of the files there are podbake's."""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from podbake.core.errors import InputError
from podbake.core.files import file_lock
from podbake.runtime.batch.metrics import FORMAT

_TEMPORARY = re.compile(r"\.[0-9a-f]{16}\.partial")  # as atomic_file names them
_WORKER_FILE = re.compile(r"worker_(extract_)?[0-9]{2,}\.(runtime\.json|log)")
_RECORD_HEAD = re.compile(rb'\{\s*"format": %d,' % FORMAT)


def content_of(path: Path) -> bytes | None:
    """None for all but a plain file that can be read, which is all that podbake writes."""
    with suppress(OSError):
        if path.is_file() and not path.is_symlink():
            return path.read_bytes()
    return None


def record_in(path: Path) -> dict[str, Any]:
    """What one of podbake's JSON files holds; nothing for any other file."""
    with suppress(ValueError):
        if _RECORD_HEAD.match(content := content_of(path) or b""):
            return dict(json.loads(content))
    return {}


def _begins_as_a_record(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as stream:
                return bool(_RECORD_HEAD.match(stream.read(32)))
    return False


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

    @property
    def preflight(self) -> Path:
        return self.runtime / "gpu_preflight.json"

    @property
    def _lock(self) -> Path:
        return self.runtime / "run.lock"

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
        if other := next(self._in_the_way(), None):
            raise InputError(
                f"{other}: podbake did not write this, and needs its place",
                "Move it, or name another output folder.",
            )
        try:
            self.runtime.mkdir(parents=True, exist_ok=True)
            self._lock.open("ab").close()
        except (NotADirectoryError, FileExistsError, PermissionError) as error:
            raise InputError(
                f"{self.root}: cannot hold the output ({error.strerror})",
                "Name a folder that this user may write to.",
            ) from error
        for _ in range(20):  # the status command holds it for an instant
            with file_lock(self._lock, wait=False) as held:
                if held:
                    yield
                    return
            time.sleep(0.05)
        raise InputError(
            f"{self.root}: another run is writing to this folder",
            "Wait for it to end; `podbake batch status OUTPUT` shows how far it is.",
        )

    def in_use(self) -> bool:
        if not self._lock.exists():
            return False
        with file_lock(self._lock, shared=True, wait=False) as held:
            return not held

    def sweep(self) -> None:
        """Remove the temporary files of writes that a killed run never finished."""
        for folder in filter(Path.is_dir, self._written_folders):
            for name in filter(_TEMPORARY.fullmatch, os.listdir(folder)):
                os.unlink(folder / name)

    def worker_records(self) -> list[Path]:
        return [path for path in self._worker_files() if path.suffix == ".json"]

    def wrote(self, path: Path) -> bool:
        """Whether a file is one of this folder's outputs, edited or not. Both are real paths."""
        if path.parent not in self._written_folders:
            return False
        if _TEMPORARY.fullmatch(path.name) or not os.path.lexists(path):
            return True
        if path.parent == self.runtime:
            own = path.name.startswith(self.queue.name) or path == self._lock
            return own or path in self._run_files()
        stem, unfinished = path.stem, path.stem.removesuffix(".partial")
        records = {
            self.markdown(stem): self.metrics(stem),
            self.shards.markdown(stem): self.shards.metrics(stem),
            self.partial(unfinished): self.progress(unfinished),
        }
        return _begins_as_a_record(records.get(path, path))

    @cached_property
    def _written_folders(self) -> list[Path]:
        written = [self.markdown, self.metrics, self.structured, self.partial]
        written += [self.shards.markdown, self.shards.metrics]
        return [self.runtime, *(path("").parent for path in written)]

    def _worker_files(self) -> list[Path]:
        return [path for path in self.runtime.glob("*") if _WORKER_FILE.fullmatch(path.name)]

    def _run_files(self) -> list[Path]:
        return [self.summary, self.preflight, self.telemetry, *self._worker_files()]

    def _in_the_way(self) -> Iterator[Path]:
        """Others' files, where a run needs a folder or keeps its own records."""
        for folder in self._written_folders:
            for path in (folder, *folder.parents[: len(folder.parts) - len(self.root.parts) - 1]):
                if os.path.lexists(path) and not path.is_dir():
                    yield path
        for path in filter(os.path.lexists, self._run_files()):
            # Logs are only added to. A power cut may leave a record empty.
            own_log = path.suffix != ".json" and self._lock.exists()
            if not (own_log or _begins_as_a_record(path) or content_of(path) == b""):
                yield path
