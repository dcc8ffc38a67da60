"""What the current folder tells of a project: its dependencies, its Python and its program."""

import configparser
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from podbake.core.errors import InputError
from podbake.core.files import read_text
from podbake.resolver.loader import DEBIAN_TARGETS, SUPPLIED_PYTHONS
from podbake.resolver.project_locks.poetry import allows
from podbake.resolver.pyproject import Project, well_formed

_REQUIREMENTS = ["requirements.txt", "requirements/production.txt", "requirements/prod.txt"]
_REQUIREMENTS += ["requirements/base.txt", "requirements.in"]
_DOCKERFILES = ("dockerfile", "containerfile", "docker/dockerfile", ".docker/dockerfile")
_MODULES = ("main", "app", "server", "wsgi", "asgi", "api", "run", "__main__")
_APPLICATION = re.compile(r"^(\w+)(?:: *\w+)? *= *(?:\w+\.)?(FastAPI|Starlette|Flask)\(", re.M)
_PORTS = {"fastapi": 8000, "uvicorn": 8000, "gunicorn": 8000, "flask": 5000, "streamlit": 8501}
_NOT_SHIPPED = ("node_modules", ".*_cache", ".tox", ".nox", ".idea", ".vscode")


def _first(names: Sequence[str], folder: Path = Path()) -> Path | None:
    """In any letter case."""
    globs = (re.sub("[a-z]", lambda m: f"[{m[0]}{m[0].upper()}]", name) for name in names)
    return next(
        (path for glob in globs for path in sorted(folder.glob(glob)) if path.is_file()), None
    )


def find_requirements() -> Path | None:
    return _first(_REQUIREMENTS)


def find_dockerfile(project: Project) -> Path | None:
    members = [_first(_DOCKERFILES[:2], each.folder) for each in project.members[1:]]
    theirs = [path.relative_to(project.folder) for path in members if path]
    return _first(_DOCKERFILES) or (theirs[0] if len(theirs) == 1 else None)


def states_dependencies(project: Project) -> bool:
    stated = project.table("project")
    return bool(
        project.lock_file
        or stated.get("dependencies")
        or "dependencies" in stated.get("dynamic", ())
        or project.table("tool", "poetry", "dependencies")
        or project.members[1:]
    )


def _python_files(project: Project) -> Iterator[tuple[str, str]]:
    places = (Path(".python-version"), project.root.folder / ".python-version", Path("runtime.txt"))
    for path in filter(Path.is_file, places):
        if match := re.search(r"^[^#\n]*?(3\.\d+)", read_text(path), re.M):
            yield match[1], path.name


def _allows(project: Project, version: str) -> bool:
    with well_formed(project.path):
        poetry = project.table("tool", "poetry", "dependencies").get("python", "*")
        wanted = SpecifierSet(project.table("project").get("requires-python", ""))
        return wanted.contains(version) and allows(poetry, version)


def choose_python(
    projects: Sequence[Project], here: Project, named: str | None, suite: str | None
) -> tuple[dict[str, Any], str]:
    """The [base] table, and a line on the choice. `named` and `suite` are a Dockerfile's."""
    wishes = [*[(str(named), "the Dockerfile")] * bool(named), *_python_files(here)]
    suites = [suite] if suite else list(DEBIAN_TARGETS)
    own = [DEBIAN_TARGETS[each].python for each in suites]  # these cost no download
    others = [(python, "") for python in (*own, "3.12", *SUPPLIED_PYTHONS[::-1])]
    for python, origin in (each for each in (*wishes, *others) if each[0] in SUPPLIED_PYTHONS):
        for name in sorted(suites, key=lambda each: DEBIAN_TARGETS[each].python != python):
            target = DEBIAN_TARGETS[name]
            has_it = target.python == python
            version = target.python_full_version if has_it else f"{python}.99"
            if all(_allows(project, version) for project in projects):
                said = f"{python}, as in {origin}" if origin else python
                if wishes and not origin:
                    said += f"; {wishes[0][1]} has {wishes[0][0]}, which cannot be had or allowed"
                debian = None if name == "bookworm" else name
                return {"debian": debian, "python": None if has_it else python}, said
    raise InputError(
        f"{projects[0].path} allows no Python that podbake has: {', '.join(SUPPLIED_PYTHONS)}",
        "Widen requires-python, or write a profile whose [base] image has that Python.",
    )


def package_of(project: Project) -> Path | None:
    """The folder of the package that has the project's name."""
    name = (project.name or "").replace("-", "_")
    places = (project.folder / "src" / name, project.folder / name) if name else ()
    return next((place for place in places if (place / "__init__.py").is_file()), None)


def scripts_of(project: Project) -> list[str]:
    """Only the one that has its name, if there is one."""
    names = [*project.table("project", "scripts"), *project.table("tool", "poetry", "scripts")]
    own, config = project.name, configparser.RawConfigParser(strict=False)
    if (path := project.folder / "setup.cfg").is_file():
        try:
            config.read_string(read_text(path), str(path))
        except configparser.Error as error:
            raise InputError(f"{path}: {error}", "Correct the file.") from None
        listed = config.get("options.entry_points", "console_scripts", fallback="")
        names = names or re.findall(r"(?m)^\s*([\w.-]+)\s*=", listed)
        own = own or config.get("metadata", "name", fallback="").lower().replace("_", "-")
    return [name for name in names if name.lower().replace("_", "-") == own] or names


def _serving(target: str, framework: str, dependencies: str) -> list[str] | None:
    def has(pattern: str) -> bool:
        return re.search(rf"(?<![\w-]){pattern}(?![\w-])", dependencies, re.I) is not None

    if framework in ("FastAPI", "Starlette"):
        served = has("uvicorn") or has(r"fastapi\[(standard|all)[\w-]*")
        return ["uvicorn", target, "--host", "0.0.0.0"] if served else None
    if has("gunicorn"):
        return ["gunicorn", target, "--bind", "0.0.0.0:8000"]
    if framework == "Django":
        return ["python", "manage.py", "runserver", "--noreload", "0.0.0.0:8000"]
    return ["flask", "--app", target, "run", "--host", "0.0.0.0"]


def find_command(installed: Path | None, dependencies: str) -> list[str] | None:
    """How to start the code of this folder, or that of its package which is installed."""
    if not installed and Path("manage.py").is_file() and (wsgi := _first(["*/wsgi.py"])):
        return _serving(f"{wsgi.parent.name}.wsgi", "Django", dependencies)
    root = installed.parent if installed else Path()
    folders = [installed] if installed else [root, root / "app", root / "src"]
    paths = [folder / f"{name}.py" for folder in folders for name in (*_MODULES, "__init__")]
    only = [] if installed else [path for path in root.glob("*.py") if path.stem != "setup"]
    paths = [path for path in (*paths, *only * (len(only) == 1)) if path.is_file()]
    for path in paths:
        if match := _APPLICATION.search(path.read_text("utf-8-sig", "replace")):
            module = ".".join(path.relative_to(root).with_suffix("").parts)
            target = f"{module.removesuffix('.__init__')}:{match[1]}"
            if command := _serving(target, match[2], dependencies):
                return command
    if installed:
        return ["python", "-m", installed.name] if (installed / "__main__.py").is_file() else None
    return next((["python", str(path)] for path in paths if path.stem != "__init__"), None)


def port_of(command: Sequence[str]) -> int | None:
    text = " ".join(command)
    if match := re.search(r"(?:port[ =]|0\.0\.0\.0:|\s:|=:)(\d{2,5})\b", text):
        return int(match[1]) if 0 < int(match[1]) < 65536 else None
    known = (port for program, port in _PORTS.items() if program in command[:3])
    return next(known, None) if "$" not in text else None


def ignored_in(source: Path, profile: Path) -> list[str]:
    """The `ignore` of a copied folder. podbake reads only the .dockerignore that lies in it."""
    found = [
        pattern for pattern in ("**/.env", ".env.*", *_NOT_SHIPPED) if any(source.glob(pattern))
    ]
    found += ["**/.env"] * (source == Path())  # one may be made later
    if (folder := profile.parent.resolve()) == source.resolve():
        found += [profile.name, "base*.lock", "main*.lock"]
    elif folder.is_relative_to(source.resolve()):
        found.append(str(folder.relative_to(source.resolve())))
    listed = Path(".dockerignore")
    for line in read_text(listed).splitlines() if source.parts and listed.is_file() else ():
        sign, parts = "!" * line.startswith("!"), Path(line.strip().lstrip("!/")).parts
        depth = len(source.parts)
        if parts[:1] == ("**",) and parts[-1] not in ("__pycache__", ".venv"):
            found.append(sign + "/".join(parts))
        elif parts[depth:] and all(map(fnmatchcase, source.parts, parts)):
            found.append(sign + "/".join(parts[depth:]))
    return list(dict.fromkeys(found))
