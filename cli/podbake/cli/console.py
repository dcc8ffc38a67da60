"""What every command shares: its Typer app, progress on stderr, and tables on stdout."""

import json
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

import typer

from podbake.core.progress import Advance, Progress

SOURCE_HELP = "A profile, an OCI layout, an image in Docker or a registry reference."
Source = Annotated[str, typer.Argument(metavar="PROFILE|DIR|REF", help=SOURCE_HELP)]
ProfileArgument = Annotated[
    str | None,
    typer.Argument(metavar="[PROFILE]", help="A name or a folder. By default, the one here."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Static = Annotated[
    bool, typer.Option("--static", help="Leave out the checks that run code in the image.")
]
PlatformOption = Annotated[
    str | None, typer.Option(metavar="linux/ARCH", help="Only this one, listed or not.")
]
Arguments = Annotated[
    list[str] | None,
    typer.Option("--arg", metavar="NAME[=VALUE]", help="A build argument. Repeatable."),
]
JSON_VERSION = 1


def new_app() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], right: int = 0) -> None:
    """Aligned plain columns; the last `right` of them hold numbers."""
    table = [header, *rows]
    widths = [max(len(row[column]) for row in table) for column in range(len(header))]
    first_number = len(header) - right
    for row in table:
        cells = (
            cell.rjust(width) if column >= first_number else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        print("  ".join(cells).rstrip())


class TerminalProgress(Progress):
    """A bar on a terminal, plain lines elsewhere."""

    @contextmanager
    def step(self, title: str, total_bytes: int | None = None) -> Iterator[Advance]:
        started = time.monotonic()
        with (_bar if sys.stderr.isatty() else _lines)(title, total_bytes) as advance:
            yield advance
        self.note(f"{title}: done in {time.monotonic() - started:.1f} s")

    def note(self, message: str) -> None:
        print(message, file=sys.stderr, flush=True)


@contextmanager
def _bar(title: str, total: int | None) -> Iterator[Advance]:
    from rich import progress
    from rich.console import Console

    columns = [
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        *([progress.BarColumn(), progress.DownloadColumn()] if total else []),
        progress.TimeElapsedColumn(),
    ]
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=total)
        yield lambda amount: bar.advance(task, amount)


@contextmanager
def _lines(title: str, total: int | None) -> Iterator[Advance]:
    done, reported = 0, time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done, reported
        done += amount
        if total and time.monotonic() - reported > 10:
            reported = time.monotonic()
            print(f"{title}: {done / total:.0%}", file=sys.stderr, flush=True)

    print(f"{title}...", file=sys.stderr, flush=True)
    yield advance
