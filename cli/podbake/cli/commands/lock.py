"""podbake lock"""

from typing import Annotated

import typer

from podbake import pipeline
from podbake.cli.console import (
    Arguments,
    AsJson,
    PlatformOption,
    TerminalProgress,
    new_app,
    print_json,
)
from podbake.images.launch import parse_variable

app = new_app()


@app.command()
def lock(
    profiles: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PROFILE]...", help="By default, all here and under ./profiles."),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Change nothing; exit 1 unless every lock is current.")
    ] = False,
    packages: Annotated[
        list[str] | None,
        typer.Option("--upgrade-package", "-P", metavar="NAME", help="Let this pin move."),
    ] = None,
    upgrade: Annotated[
        bool, typer.Option("--upgrade", help="Let every pin move, the base's too.")
    ] = False,
    as_json: AsJson = False,
    platform: PlatformOption = None,
    args: Arguments = None,
) -> None:
    """Lock the base and each venv, keeping the pins that they have."""
    locked = pipeline.lock(
        *profiles or (),
        check=check,
        upgrade=upgrade,
        upgrade_packages=packages or (),
        platform=platform,
        args=dict(parse_variable(text, "--arg") for text in args or ()),
        progress=TerminalProgress(),
    )
    lines = locked.locks
    if as_json:
        print_json({"format": 1, "locks": {str(path): found for path, found in lines.items()}})
    else:
        for path, found in lines.items():
            print("\n  ".join([f"{path}:", *found]) if found else f"{path}: up to date")
    raise typer.Exit(int(not locked.passed))
