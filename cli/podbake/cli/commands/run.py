"""podbake run"""

import os
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from podbake.cli.console import TerminalProgress, new_app
from podbake.core.cache import Cache
from podbake.core.errors import InputError, PodbakeError
from podbake.core.manifest import DATA_PATH
from podbake.images import daemon
from podbake.images.container import RunOptions, run_container
from podbake.images.layout import default_tag, last_built
from podbake.images.sandbox import Mount, run_attached
from podbake.resolver.loader import load_profile

app = new_app()


def _mount(text: str) -> Mount:
    source, _, rest = text.partition(":")
    target, _, access = rest.partition(":")
    if not target.startswith("/") or access not in ("", "ro", "rw"):
        raise InputError(f"--volume {text} is not SOURCE:/TARGET", "Add :rw to allow writing.")
    if not Path(source).exists():
        raise InputError(f"--volume: {source} does not exist", "Check the path.")
    writable = access == "rw" or (target == DATA_PATH and not access)
    return Mount(Path(source).resolve(), target, writable)


def _environment(settings: list[str]) -> dict[str, str]:
    pairs = (text.partition("=") for text in ["PODBAKE_API_TOKEN", *settings])
    return {
        name: value if given else os.environ[name]
        for name, given, value in pairs
        if given or name in os.environ
    }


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
    loaded, cache, progress = load_profile(profile), Cache.default(), TerminalProgress()
    variables, mounts = _environment(env or []), [*map(_mount, volumes or [])]
    if not port and loaded.runtime and not command:
        port = int(chosen) if (chosen := variables.get("PODBAKE_PORT", "")).isdecimal() else 8000
    options = RunOptions(command or [], variables, mounts, port, gpus)
    image, tag = last_built(loaded, cache), default_tag(loaded)
    name = tag.partition(":")[0]
    if not image or not all(cache.has_blob(layer.digest) for layer in image.layers):
        raise PodbakeError(f"{loaded.name} has not been built", f"Run `podbake build {profile}`.")
    if client := daemon.connect():
        with closing(client):
            # Its own tag: the image may have failed its checks, and `latest` stands for a pass.
            with cache.lock("use", shared=True):
                daemon.load(image, f"{name}:run", progress)
            raise typer.Exit(run_container(client, f"{name}:run", options, f"{name}-data"))
    if gpus:
        raise InputError("--gpus needs Docker, and no engine answers", "Start Docker.")
    given = [mount.source for mount in mounts if mount.target == DATA_PATH]
    status = run_attached(
        image,
        cache,
        options.command,
        data=given[0] if given else Path.home() / ".podbake" / "data" / loaded.name,
        env=options.on_host_network,
        mounts=[mount for mount in mounts if mount.target != DATA_PATH],
        progress=progress,
    )
    raise typer.Exit(status)
