"""Somewhere to write, whatever the user id and however read-only the root."""

import os
from collections.abc import Mapping
from contextlib import suppress


def _usable(folder: str) -> bool:
    with suppress(OSError):
        os.makedirs(folder, mode=0o700, exist_ok=True)
    return os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)


def writable_environment(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables to change, with their folders created."""
    uid = os.getuid()
    wanted = environ.get("PODBAKE_DATA") or "/cache"
    candidates = (wanted, f"/tmp/podbake-{uid}", f"/dev/shm/podbake-{uid}")
    data = next(filter(_usable, candidates), wanted)
    changes = {} if data == wanted else {"PODBAKE_DATA": data}
    for name, default, folder in (("HOME", f"{data}/home", "home"), ("TMPDIR", "/tmp", "tmp")):
        # An earlier run on this volume may have made the folder as another user.
        choices = (environ.get(name) or default, f"{data}/{folder}", f"{data}/{folder}-{uid}")
        changes[name] = next(filter(_usable, choices), choices[0])
    # With no passwd entry, getpass.getuser() raises, and torch calls it on import.
    changes["USER"] = environ.get("USER") or "podbake"
    return changes
