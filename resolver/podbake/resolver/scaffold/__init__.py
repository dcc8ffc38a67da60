"""Starting a profile: from a project's folder and its Dockerfile, or from a requirements file."""

import json
import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from podbake.core.errors import InputError
from podbake.core.files import read_text, write_atomic
from podbake.core.progress import SILENT, Progress
from podbake.resolver.loader import FILE_NAME
from podbake.resolver.profile_file import profile_schema
from podbake.resolver.pyproject import Project, well_formed
from podbake.resolver.requirements import Requirements, read_requirements
from podbake.resolver.scaffold import _project
from podbake.resolver.scaffold._commands import Installs
from podbake.resolver.scaffold._draft import Draft, extend, relative
from podbake.resolver.scaffold._requirements import copy_requirements, refer_to_requirements

if TYPE_CHECKING:
    from podbake.resolver.scaffold._dockerfile import Remaining, Translation

_SCHEMA_NAME = "profile.schema.json"
_SUGGESTIONS = """
# Also under [venv.main]:
#   imports = ["my_package"]    must import in the image
#   packages = ["libgomp1"]     Debian packages that it needs
#   torch = "cpu"               refuse CUDA builds
#   max-size = "500 MB"
"""


@dataclass(frozen=True)
class Proposal:
    """A profile that is not written yet."""

    path: Path
    text: str
    found: dict[str, str] = field(default_factory=dict)  # for people: what it was made from
    dockerfile: Path | None = None
    remaining: "tuple[Remaining, ...]" = ()

    def write(self) -> Path:
        if os.path.lexists(self.path):
            raise InputError(
                f"{self.path} exists already",
                "Edit that file, or give another name. --dry-run prints what init would write.",
            )
        text = self.text
        if self.path.parent != Path():  # a project's own folder is kept tidy
            schema = json.dumps(profile_schema(), indent=2) + "\n"
            write_atomic(self.path.with_name(_SCHEMA_NAME), schema)
            text = f"#:schema ./{_SCHEMA_NAME}\n{text}"
        write_atomic(self.path, text)
        return self.path


def _path_of(name: str) -> Path:
    folder = Path(name) if os.sep in name else Path("profiles", name)
    if not re.fullmatch(r"\w[\w.-]*", folder.name) or (name.startswith(".") and os.sep not in name):
        raise InputError(f'"{name}" is not a profile\'s name', "Use letters, digits, - and _.")
    return folder / FILE_NAME


def _from_requirements(path: Path, requirements: Path | None, progress: Progress) -> Proposal:
    draft = Draft({"description": path.parent.name})
    found = read_requirements(requirements) if requirements else Requirements()
    copy_requirements(draft, found, path.parent, progress)
    empty = "" if draft.venv["requirements"] else "requirements = []\n"
    return Proposal(path, draft.render(path.parent) + empty + _SUGGESTIONS)


def start_profile(name: str, requirements: Path | None, progress: Progress = SILENT) -> Path:
    """Write profiles/NAME/profile.toml, or NAME/profile.toml if NAME is a path."""
    return _from_requirements(_path_of(name), requirements, progress).write()


def _translated(path: Path | None, asked: bool, progress: Progress) -> "Translation | None":
    if not path:
        return None
    from podbake.resolver.scaffold._dockerfile import Translation

    try:
        return Translation(path)
    except InputError as error:
        if asked:
            raise
        progress.note(f"{error.message}; nothing is taken from this file")
        return None


def _dependencies(
    here: Project, installs: Installs, given: Path | None
) -> tuple[Project | None, Path | None]:
    """What the user names, else what the Dockerfile installs, else what lies here."""
    named = canonicalize_name(installs.member or "")
    members = here.members[1:]
    only = members[0] if len(members) == 1 and not here.name else here
    project = next((each for each in members if each.name == named), only)
    exists = bool(project.name or project.is_package or members)
    if given or installs.requirements_file:
        listed = given or installs.requirements_file
        return project if installs.project and exists else None, listed
    if _project.states_dependencies(project):
        return project, None
    listed = _project.find_requirements()
    return project if project.is_package or (exists and not listed) else None, listed


def _add_program(draft: Draft, project: Project | None, listed: Path | None) -> str:
    """Gives a line on what the image starts."""
    top, installed = draft.top, project if project and project.is_package else None
    package = _project.package_of(installed) if installed else None
    scripts = _project.scripts_of(installed) if installed else []
    extend(draft.venv, "imports", [package.name] if package else [])
    if not (installed or draft.files):
        top["workdir"] = top.get("workdir") or "/app"
        draft.files.append({"source": Path(), "destination": top["workdir"]})
    if not (top.get("entrypoint") or top.get("cmd")):
        if len(scripts) == 1:
            top["entrypoint"] = scripts
        elif package or not installed:
            texts = (
                read_text(path)
                for path in (listed, project and project.path)
                if path and path.exists()
            )
            stated = " ".join([*texts, *draft.venv.get("requirements", ())])
            top["cmd"] = _project.find_command(package, stated)
    if not (command := [*(top.get("entrypoint") or ()), *(top.get("cmd") or ())]):
        return f"a shell; set `entrypoint` or `cmd`{': ' * bool(scripts)}{', '.join(scripts)}"
    if not top.get("expose") and (port := _project.port_of(command)):
        top["expose"] = [port]
    return shlex.join(command)


def propose(
    name: str | None = None,
    requirements: Path | None = None,
    dockerfile: Path | None = None,
    progress: Progress = SILENT,
) -> Proposal:
    """For the project in the current folder: ./profile.toml, or NAME's as `start_profile` has it.

    NAME with only `requirements`, or with no project here, gives `start_profile`'s profile.
    """
    path = Path(FILE_NAME) if name in (None, ".", "./") else _path_of(str(name))
    is_named = path.parent != Path()
    if is_named and requirements and not dockerfile:
        return _from_requirements(path, requirements, progress)
    here = Project(Path.cwd())
    docker = dockerfile or _project.find_dockerfile(here)
    translation = _translated(docker, bool(dockerfile), progress)
    installs = translation.installs if translation else Installs(Draft())
    draft = installs.draft
    with well_formed(here.path):
        project, listed = _dependencies(here, installs, requirements)
    if not (project or listed or translation):
        if is_named:
            return _from_requirements(path, None, progress)
        if Path("Pipfile").exists() or not _project.find_command(None, ""):
            raise InputError(
                f"{here.folder} has no pyproject.toml, requirements.txt or Dockerfile",
                "Run it in your project's folder, or give a requirements file with -r. "
                "`podbake init NAME` starts an empty profile.",
            )

    found, taken = {}, draft.venv
    draft.venv = {"project": project and project.folder, "requirements-file": None, **taken}
    if project:
        extend(draft.venv, "extras", project.extras if installs.all_extras else ())
        places = filter(None, (project.path if project.path.exists() else None, project.lock_file))
        found["project"] = ", with ".join(relative(each, Path()) for each in places) or "setup.py"
    else:
        draft.venv |= dict.fromkeys(("extras", "groups"))
    if listed:
        refer_to_requirements(draft, listed, path.parent, progress)
        found["needs"] = str(listed)
    limits = [project, *project.members[1:] * (not project.name)] if project else [here]
    suite = translation.suite if translation else None
    draft.base, found["Python"] = _project.choose_python(limits, here, installs.python, suite)
    if draft.venv.get("build-packages"):  # a Python that podbake supplies has its headers
        extend(
            draft.venv, "build-packages", ["libc6-dev" if draft.base["python"] else "python3-dev"]
        )
    found["starts"] = _add_program(draft, project, listed)
    if translation and not draft.top.get("user"):
        found["user"] = "10001, not root: name the folders that it writes to under `writable`"
    for entry in (each for each in draft.files if each["source"].is_dir()):
        entry["ignore"] = _project.ignored_in(entry["source"], path)
    if any(any(each["source"].glob("**/.env")) for each in draft.files if each.get("ignore")):
        progress.note("A .env file is left out of the image; give its values to the container")
    if not is_named:
        words = re.findall(r"[A-Za-z0-9]+", (project and project.name) or here.folder.name)
        draft.top["name"] = "-".join(words).lower() or "app"
    if not translation:
        return Proposal(path, draft.render(path.parent), found)
    return Proposal(path, draft.render(path.parent), found, docker, tuple(translation.remaining))
