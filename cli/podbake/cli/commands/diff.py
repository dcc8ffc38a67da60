"""podbake diff"""

import re
from dataclasses import asdict
from typing import Annotated

import typer

from podbake.cli.console import (
    JSON_VERSION,
    SOURCE_HELP,
    AsJson,
    PlatformOption,
    TerminalProgress,
    new_app,
    print_json,
    print_table,
)
from podbake.core.errors import InputError
from podbake.core.text import format_size, printable
from podbake.images.explain.diff import Change, Difference
from podbake.pipeline._explain import difference_of

app = new_app()
_HEADER = ("venv", "package", "old", "new", "size")
_WIDEST = 100


@app.command("diff")
def command(
    old: Annotated[str, typer.Argument(metavar="A", help=SOURCE_HELP)],
    new: Annotated[str, typer.Argument(metavar="B", help="The same, for what replaces A.")],
    build: Annotated[
        bool, typer.Option("--build", help="Bake profiles first, to count their bytes.")
    ] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="For a pull request.")] = False,
    as_json: AsJson = False,
    platform: PlatformOption = None,
) -> None:
    """Show the pins that change from A to B, and the bytes that a push and a pull will move."""
    if markdown and as_json:
        raise InputError("--markdown and --json exclude each other", "Keep one of them.")
    difference = difference_of(old, new, build, TerminalProgress(), platform)
    rows = [_row(change) for change in difference.changes]
    if as_json:
        print_json({"format": JSON_VERSION, **asdict(difference)})
    elif markdown:
        table = [f"| {' | '.join(map(_as_text, row))} |" for row in (_HEADER, *rows)]
        table.insert(1, "|---|---|---|---|--:|")
        print(f"### {_as_text(old)} → {_as_text(new)}\n")
        print("\n".join(table) if rows else "No pin changes.", end="\n\n")
        print("\n".join(f"- {line}" for line in _transfers(difference)))
    else:
        if rows:
            print_table(_HEADER, rows, right=1)
        print("" if rows else "No pin changes.", *_transfers(difference), sep="\n")


def _row(change: Change) -> tuple[str, ...]:
    size = change.size_change
    growth = "" if size is None else f"{'+' if size > 0 else ''}{format_size(size)}"
    old, new = (_brief(side or "-") for side in (change.old, change.new))
    return change.venv or f"({change.place})", change.package, old, new, growth


def _brief(text: str) -> str:
    """A digest's start, and a step's command on one line."""
    line = printable(" ".join(re.sub(r"(sha256:\w{12})\w{52}", r"\1", text).split()))
    return line if len(line) <= _WIDEST else f"{line[: _WIDEST - 4]} ..."


def _as_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|~&#@$]", r"\\\g<0>", " ".join(text.split()))


def _transfers(difference: Difference) -> list[str]:
    push, pull, whole = difference.push, difference.pull, difference.whole
    if not (push and pull and whole):
        return [
            "The bytes to move are unknown, as a side has only locks. `--build` bakes a profile."
        ]
    return [
        f"{verb} moves {format_size(part.bytes)} of {format_size(whole.bytes)}: "
        f"{part.layers} of {whole.layers} layers."
        for verb, part in (("A push", push), ("A pull", pull))
    ]
