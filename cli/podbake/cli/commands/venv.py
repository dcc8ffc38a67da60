"""podbake venv"""

from pathlib import Path
from typing import Annotated

import typer

from podbake.cli.console import TerminalProgress, new_app
from podbake.resolver.hostvenv import (
    build_named_venv,
)

app = new_app()


@app.command()
def venv(
    profile: Annotated[str, typer.Argument(metavar="PROFILE", help="A name or a folder.")],
    name: Annotated[str, typer.Argument(metavar="VENV", help="One of its venvs.")],
    into: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default, where the runtime looks.")
    ] = None,
) -> None:
    """Build a venv on this machine from the lock that the image is built from."""
    into, changed = build_named_venv(profile, name, into, TerminalProgress())
    print(f"{into}: {'built' if changed else 'up to date'}")
