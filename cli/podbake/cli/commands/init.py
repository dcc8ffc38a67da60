"""podbake init"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from podbake.cli.console import TerminalProgress, new_app
from podbake.resolver.scaffold import start_profile

app = new_app()


@app.command()
def init(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Written under ./profiles.")],
    requirements: Annotated[
        Path | None,
        typer.Option("--requirements", "-r", metavar="FILE", help="Take its requirements."),
    ] = None,
) -> None:
    """Start a profile with one venv."""
    path = start_profile(name, requirements, TerminalProgress())
    print(f"Wrote {path}. Next: podbake build {shlex.quote(name)}")
