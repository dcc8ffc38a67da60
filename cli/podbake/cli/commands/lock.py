"""podbake lock"""

from typing import Annotated

import typer

from podbake import pipeline
from podbake.cli.console import AsJson, TerminalProgress, new_app, print_json

app = new_app()


@app.command()
def lock(
    profiles: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PROFILE]...", help="By default, all under ./profiles."),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Change nothing; exit 1 unless every lock is current.")
    ] = False,
    packages: Annotated[
        list[str] | None,
        typer.Option("--upgrade-package", "-P", metavar="NAME", help="Let this pin move."),
    ] = None,
    upgrade: Annotated[
        bool, typer.Option("--upgrade", help="Let every pin move, and the base image.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Resolve each venv for the image's platform, keeping the pins that it has."""
    locked = pipeline.lock(
        *profiles or (),
        check=check,
        upgrade=upgrade,
        upgrade_packages=packages or (),
        progress=TerminalProgress(),
    )
    lines = locked.locks
    if as_json:
        print_json({"format": 1, "locks": {str(path): found for path, found in lines.items()}})
    else:
        for path, found in lines.items():
            print("\n  ".join([f"{path}:", *found]) if found else f"{path}: up to date")
    raise typer.Exit(int(not locked.passed))
