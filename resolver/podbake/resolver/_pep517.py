"""Calls a build backend. It runs in the image's base, on any Python from 3.10 and with no podbake.

usage: _pep517.py requires|wheel, in the folder that holds request.json, tools/ and source/
"""

import importlib
import json
import os
import subprocess
import sys
import venv
from pathlib import Path


def enter_environment(work: Path) -> None:
    """Start again in a new venv that holds the build requirements."""
    venv.create(work / "venv", symlinks=True, clear=True)
    python = str(work / "venv/bin/python")
    for wheel in sorted((work / "tools").glob("*.whl")):
        command = [python, "-m", "installer", "--no-compile-bytecode", str(wheel)]
        subprocess.run(command, env={**os.environ, "PYTHONPATH": str(work / "lib")}, check=True)
    os.environ["PATH"] = f"{work}/venv/bin:{os.environ.get('PATH', os.defpath)}"
    os.execv(python, [python, *sys.argv, "entered"])


def call_backend(work: Path, hook: str) -> None:
    request = json.loads((work / "request.json").read_text(encoding="utf-8"))
    os.chdir(work / "source")
    sys.path[:0] = [os.path.abspath(folder) for folder in request["backend-path"]]
    module, _, attributes = request["build-backend"].partition(":")
    backend = importlib.import_module(module)
    for name in filter(None, attributes.split(".")):
        backend = getattr(backend, name)
    sys.argv[1:] = []
    if hook == "requires":
        ask = getattr(backend, "get_requires_for_build_wheel", None)
        (work / "requires.json").write_text(json.dumps(ask(None) if ask else []), encoding="utf-8")
    else:
        backend.build_wheel(str(work / "out"), request["settings"])


if __name__ == "__main__":
    if sys.argv[-1] == "entered":
        call_backend(Path.cwd(), sys.argv[1])
    else:
        enter_environment(Path.cwd())
