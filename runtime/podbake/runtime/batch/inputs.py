"""Finding the documents under the input folder, and bringing the catalog in line with them."""

import asyncio
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from podbake.core.errors import InputError
from podbake.core.files import sha256_of
from podbake.runtime.batch.catalog import Catalog, Found, Source, printable_name
from podbake.runtime.batch.folder import OutputFolder
from podbake.runtime.batch.outputs import remove_outputs
from podbake.runtime.batch.queue import WorkQueue
from podbake.runtime.errors import BadRequest
from podbake.runtime.pages import Rasteriser
from podbake.runtime.pages.formats import HEAD_BYTES, SUFFIXES, is_document

_NAMED = 10


def find_files(
    source: Path, skip: Sequence[Path], written: Callable[[Path], bool] | None = None
) -> Iterator[Found]:
    """The files outside `skip`, in an order that does not vary; links are followed.

    Hidden ones are left out, unless `written` is given: then only those whose real path it claims.
    """
    if not source.is_dir():
        yield _look_at(source, PurePath(source.name), named=True)
    else:
        yield from _walk(source, PurePath(), frozenset(map(os.path.realpath, skip)), written)


def survey(source: Path, folder: OutputFolder) -> Iterator[Found]:
    """Every file but the outputs. A hidden folder is one entry, and is not entered."""
    return find_files(source, (), OutputFolder(folder.root.resolve()).wrote)


def _walk(
    folder: Path, below: PurePath, barred: frozenset[str], written: Callable[[Path], bool] | None
) -> Iterator[Found]:
    real = os.path.realpath(folder)
    if real in barred:
        return
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        yield Found(os.fsencode(below), error=f"cannot list this folder: {error.strerror}")
        return
    folders = []
    for name in names:
        if written and written(Path(real, name)):
            continue
        if name.startswith("."):
            if written:
                yield Found(os.fsencode(below / name), is_document=False, hidden=True)
        elif os.path.isdir(folder / name):
            folders.append(name)
        else:
            yield _look_at(folder / name, below / name)
    for name in folders:
        yield from _walk(folder / name, below / name, barred | {real}, written)


def _look_at(path: Path, below: PurePath, *, named: bool = False) -> Found:
    name = os.fsencode(below)
    try:
        status = path.stat()
        wanted = path.is_file() and (named or path.suffix.lower() in SUFFIXES or _sniff(path))
    except OSError as error:
        return Found(name, error=f"cannot open it: {error.strerror}")
    return Found(name, status.st_size, status.st_mtime_ns, is_document=wanted)


def _sniff(path: Path) -> bool:
    with path.open("rb") as stream:
        return is_document(stream.read(HEAD_BYTES))


def root_of(source: Path) -> Path:
    return source.resolve() if source.is_dir() else source.absolute().parent.resolve()


def require_documents(source: Path, folder: OutputFolder) -> None:
    if not source.exists():
        raise InputError(f"{source}: no such file or folder", "Name a folder of PDFs and scans.")
    if not any(found.is_document for found in survey(source, folder)):
        raise InputError(f"{source}: holds no PDF or image", "Name a folder of PDFs and scans.")


@dataclass
class Skipped:
    count: int = 0
    names: list[str] = field(default_factory=list)  # the first few


@dataclass(eq=False)
class InputScan:
    source: Path
    folder: OutputFolder
    catalog: Catalog
    queue: WorkQueue
    rasteriser: Rasteriser
    note: Callable[[str], None]

    def __post_init__(self) -> None:
        self._root = root_of(self.source)
        self.skipped: dict[str, Skipped] = {}

    async def review_known(self, *, retry_failed: bool) -> None:
        """Before any work is handed out, so that none is of a file that has since changed."""
        if self.catalog.is_empty():
            return
        for found in survey(self.source, self.folder):
            if found.is_document and (known := self.catalog.named(found.name)):
                await self._review(known, found, retry_failed)
            await asyncio.sleep(0)
        for source in self.catalog.drop_vanished():
            remove_outputs(self.folder, source)
        if missing := self.catalog.mark_missing():
            self.note(f"no longer in the input, but their outputs are kept: {missing} file(s)")

    async def admit_new(self, on_found: Callable[[], None], on_queued: Callable[[], None]) -> None:
        for found in survey(self.source, self.folder):
            if not found.is_document:
                kind = self.skipped.setdefault("hidden" if found.hidden else "other", Skipped())
                kind.count += 1
                kind.names = [*kind.names, printable_name(found.name)][:_NAMED]
            elif self.catalog.named(found.name) is None:
                on_found()
                await self._admit(found, *await self._digest(found))
                on_queued()
            await asyncio.sleep(0)

    async def _review(self, known: Source, found: Found, retry_failed: bool) -> None:
        untouched = (known.size, known.mtime_ns) == (found.size, found.mtime_ns)
        untouched &= known.root == self.catalog.root and not known.missing
        digest, error = known.sha256, None
        if not (untouched and digest):
            digest, error = await self._digest(found)
        if error and known.pages:
            self.note(f"{printable_name(found.name)}: {error}; what was read from it is kept")
        elif digest and digest == known.sha256 and not (known.refusal and retry_failed):
            outputs = self.folder.markdown(known.stem), self.folder.metrics(known.stem)
            self.catalog.keep(known, found, rewrite=not all(map(Path.exists, outputs)))
            if not untouched and known.state != "done":
                self.queue.reopen_failed(known.id)
        elif known.root != self.catalog.root and known.pages:
            raise InputError(
                f"{self.folder.root}: holds the text of another {printable_name(found.name)},"
                f" from {printable_name(known.root)}",
                "Name another output folder for this input.",
            )
        else:
            remove_outputs(self.folder, known, self.catalog.verdicts(known))
            await self._admit(found, digest, error)

    async def _digest(self, found: Found) -> tuple[str | None, str | None]:
        """The file's hash, or why it has none."""
        if found.error:
            return None, found.error
        try:
            return await asyncio.to_thread(sha256_of, self._root / os.fsdecode(found.name)), None
        except OSError as error:
            return None, f"cannot open it: {error.strerror}"

    async def _admit(self, found: Found, digest: str | None, refusal: str | None) -> None:
        pages = 0
        if refusal is None:
            try:
                pages = await self.rasteriser.count(self._root / os.fsdecode(found.name))
                refusal = None if pages else "It has no pages"
            except BadRequest as error:
                refusal = error.detail
        self.catalog.admit(found, digest, pages, refusal)
