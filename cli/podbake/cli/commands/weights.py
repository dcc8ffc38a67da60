"""podbake weights"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from podbake.cli.console import JSON_VERSION, AsJson, TerminalProgress, new_app, print_json

app = new_app()


@app.callback()
def weights() -> None:
    """Keep engines' weights on a volume, so that a pod needs no network to boot."""


@app.command()
def pull(
    engine: Annotated[
        str, typer.Argument(metavar="ENGINE", help="An engine, or vllm for PODBAKE_VLLM_MODEL.")
    ],
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The data folder; by default $PODBAKE_DATA.")
    ] = None,
    revision: Annotated[
        str | None, typer.Option(help="The commit, tag or branch of the model to take.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Download an engine's weights into the data folder. Run it again to resume."""
    from podbake.runtime.settings import load_settings
    from podbake.runtime.settings.loading import advising
    from podbake.runtime.weights import pull_weights

    settings = load_settings({"data": data} if data else {})
    with advising(settings.data):
        pulled = pull_weights(engine, settings, revision, TerminalProgress())
    if as_json:
        described = [asdict(each) | {"path": str(each.path)} for each in pulled]
        print_json({"format": JSON_VERSION, "weights": described})
        return
    for each in pulled:
        state = "" if each.downloaded else " (already there)"
        print(f"{each.path}: {each.origin} at {each.revision}{state}")
