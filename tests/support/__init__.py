"""Fixtures, stand-ins and helpers that the tests share."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
CASES = ROOT / "tests" / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text(encoding="utf-8"))
# Venvs, models and weights that are worth keeping between runs.
KEPT = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "podbake-tests"


def podbake(*arguments, env=None, **options):
    """Run the command as a user would."""
    return subprocess.run(
        [sys.executable, "-m", "podbake.cli", *map(str, arguments)],
        env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
        capture_output=True,
        text=True,
        **options,
    )


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
