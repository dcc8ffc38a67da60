"""Starting a profile from a requirements file."""

import json
import os
import re
from pathlib import Path

import tomli_w

from podbake.core.errors import InputError
from podbake.core.files import write_atomic
from podbake.core.progress import SILENT, Progress
from podbake.resolver.loader import FILE_NAME
from podbake.resolver.profile_file import PROFILE_VERSION, profile_schema
from podbake.resolver.requirements import Entry, Requirements, read_requirements

_SCHEMA_NAME = "profile.schema.json"
_SUGGESTIONS = """
# Also under [venv.main]:
#   imports = ["my_package"]    must import in the image
#   packages = ["libgomp1"]     Debian packages that it needs
#   torch = "cpu"               refuse CUDA builds
#   max-size = "500 MB"
"""


def _line(entry: Entry) -> str:
    return " ".join([str(entry), *(f"--hash=sha256:{value}" for value in sorted(entry.hashes))])


def _relative(path: Path, folder: Path) -> str:
    relative = os.path.relpath(path.resolve(), folder.resolve())
    return relative if relative.startswith(".") else f"./{relative}"


def _document(found: Requirements, folder: Path, progress: Progress) -> dict[str, object]:
    projects = (_relative(item.path, folder) + item.extras for item in found.projects)
    lines = [*dict.fromkeys(map(_line, found.wanted)), *projects]
    venv: dict[str, object] = {"requirements": lines}
    if found.constraints:
        venv["constraints"] = [*dict.fromkeys(map(_line, found.constraints))]
    document: dict[str, object] = {"format": PROFILE_VERSION, "description": folder.name}
    links = []
    for item in found.source_options:
        if "download.pytorch.org/whl/cpu" in item.value:
            venv["torch"] = "cpu"
        elif item.option == "--no-index":
            document["no-index"] = True
        elif item.option in ("-f", "--find-links") and "://" not in item.value:
            links.append(
                _relative(Path(item.origin.rpartition(":")[0]).parent / item.value, folder)
            )
        else:
            progress.note(f"{item.origin}: {item.option} is left out; set it for pip or uv")
    if any("+cpu" in line for line in lines if line.startswith("torch")):
        venv["torch"] = "cpu"
    return {**document, **({"find-links": links} if links else {}), "venv": {"main": venv}}


def start_profile(name: str, requirements: Path | None, progress: Progress = SILENT) -> Path:
    """Write profiles/NAME/profile.toml, or NAME/profile.toml if NAME is a path."""
    folder = Path(name) if os.sep in name else Path("profiles", name)
    if not re.fullmatch(r"\w[\w.-]*", folder.name) or (name.startswith(".") and os.sep not in name):
        raise InputError(f'"{name}" is not a profile\'s name', "Use letters, digits, - and _.")
    path = folder / FILE_NAME
    if path.exists():
        raise InputError(f"{path} exists already", "Choose another name, or edit that file.")
    found = read_requirements(requirements) if requirements else Requirements()
    text = tomli_w.dumps(_document(found, folder, progress), indent=2)
    write_atomic(folder / _SCHEMA_NAME, json.dumps(profile_schema(), indent=2) + "\n")
    write_atomic(path, f"#:schema ./{_SCHEMA_NAME}\n{text}{_SUGGESTIONS}")
    return path
