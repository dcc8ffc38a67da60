"""Showing a batch: its progress on stderr, and its outcome or status on stdout."""

import sys
import textwrap
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from podbake.cli.console import print_table
from podbake.core.text import counted, printable
from podbake.runtime.batch.folder import OutputFolder
from podbake.runtime.batch.run import Watcher
from podbake.runtime.batch.status import STATES, Pace, Remark, Status

_LINE_SECONDS = 10
_LONGEST_REMARK, _LINES_A_DOCUMENT = 400, 3
_SKIPPED = {
    "other": "Skipped as neither PDF nor image",
    "hidden": "Skipped as hidden, a folder counting as one",
}


def describe_pace(pace: Pace) -> str:
    parts = [f"{pace.done}/{pace.total}{'+' if pace.counting else ''} pages"]
    if pace.per_second:
        parts.append(f"{pace.per_second:.2f} pages/s")
    if pace.seconds_left is not None:
        parts.append(f"{timedelta(seconds=round(pace.seconds_left))} left")
    return ", ".join(parts)


class _Lines(Watcher):
    _due = 0.0

    def pace(self, pace: Pace) -> None:
        if pace.per_second and time.monotonic() >= self._due:
            self._due = time.monotonic() + _LINE_SECONDS
            self.note(f"{pace.stage}: {describe_pace(pace)}")

    def note(self, message: str) -> None:
        with suppress(OSError):  # a closed pipe is no reason to end a night's work
            print(time.strftime("%Y-%m-%d %H:%M:%S"), message, file=sys.stderr, flush=True)


class _Bar(Watcher):
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self.bar = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.TextColumn("{task.fields[figures]}"),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
        )
        self._task = self.bar.add_task("starting", total=None, figures="")

    def pace(self, pace: Pace) -> None:
        self.bar.update(self._task, completed=pace.done, total=pace.total or None)
        self.bar.update(self._task, description=pace.stage, figures=describe_pace(pace))
        with suppress(OSError):
            self.bar.refresh()

    def note(self, message: str) -> None:
        with suppress(OSError):
            self.bar.console.print(message, markup=False, highlight=False, emoji=False)


@contextmanager
def watching() -> Iterator[Watcher]:
    """A bar on a terminal, plain lines elsewhere."""
    if sys.stderr.isatty():
        with (watcher := _Bar()).bar:
            yield watcher
    else:
        yield _Lines()


def print_outcome(status: Status, output: Path) -> None:
    documents, pages = status.documents, status.pages
    print(
        f"{documents['done']} of {counted(documents['total'], 'document')} done,"
        f" {pages['read']} of {counted(pages['total'], 'page')} read: {output / 'markdown'}"
    )
    if pages["blanked"]:
        print(
            f"{counted(pages['blanked'], 'page')} left blank, having twice been read as garbage"
            f" (see drop_reason in the metrics): {', '.join(status.blanked_in)}"
        )
    _print_remarks(status)
    if failed := documents["failed"]:
        print(f"{counted(failed, 'document')} failed:")
        for failure in status.failures:
            print(f"  {failure.file}: {' '.join(failure.why.split())}")
        if failed > len(status.failures):
            print(f"  and {failed - len(status.failures)} more: {OutputFolder(output).summary}")
        print(
            "Replace or remove a bad file and run the same command again,"
            " or add --retry-failed to try the same files again."
        )


def _print_remarks(status: Status) -> None:
    for why, files in status.skipped.items():
        named = _some(files["names"], files["count"])
        print(f"{_SKIPPED[why]}: {counted(files['count'], 'file')} ({named})")
    if (textless := status.textless).pages:
        named = _some(list(textless.first), textless.documents)
        print(f"{counted(textless.pages, 'page')} with marks or a picture, but no text: {named}")
    if (displaced := status.displaced).documents:
        print(
            f"{counted(displaced.documents, 'document')} written under another name, to spare a"
            " file that was edited or is not podbake's:"
        )
        _print_each(displaced)
    if (warned := status.warned).pages:
        print(f"{counted(warned.pages, 'page')} with a warning (see warnings in the metrics):")
        _print_each(warned)


def _some(names: list[str], count: int) -> str:
    return ", ".join(names) + (f" and {count - len(names):,} more" if count > len(names) else "")


def _print_each(remark: Remark) -> None:
    for name, said in remark.first.items():
        lines = said.splitlines()
        for line in lines[:_LINES_A_DOCUMENT]:
            print(f"  {name}: {printable(textwrap.shorten(line, _LONGEST_REMARK))}")
        if len(lines) > _LINES_A_DOCUMENT:
            print(f"  {name}: and {len(lines) - _LINES_A_DOCUMENT:,} more")
    if more := remark.documents - len(remark.first):
        print(f"  and {counted(more, 'more document')}")


def _worker_row(worker: dict[str, Any]) -> list[str]:
    where, heard = worker.get("pod") or worker.get("hostname", "-"), worker["last_heartbeat"] or "-"
    counts = str(worker["pages_read"]), str(worker["deaths"])
    return [worker["worker_id"], worker["status"], where, heard, *counts]


def print_status(status: Status, output: Path) -> None:
    if status.running:
        pace = status.pace
        print(f"running, {pace.stage}: {describe_pace(pace)}" if pace else "running, starting")
    elif status.documents["waiting"]:
        print("stopped before the end; run the same command again to resume")
    else:
        print("finished")
    queues = status.queue_counts["by_queue"]
    rows = [
        [name, *(str(queues[name][state]) for state in STATES)]
        for name in ("main", "repair", "extract")
        if queues[name]["total"] or name == "main"
    ]
    print()
    print_table(["queue", *STATES], rows, right=len(STATES))
    if status.workers:
        rows = [_worker_row(worker) for worker in status.workers]
        print()
        print_table(["worker", "state", "where", "last heard", "pages", "deaths"], rows, right=2)
    print()
    print_outcome(status, output)
