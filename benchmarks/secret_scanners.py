"""python -m benchmarks.secret_scanners; docs/secrets.md gives the method."""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.secret_samples import HARMLESS, LEAKS
from podbake.checks.scan.secrets import SecretSearch
from podbake.cli.console import print_table
from podbake.images.contents import CHUNK


def _files(folder: Path) -> list[str]:
    return [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()]


def _podbake(folder: Path) -> set[str]:
    flagged = set()
    for name in _files(folder):
        with (folder / name).open("rb") as stream:
            search = SecretSearch(f"/{name}", chunk := stream.read(CHUNK), own=True)
            while chunk:
                search.feed(chunk)
                chunk = stream.read(CHUNK)
        flagged |= {name} if search.found else set()
    return flagged


def _output(folder: Path, *command: str) -> str:
    env = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
    return subprocess.check_output(command, cwd=folder, env=env, text=True)


def _trivy(folder: Path) -> set[str]:
    offline = ("--offline-scan", "--skip-version-check", "--disable-telemetry")
    options = ("--quiet", "--scanners", "secret", "--format", "json", "--cache-backend", "memory")
    report = json.loads(_output(folder, "trivy", "fs", *offline, *options, "."))
    return {each["Target"] for each in report.get("Results", ()) if each.get("Secrets")}


def _detect_secrets(folder: Path) -> set[str]:
    # Without --no-verify it would try each key on its provider.
    report = _output(folder, "detect-secrets", "scan", "--all-files", "--no-verify")
    return set(json.loads(report)["results"])


def _credsweeper(folder: Path) -> set[str]:
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.json")
        _output(folder, "credsweeper", "--path", ".", "--no-stdout", "--save-json", str(report))
        found = json.loads(report.read_text(encoding="utf-8"))
    return {os.path.normpath(line["path"]) for each in found for line in each["line_data_list"]}


_PEERS = {"credsweeper": _credsweeper, "detect-secrets": _detect_secrets, "trivy": _trivy}


def _scanners() -> dict[str, Callable[[Path], set[str]]]:
    return {"podbake": _podbake} | {name: it for name, it in _PEERS.items() if shutil.which(name)}


def _on_samples() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        folders = {Path(scratch, "a"): LEAKS, Path(scratch, "b"): HARMLESS}
        for folder, files in folders.items():
            for name, text in files.items():
                (path := folder / name.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text, encoding="utf-8")
        for name, scan in _scanners().items():
            rows.append([name, *(str(len(scan(folder))) for folder in folders)])
    header = ("scanner", f"of {len(LEAKS)} with a secret", f"of {len(HARMLESS)} harmless")
    print_table(header, rows, right=2)


def main() -> None:
    parser = argparse.ArgumentParser(description="Count the files that each scanner flags.")
    parser.add_argument("folder", nargs="?", type=Path, help="by default, the made-up samples")
    if not (folder := parser.parse_args().folder):
        _on_samples()
        return
    for name, scan in _scanners().items():
        flagged = sorted(scan(folder))
        print(f"{name}: {len(flagged)} of {len(_files(folder))} files", *flagged, sep="\n  ")


if __name__ == "__main__":
    main()
