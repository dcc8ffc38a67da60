"""podbake run"""

from typing import Annotated

import typer

from podbake import pipeline
from podbake.cli.console import PlatformOption, TerminalProgress, new_app
from podbake.images.launch import parse_variable

app = new_app()
_SHELL = ("/bin/sh", "-c", 'exec "$(command -v bash || echo /bin/sh)" "$@"', "sh")


@app.command()
def run(
    profile: Annotated[str, typer.Argument(metavar="PROFILE", help="A name or a folder.")],
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="Instead of serving.")
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="On loopback; by default the one that it serves."),
    ] = None,
    env: Annotated[
        list[str] | None, typer.Option("--env", "-e", metavar="NAME[=VALUE]", help="Repeatable.")
    ] = None,
    volumes: Annotated[
        list[str] | None,
        typer.Option("--volume", "-v", metavar="SOURCE:/TARGET[:rw]", help="Repeatable."),
    ] = None,
    gpus: Annotated[bool, typer.Option("--gpus", help="Give it the GPUs (Docker).")] = False,
    entrypoint: Annotated[
        str | None, typer.Option(metavar="PROGRAM", help='Start this instead; "" for none.')
    ] = None,
    shell: Annotated[bool, typer.Option("--shell", help="Open a shell in it.")] = False,
    platform: PlatformOption = None,
) -> None:
    """Run the image last built: in Docker, or in the sandbox where no engine answers."""
    program = None if entrypoint is None else [entrypoint] * bool(entrypoint)
    outcome = pipeline.run(
        profile,
        command or (),
        env=dict(map(parse_variable, env or ())),
        volumes=volumes or (),
        port=port,
        gpus=gpus,
        entrypoint=_SHELL if shell and program is None else program,
        interactive=shell,
        platform=platform,
        capture=False,
        progress=TerminalProgress(),
    )
    raise typer.Exit(outcome.status or 0)
