"""podbake inspect"""

from dataclasses import asdict
from pathlib import Path
from textwrap import shorten
from typing import Annotated

import typer

from podbake.cli.console import (
    JSON_VERSION,
    AsJson,
    PlatformOption,
    Source,
    TerminalProgress,
    new_app,
    print_json,
    print_table,
)
from podbake.core.files import write_atomic
from podbake.core.text import format_size
from podbake.images.explain.overview import Overview
from podbake.images.explain.page import page
from podbake.pipeline._explain import overview_of

app = new_app()


@app.command()
def inspect(
    source: Source,
    top: Annotated[int, typer.Option(min=1, help="How many packages to list.")] = 15,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write one page with a size treemap.")
    ] = None,
    as_json: AsJson = False,
    platform: PlatformOption = None,
) -> None:
    """Show an image's venvs, layers and largest packages."""
    view = overview_of(source, platform)
    if html:
        write_atomic(html, page(view))
        TerminalProgress().note(f"Wrote {html}")
    if as_json:
        print_json({"format": JSON_VERSION, **asdict(view)})
    elif not html:
        _print(view, top)


def _print(view: Overview, top: int) -> None:
    print(f"{view.profile}  {view.digest}")
    print(
        f"{format_size(view.stored_size)} as stored. Unpacked, the base and the venvs take "
        f"{format_size(view.unpacked_size)}; base {view.base}, {format_size(view.base_size)}\n"
    )
    venvs = [
        (
            venv.name,
            venv.python,
            str(venv.packages),
            format_size(venv.size) if venv.baked else "not baked",
        )
        for venv in view.venvs
    ]
    print_table(("venv", "python", "packages", "size"), venvs, right=2)
    print()
    layers = [
        (str(number), layer.digest[7:19], shorten(layer.content, 60), format_size(layer.size))
        for number, layer in enumerate(view.layers, 1)
    ]
    print_table(("layer", "digest", "holds", "stored"), layers, right=1)
    print()
    largest = [
        (package.name, package.version, ", ".join(package.venvs), format_size(package.size))
        for package in view.packages[:top]
    ]
    print_table(("package", "version", "venvs", "size"), largest, right=1)
