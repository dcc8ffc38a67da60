"""podbake run"""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from podbake import pipeline
from podbake.cli.console import PlatformOption, ProfileArgument, TerminalProgress, new_app
from podbake.images.launch import parse_variable
from podbake.resolver.loader import default_profile, is_profile, local_profiles

app = new_app()
_SHELL = ("/bin/sh", "-c", 'exec "$(command -v bash || echo /bin/sh)" "$@"', "sh")


class _Parser(TyperCommand):
    """In `podbake run -- python x.py`, the first argument is no profile."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words = args[args.index("--") + 1 :] if "--" in args else []
        rest = super().parse_args(ctx, args)
        if words and [ctx.params["profile"], *(ctx.params["command"] or ())] == words:
            here = local_profiles()
            if words[0] not in here and ("." in here or not is_profile(words[0])):
                ctx.params.update(profile=None, command=words)
        return rest


@app.command(cls=_Parser)
def run(
    profile: ProfileArgument = None,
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
        default_profile() if profile is None else profile,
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
