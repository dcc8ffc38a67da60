"""The folder that an engine's weights are mounted in."""

import os
from pathlib import Path

from podbake.runtime.errors import Unavailable


def usual_folder(engine: str, data: Path) -> Path:
    return data / "models" / engine


def mounted_folder(engine: str, configured: Path | None, data: Path, holds: str) -> Path | None:
    """None when the weights are to come from their hub. `holds` says what belongs in it."""
    if configured is None:
        usual = usual_folder(engine, data)
        return usual if usual.is_dir() and any(usual.iterdir()) else None
    folder = configured.expanduser().absolute()
    if not folder.is_dir():
        raise Unavailable(
            f"{engine} has no weights: {folder} is not a folder",
            f"Mount a folder that holds {holds} there, or unset PODBAKE_{engine.upper()}_MODELS.",
        )
    return folder


def cache_environment(data: Path, **folders: str) -> dict[str, str]:
    """Variables that keep downloads in the data folder, unless the user has set them."""
    return {
        variable: os.environ.get(variable) or str(data / "downloads" / folder)
        for variable, folder in folders.items()
    }
