import asyncio
from typing import Annotated

import typer

from podbake.cli.console import new_app

app = new_app()


@app.command()
def serve(
    host: Annotated[
        str | None, typer.Option(help="The address to listen on.  [default: 127.0.0.1]")
    ] = None,
    port: Annotated[int | None, typer.Option(help="The port.  [default: 8000]")] = None,
) -> None:
    """Serve the OCR API and the console.

    Settings come from PODBAKE_* variables and the TOML file that PODBAKE_CONFIG names.
    SIGHUP reloads them; SIGTERM finishes the work in hand, then stops.
    """
    from podbake.runtime import api
    from podbake.runtime.settings import SettingsStore

    given = {name: value for name, value in (("host", host), ("port", port)) if value is not None}
    asyncio.run(api.serve(api.create_app(SettingsStore(given))))
