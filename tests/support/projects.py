"""Small Python projects, with their repositories and uv's own locks."""

import json
import subprocess
import sys
import tarfile
import zipfile

from uv import find_uv_bin

from podbake.core.files import file_lock
from podbake.core.progress import SILENT
from podbake.resolver.fetch import wheels_of
from podbake.resolver.freshness import require_current
from podbake.resolver.loader import load_profile
from tests.support import KEPT

BACKENDS = {
    "uv": ("uv_build", "uv_build"),  # built into uv, so nothing is fetched
    "setuptools": ("setuptools", "setuptools.build_meta"),
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def make_project(folder, name, dependencies=(), more="", *, backend="uv", version="1.0"):
    """`more` follows the keys of [project]. With no backend it is an application."""
    text = f'[project]\nname = "{name}"\nversion = "{version}"\nrequires-python = ">=3.11"\n'
    text += f"dependencies = {json.dumps(list(dependencies))}\n{more}\n"
    if backend:
        text += '[build-system]\nrequires = ["{}"]\nbuild-backend = "{}"\n'.format(
            *BACKENDS[backend]
        )
    module = f"src/{name.replace('-', '_')}/__init__.py"
    return write(folder, {"pyproject.toml": text, module: "CODE = 'first'"})


def make_sdist(project, into, stem):
    into.mkdir(parents=True, exist_ok=True)
    with tarfile.open(into / f"{stem}.tar.gz", "w:gz") as archive:
        archive.add(project, stem)
    return into / f"{stem}.tar.gz"


def setuptools_wheel():
    """The real one, from this machine's index."""
    folder = KEPT / "setuptools-80.9.0"
    folder.mkdir(parents=True, exist_ok=True)
    with file_lock(folder / ".lock"):
        if not any(folder.glob("*.whl")):
            command = ["pip", "download", "-q", "--no-deps", "-d", folder, "setuptools==80.9.0"]
            subprocess.run([sys.executable, "-m", *command], check=True)
    return next(folder.glob("*.whl"))


def uv(folder, *arguments):
    command = [find_uv_bin(), *map(str, arguments), "--quiet", "--python", sys.executable]
    subprocess.run(command, cwd=folder, check=True)


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()


def commit(folder):
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", ".")
    git(folder, "commit", "--quiet", "--message=work")
    return git(folder, "rev-parse", "HEAD")


def declare(desk, venv, more=""):
    """The profile `app` in format 2, whose venv `app` has these keys."""
    text = f"format = 2\n{more}\n[venv.app]\n{venv}\n"
    folder = desk.profile("app", "")  # for its base.lock
    base = (folder / "profile.toml").read_text().partition("[base]")[2]
    (folder / "profile.toml").write_text(f"{text}[base]{base}")
    return folder


def locked(desk, *options):
    result = desk.run("lock", "app", *options)
    assert result.status == 0, result.err + result.out
    return result


def refusal(desk, *options):
    """What `lock` says as it refuses the input."""
    result = desk.run("lock", "app", *options)
    assert result.status == 2, result.err + result.out
    return result.err


def pins(architecture=None):
    lock = require_current(load_profile("app", architecture).venvs["app"])
    return {name: pin.version for name, pin in lock.pins.items()}


def wheels(desk, architecture=None, **options):
    """What a build would bake, by name."""
    venv = load_profile("app", architecture).venvs["app"]
    found = wheels_of(venv, require_current(venv), desk.cache, SILENT, **options)
    return {wheel.name: wheel for wheel in found}


def member(wheel, path):
    with zipfile.ZipFile(wheel.path) as archive:
        return archive.read(path).decode()
