"""A requirements file, as keys of a profile."""

import re
from pathlib import Path

from podbake.core.progress import Progress
from podbake.resolver.requirements import Entry, Requirements, read_requirements
from podbake.resolver.scaffold._draft import Draft, extend, relative


def torch_flavour(index: str) -> str | None:
    match = re.search(r"download\.pytorch\.org/whl/(cpu|cu\d{3})\b", index)
    return match[1] if match else None


def _line(entry: Entry) -> str:
    return " ".join([str(entry), *(f"--hash=sha256:{value}" for value in sorted(entry.hashes))])


def _from(path: Path, folder: Path) -> str:
    text = relative(path, folder)
    return text if text.startswith(".") else f"./{text}"


def _set_torch(draft: Draft, found: Requirements) -> None:
    for entry in (each for each in found.wanted if each.name.startswith("torch")):
        if match := re.search(r"\+(cpu|cu\d{3})\b", str(entry.requirement.specifier)):
            draft.venv["torch"] = match[1]


def copy_requirements(draft: Draft, found: Requirements, folder: Path, progress: Progress) -> None:
    """Its lines, for a profile in `folder`. The profile has keys for some of its options."""
    projects = (
        _from(item.path, folder) + item.extras + (f" ; {item.marker}" if item.marker else "")
        for item in found.projects
    )
    remote = (
        " ".join([item.line, *(f"--hash=sha256:{value}" for value in sorted(item.hashes))])
        for item in found.remote
    )
    extend(draft.venv, "requirements", [*map(_line, found.wanted), *projects, *remote])
    extend(draft.venv, "constraints", map(_line, found.constraints))
    for item in found.source_options:
        if flavour := torch_flavour(item.value):
            draft.venv["torch"] = flavour
        elif item.option == "--no-index":
            draft.top["no-index"] = True
        elif item.option in ("-f", "--find-links") and "://" not in item.value:
            link = Path(item.origin.rpartition(":")[0]).parent / item.value
            extend(draft.top, "find-links", [_from(link, folder)])
        else:
            progress.note(
                f"{item.origin}: {item.option} is left out; set it for pip or uv, or bind "
                "packages to it with [index.NAME] and `sources`"
            )
    _set_torch(draft, found)


def refer_to_requirements(draft: Draft, path: Path, folder: Path, progress: Progress) -> None:
    found = read_requirements(path)
    if found.source_options:
        progress.note(
            f"{path} says where packages come from, which a `requirements-file` may not, so its "
            "lines are copied into the profile"
        )
        copy_requirements(draft, found, folder, progress)
    else:
        draft.venv["requirements-file"] = path
        _set_torch(draft, found)
