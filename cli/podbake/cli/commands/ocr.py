import asyncio
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated

import typer

from podbake.cli.console import new_app, print_json
from podbake.core.errors import InputError, PodbakeError
from podbake.core.text import printable
from podbake.runtime.documents import read_source
from podbake.runtime.errors import BadRequest
from podbake.runtime.extraction import failure_of, schema_option
from podbake.runtime.markdown import document_markdown
from podbake.runtime.outcomes import checked_options, lost_letters
from podbake.runtime.results import NO_PRINT, Document
from podbake.runtime.settings import load_settings
from podbake.runtime.settings.loading import advising

app = new_app()


@app.command()
def ocr(
    file: Annotated[Path, typer.Argument(help="A PDF or an image; - is standard input.")],
    engine: Annotated[str | None, typer.Option(help="The engine, such as tesseract.")] = None,
    lang: Annotated[str | None, typer.Option(help="The language, such as it.")] = None,
    dpi: Annotated[int | None, typer.Option(help="Resolution of a PDF's pages.")] = None,
    detect: Annotated[
        str | None, typer.Option(help="Stamps and signatures: off, layout, detector or both.")
    ] = None,
    schema: Annotated[
        str | None,
        typer.Option(help="Print fields, not text: a schema's name, its file, JSON or auto."),
    ] = None,
    pod: Annotated[
        str | None, typer.Option(metavar="URL", help="Read there, with PODBAKE_API_TOKEN.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the API's whole reply.")] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print it as Markdown.")] = False,
    pages: Annotated[
        str | None, typer.Option(help="Only these, counted from 1: 2-5, or 1,4,7-.")
    ] = None,
    text_layer: Annotated[
        str | None, typer.Option(help="auto takes a born-digital page's own text; off does OCR.")
    ] = None,
) -> None:
    """Read one document, here or on a pod, and print its text.

    The exit status is 1 if a page could not be read, or the fields could not be extracted.
    """
    settings = load_settings()
    options = checked_options(
        engine=engine, lang=lang, dpi=dpi, detect=detect, pages=pages, text_layer=text_layer
    )
    if markdown and schema is not None and not as_json:
        raise InputError("--schema prints fields, not Markdown", "Add --json to get both.")
    schema = None if schema is None else schema_option(schema)
    source = _source(file)
    try:
        with nullcontext() if pod else advising(settings.data), _progress() as on_progress:
            reading = read_source(source, options, settings, schema, on_progress, pod)
            document = asyncio.run(_until_terminated(reading))
    except BadRequest as error:
        cause = error.message.removeprefix(f"{file.name}: ")
        raise InputError(f"{file}: {cause}", error.hint) from error
    except asyncio.CancelledError:
        raise typer.Exit(128 + signal.SIGTERM) from None
    if markdown:
        document.markdown = document_markdown(document)
    _print(document, as_json)
    _report(file, document)


def _source(file: Path) -> bytes | Path:
    if str(file) == "-":
        return sys.stdin.buffer.read()
    if file.is_dir():
        raise InputError(f"{file}: is a folder", "`podbake batch` reads a folder of documents.")
    try:
        with file.open("rb") as stream:
            return file if stream.seekable() else stream.read()
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}", "Check the path.") from error


@contextmanager
def _progress() -> Iterator[Callable[[int, int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = progress.SpinnerColumn(), "Pages", progress.BarColumn(), progress.MofNCompleteColumn()
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


async def _until_terminated(reading: Awaitable[Document]) -> Document:
    if task := asyncio.current_task():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    return await reading


def _print(document: Document, as_json: bool) -> None:
    if as_json:
        print_json(document.model_dump(mode="json"))
    elif document.structured is not None:
        print_json(document.structured)
    else:
        # UTF-8 under any locale, so that no accent is lost on the way to a file.
        sys.stdout.buffer.write((document.markdown or f"{document.text}\n").encode())
    sys.stdout.flush()


def _report(file: Path, document: Document) -> None:
    for warning in document.warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)
    for page in document.pages:
        if page.unreadable:
            print(
                f"warning: Page {page.index + 1}: {lost_letters(page.unreadable)}", file=sys.stderr
            )
        for note in (note for note in page.notes if note.code == NO_PRINT):
            print(f"note: Page {page.index + 1}: {printable(note.message)}", file=sys.stderr)
    if document.unread_pages:
        lines = [f"  page {each.page + 1}: {each.why}" for each in document.unread_pages]
        count = f"{len(lines)} of {document.num_pages}"
        raise PodbakeError("\n".join([f"{file}: {count} pages were not read", *lines]))
    if failure := failure_of(document.structured):
        raise PodbakeError(f"{file}: {failure}")
