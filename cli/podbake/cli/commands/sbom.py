"""podbake sbom"""

import json
from pathlib import Path
from typing import Annotated

import typer

from podbake.cli.console import PlatformOption, Source, new_app, print_json
from podbake.core.files import write_atomic
from podbake.pipeline._explain import sbom_of

app = new_app()


@app.command("sbom")
def command(
    source: Source,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the bytes that a push attaches.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print it even with --out. It is always JSON.")
    ] = False,
    platform: PlatformOption = None,
) -> None:
    """Print an image's CycloneDX bill of materials."""
    document = sbom_of(source, platform)
    if out:
        write_atomic(out, document)
    if as_json or not out:
        print_json(json.loads(document))
