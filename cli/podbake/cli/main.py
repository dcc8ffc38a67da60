"""The `podbake` command: finds the subcommand, and turns errors into a message and a hint."""

import errno
import gc
import importlib
import io
import sys
from collections.abc import Sequence

from podbake.core.errors import PodbakeError
from podbake.core.version import __version__

# Only the chosen command's module is imported, so that each starts fast.
COMMANDS = {
    "Build": {
        "init": "Write a profile for the project in this folder",
        "lock": "Resolve each venv and write its lock",
        "build": "Bake a profile into an image, check it, and load or push it",
        "check": "Check built images against their profiles",
        "run": "Run the image last built",
        "venv": "Build one of a profile's venvs on this host",
    },
    "Explain": {
        "inspect": "Show an image's venvs, layers and largest packages",
        "why": "Show what brought a package in, and what it costs",
        "diff": "Compare two images or profiles",
        "sbom": "Write an image's CycloneDX bill of materials",
        "schema": "Print the JSON Schema of profile.toml",
        "cache": "Show or prune the build cache",
    },
    "Read": {
        "serve": "Serve the OCR API and the console",
        "ocr": "Read one document, here or on a pod",
        "batch": "Read a folder of documents",
        "weights": "Download an engine's weights ahead of time",
        "doctor": "Report on GPUs, venvs and weights",
        "fleet": "Keep a warm floor of pods behind one address",
    },
}


def _usage() -> str:
    lines = ["Usage: podbake COMMAND [OPTIONS]   (podbake COMMAND --help says more)"]
    for group, commands in COMMANDS.items():
        lines += ["", group, *(f"  {name:9}{summary}" for name, summary in commands.items())]
    return "\n".join(lines)


def _dispatch(name: str, arguments: Sequence[str]) -> None:
    try:
        module = importlib.import_module(f"podbake.cli.commands.{name}")
        module.app(list(arguments), prog_name=f"podbake {name}")  # it may import more
    except ModuleNotFoundError as error:
        raise PodbakeError(
            f"`podbake {name}` needs {error.name}, which is not installed here",
            "An image holds only the runtime; run this command on a host with podbake installed.",
        ) from error


def _explain(error: OSError) -> PodbakeError:
    full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    return PodbakeError(
        f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error),
        "Free some space (`podbake cache prune` may help), then run it again." if full else "",
    )


def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit status."""
    name = arguments[0] if arguments else "--help"
    if name in ("-h", "--help", "--version"):
        print(f"podbake {__version__}" if name == "--version" else _usage())
        return 0
    if not any(name in commands for commands in COMMANDS.values()):
        print(f"error: no such command: {name}\n\n{_usage()}", file=sys.stderr)
        return 2
    try:
        _dispatch(name, arguments[1:])
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except KeyboardInterrupt:
        return 130
    except (PodbakeError, OSError) as error:
        failure = error if isinstance(error, PodbakeError) else _explain(error)
        print(f"error: {failure.message}", file=sys.stderr)
        if failure.hint:
            print(f"hint: {failure.hint}", file=sys.stderr)
        return failure.exit_status
    return 0


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # whatever the locale says
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    # Starting up makes many objects and no garbage; collecting took a sixth of a small build.
    # What reads pages runs for hours, and its garbage can hold their bytes.
    if not COMMANDS["Read"].keys() & sys.argv[1:2]:
        gc.set_threshold(100_000)
    status = run(sys.argv[1:])
    gc.freeze()  # nor is a last collection worth its time
    sys.exit(status)
