"""podbake venv"""

import os
from pathlib import Path
from typing import Annotated

import typer

from podbake.cli.console import TerminalProgress, new_app
from podbake.core.cache import Cache
from podbake.core.errors import InputError
from podbake.core.manifest import DATA_PATH, own_manifest
from podbake.resolver.hostvenv import build_profile_venv, build_venv, find_lock, home_venv
from podbake.resolver.loader import load_profile
from podbake.resolver.profile_file import did_you_mean

app = new_app()


@app.command()
def venv(
    profile: Annotated[str, typer.Argument(metavar="PROFILE", help="A name or a folder.")],
    name: Annotated[str, typer.Argument(metavar="VENV", help="One of its venvs.")],
    into: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default, where the runtime looks.")
    ] = None,
) -> None:
    """Build a venv on this machine from the lock that the image is built from."""
    progress, manifest = TerminalProgress(), own_manifest()
    if manifest and manifest.profile == profile:
        if not (lock := find_lock(name)):
            raise InputError(f"this image ships no lock for {name}", "See GET /v1/manifest.")
        into = into or Path(os.environ.get("PODBAKE_DATA", DATA_PATH), "venvs", name)
        changed = build_venv(lock, into, progress=progress, show_log=True)
    else:
        from podbake.resolver.locking import write_missing_lock

        loaded, cache = load_profile(profile), Cache.default()
        if name not in loaded.venvs:
            raise InputError(
                f"{loaded.path}: no venv {name}; {did_you_mean(name, [*loaded.venvs])}"
            )
        into = into or home_venv(name)
        with cache.lock("use", shared=True):
            write_missing_lock(loaded.venvs[name], cache, progress)
            changed = build_profile_venv(loaded.venvs[name], into, cache, progress)
    print(f"{into}: {'built' if changed else 'up to date'}")
