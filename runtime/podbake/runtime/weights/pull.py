"""Pulling weights into <data>/models, where they appear only once they are whole and verified."""

import json
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from podbake.core.cache import key_of
from podbake.core.errors import InputError, PodbakeError
from podbake.core.files import file_lock, read_text, sha256_of, write_atomic
from podbake.core.progress import SILENT, Progress
from podbake.core.text import format_size
from podbake.runtime.serving.specs import ORIGIN_FILE, weights_folder
from podbake.runtime.settings import KINDS, Settings, kind_in
from podbake.runtime.settings.engines import WeightsSource
from podbake.runtime.venvs import find_venv
from podbake.runtime.weights.remote import Remote, RemoteFile

_RECORD = ".pulled.json"  # for each place that a pull filled, its origin, revision and files
_STAGING = ".pulling"
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_PINNED = {model: commit for kind in KINDS for model, commit in kind.revisions}


@dataclass(frozen=True)
class Pulled:
    origin: str
    revision: str  # a model's commit, or what is known of a file's hash
    path: Path
    downloaded: bool  # false if it was there already


class _FileFacts(NamedTuple):
    size: int
    modified: int
    sha256: str


class _Held(NamedTuple):
    """What a pull left in one place."""

    origin: str
    revision: str
    files: dict[str, _FileFacts]


def pull_weights(
    engine: str, settings: Settings, revision: str | None = None, progress: Progress = SILENT
) -> list[Pulled]:
    """Pull what `engine` reads with under these settings; "vllm" is the chat route's model.

    A model comes at `revision`; else at the commit that an earlier pull took, the one that
    podbake pins, or the head of its main branch, in that order.
    """
    sources, models = _sources(engine, settings), settings.data / "models"
    if revision and (len(sources) > 1 or sources[0].sha256):
        raise InputError(f"{engine} has several models, and no one revision", "Give none.")
    models.mkdir(parents=True, exist_ok=True)
    with file_lock(models / ".pull.lock"), closing(Remote()) as remote:
        record = _read_record(models / _RECORD)
        sources = tuple(_placed(source, settings.data) for source in sources)
        for source in sources:
            _refuse_foreign(models / source.into, source, record)
        pulled = [
            _stage(source, revision, record.get(source.into), models, remote, progress)
            for source in sources
        ]
        for source, each in zip(sources, pulled, strict=True):
            if each.downloaded:
                staging = _staging(models, source)
                files = _describe(staging / each.revision)
                record[source.into] = _Held(each.origin, each.revision, files)
                _put_in_place(staging, each, models / _RECORD, record)
        return pulled


def _sources(engine: str, settings: Settings) -> tuple[WeightsSource, ...]:
    sources: tuple[WeightsSource, ...]
    if engine.strip().lower() == "vllm":
        if not settings.vllm.model:
            raise InputError("vllm has no model", "Set PODBAKE_VLLM_MODEL.")
        sources = (WeightsSource.of_model(settings.vllm.model),)
    else:
        kind = kind_in(settings, engine)
        section = settings.section(kind.name)
        if refusal := section.refusal():
            raise InputError(refusal.message, refusal.hint)
        found = find_venv(kind.venv, settings) if kind.venv else None
        if not (sources := section.weights_sources(found.path if found else None)):
            raise InputError(f"{kind.name} has no weights to pull", "Name another engine.")
    for source in sources:
        if not source.sha256 and not _HUB_NAME.fullmatch(source.origin):
            raise InputError(
                f"{source.origin} is not the name of a model on Hugging Face",
                "Set the model to OWNER/NAME. A folder needs no pull.",
            )
    return sources


def _placed(source: WeightsSource, data: Path) -> WeightsSource:
    """A model goes where a server will look for it."""
    if source != WeightsSource.of_model(source.origin):
        return source
    return replace(source, into=weights_folder(source.origin, data).name)


def _read_record(path: Path) -> dict[str, _Held]:
    try:
        places = json.loads(read_text(path)) if path.exists() else {}
        record = {}
        for place, entry in places.items():
            listed = entry["files"] if isinstance(entry.get("files"), dict) else {}
            files = {name: _FileFacts(*facts) for name, facts in listed.items()}
            record[place] = _Held(str(entry["origin"]), str(entry["revision"]), files)
        return record
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(
            f"{path} is damaged", "Delete it, and the weights that it names."
        ) from None


def _is_filled(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.exists()


def _refuse_foreign(path: Path, source: WeightsSource, record: Mapping[str, object]) -> None:
    if _is_filled(path) and source.into not in record:
        raise InputError(
            f"{path} holds weights that no pull put there",
            "A pod reads with them as they are. To pull others, move them away first.",
        )


def _files_at(path: Path) -> dict[str, Path]:
    files = path.rglob("*") if path.is_dir() else [path]
    return {str(file.relative_to(path)): file for file in files if file.is_file()}


def _describe(path: Path) -> dict[str, _FileFacts]:
    return {
        name: _FileFacts(file.stat().st_size, int(file.stat().st_mtime), sha256_of(file))
        for name, file in _files_at(path).items()
    }


def _is_intact(file: Path, facts: _FileFacts) -> bool:
    """Tuned weights keep their size, and a copy may lose its time: only then is it hashed."""
    status = file.stat()
    same_time = int(status.st_mtime) == facts.modified
    return status.st_size == facts.size and (same_time or sha256_of(file) == facts.sha256)


def _is_in_place(path: Path, held: _Held, *, wanted: bool) -> bool:
    """If not, it may be replaced. Raises where that would lose something of the user's."""
    present = _files_at(path)
    changed = [
        name
        for name, facts in held.files.items()
        if name in present and not _is_intact(present[name], facts)
    ]
    if wanted and held.files and not changed and held.files.keys() <= present.keys():
        return True
    if theirs := changed or sorted(present.keys() - held.files.keys()):
        raise InputError(
            f"{path} has changed since it was pulled ({present[theirs[0]].name})",
            "A pod reads with it as it is. To pull it again, move it away first.",
        )
    return False


def _staging(models: Path, source: WeightsSource) -> Path:
    return models / _STAGING / key_of(source.into)[:16]


def _stage(
    source: WeightsSource,
    revision: str | None,
    before: _Held | None,
    models: Path,
    remote: Remote,
    progress: Progress,
) -> Pulled:
    """Download it into its staging folder, under its revision, unless it is in place already."""
    origin, path = source.origin, models / source.into
    held = before.revision if before and before.origin == origin else None
    wanted = source.sha256 or revision or held or _PINNED.get(origin, "main")
    if wanted != held and not source.sha256:
        wanted = remote.commit_of(origin, wanted)
    if before and _is_in_place(path, before, wanted=wanted == held):
        return Pulled(origin, wanted, path, downloaded=False)
    staged = _staging(models, source) / wanted
    for outdated in set(staged.parent.glob("*")) - {staged}:
        shutil.rmtree(outdated) if outdated.is_dir() else outdated.unlink()
    if source.sha256:
        files = {staged: RemoteFile(path.name, origin, None, source.sha256)}
    else:
        files = {staged / file.name: file for file in remote.files_of(origin, wanted)}
    total = sum(file.size or 0 for file in files.values())
    _require_room(models, total - sum(part.stat().st_size for part in files if part.exists()))
    with progress.step(f"Pulling {source.into}", total or None) as advance:
        for part, file in files.items():
            part.parent.mkdir(parents=True, exist_ok=True)
            remote.download(file, part, advance)
    if not source.sha256:
        write_atomic(staged / ORIGIN_FILE, f"{origin}\n")
    return Pulled(origin, wanted, path, downloaded=True)


def _require_room(models: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(models).free):
        raise PodbakeError(
            f"{models} has {format_size(free)} free, and the weights need {format_size(needed)}",
            "Use a larger volume.",
        )


def _put_in_place(
    staging: Path, pulled: Pulled, record_path: Path, record: Mapping[str, _Held]
) -> None:
    """In an order that leaves no other files under this revision's name, wherever it is cut."""
    pulled.path.parent.mkdir(parents=True, exist_ok=True)
    if os.path.lexists(pulled.path):
        pulled.path.rename(staging / "replaced")
    places = {place: held._asdict() for place, held in record.items()}
    write_atomic(record_path, json.dumps(places, indent=2), durable=True)
    (staging / pulled.revision).rename(pulled.path)
    shutil.rmtree(staging)
