"""podbake run"""

from typing import Annotated

import typer

from podbake import pipeline
from podbake.cli.console import TerminalProgress, new_app
from podbake.images.launch import parse_variable

app = new_app()


@app.command()
def run(
    profile: Annotated[str, typer.Argument(metavar="PROFILE", help="A name or a folder.")],
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="Instead of serving.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="On loopback; 8000 when serving.")
    ] = None,
    env: Annotated[
        list[str] | None, typer.Option("--env", "-e", metavar="NAME[=VALUE]", help="Repeatable.")
    ] = None,
    volumes: Annotated[
        list[str] | None,
        typer.Option("--volume", "-v", metavar="SOURCE:/TARGET[:rw]", help="Repeatable."),
    ] = None,
    gpus: Annotated[bool, typer.Option("--gpus", help="Give it the GPUs (Docker).")] = False,
) -> None:
    """Run the image last built: in Docker, or with bubblewrap where no engine answers."""
    outcome = pipeline.run(
        profile,
        command or (),
        env=dict(map(parse_variable, env or ())),
        volumes=volumes or (),
        port=port,
        gpus=gpus,
        capture=False,
        progress=TerminalProgress(),
    )
    raise typer.Exit(outcome.status or 0)
