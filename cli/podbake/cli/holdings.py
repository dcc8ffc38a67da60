"""What the explaining commands are pointed at."""

from pathlib import Path
from typing import Annotated

import typer

from podbake.cli.console import TerminalProgress
from podbake.core.cache import Cache
from podbake.images.explain.holdings import Holdings, of_image, of_profile
from podbake.images.layout import last_built
from podbake.images.sources import open_image
from podbake.resolver.loader import BUILT_IN, FILE_NAME, load_profile

SOURCE_HELP = "A profile, an OCI layout, an image in Docker or a registry reference."
Source = Annotated[str, typer.Argument(metavar="PROFILE|DIR|REF", help=SOURCE_HELP)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
JSON_VERSION = 1


def holdings_of(source: str, cache: Cache, build: bool = False) -> Holdings:
    folders = (Path(), Path("profiles"), BUILT_IN)
    if not source.endswith(FILE_NAME) and not any(
        (folder / source / FILE_NAME).is_file() for folder in folders
    ):
        return of_image(source, open_image(source, cache))
    profile = load_profile(source)
    if build:
        from podbake.images.bake import bake

        return of_image(source, bake(profile, cache, TerminalProgress()))
    return of_profile(source, profile, last_built(profile, cache))
