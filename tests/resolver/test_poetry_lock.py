"""poetry.lock, as the real Poetry writes it in each of its two formats."""

import os
import subprocess
import sys

import pytest

from podbake.core.errors import InputError
from podbake.core.files import file_lock
from podbake.resolver.project_locks.poetry import allows
from podbake.resolver.sources import user_sources
from podbake.resolver.uvtool import run_uv
from tests.support import KEPT
from tests.support.index import package_index
from tests.support.profiles import make_wheel
from tests.support.projects import (
    commit,
    declare,
    edit,
    locked,
    make_project,
    pins,
    refusal,
    wheels,
    write,
)

PYPROJECT = """[tool.poetry]
package-mode = false
[tool.poetry.dependencies]
python = "^3.10"
Alpha = {{ version = "^1", extras = ["fast"] }}
beta = [{{ version = "1.0", python = "<3.11" }}, {{ version = "2.0", python = ">=3.11" }}]
gamma = {{ version = "*", optional = true }}
lib = {{ path = "../lib", develop = true }}
fork = {{ git = "{fork}" }}
[tool.poetry.extras]
ldap = ["gamma"]
[tool.poetry.group.test.dependencies]
delta = "*"
[[tool.poetry.source]]
name = "own"
url = "{index}"
"""


@pytest.fixture(scope="session", params=["1.8.5", "2.5.3"])
def poetry(request):
    folder = KEPT / f"poetry-{request.param}"
    with file_lock(KEPT / "poetry.lock"):
        if not (folder / "bin/poetry").exists():
            run_uv(["venv", "--clear", "--python", sys.executable, folder], user_sources())
            run_uv(["pip", "install", "-p", folder, f"poetry=={request.param}"], user_sources())
    return folder / "bin/poetry"


def lock_with(poetry, folder):
    settings = {"POETRY_VIRTUALENVS_CREATE": "false", "POETRY_KEYRING_ENABLED": "false"}
    settings["POETRY_CACHE_DIR"] = str(folder.parent / "poetry")
    subprocess.run([poetry, "lock"], cwd=folder, env={**os.environ, **settings}, check=True)


@pytest.mark.slow
def test_a_poetry_project(poetry, desk, index):
    served, extra = desk.folder / "own", 'turbo; extra == "fast"\nProvides-Extra: fast'
    make_wheel(served, "alpha", requires=["beta", 'winthing; sys_platform == "win32"', extra])
    for name in ("beta", "gamma", "delta", "turbo", "winthing"):
        make_wheel(served, name)
    make_wheel(served, "beta", "2.0")
    make_project(desk.folder / "lib", "lib")
    commit(fork := make_project(desk.folder / "fork", "fork"))
    for name in ("lib", "fork"):  # Poetry then reads their metadata, and builds nothing.
        info = f"Metadata-Version: 2.2\nName: {name}\nVersion: 1.0\nRequires-Dist: turbo\n"
        edit(write(desk.folder / name, {"PKG-INFO": info}) / "pyproject.toml", "3.11", "3.10")
    commit(fork)
    project = 'project = "../../shop"\n'
    expected = dict.fromkeys(("alpha", "turbo", "lib", "fork"), "1.0") | {"beta": "2.0"}
    with package_index(served) as own:
        text = PYPROJECT.format(fork=fork.as_uri(), index=own.url)
        shop = write(desk.folder / "shop", {"pyproject.toml": text})
        lock_with(poetry, shop)
        make_wheel(served, "alpha", "1.5")
        declare(desk, project)
        assert "poetry.lock: up to date" in locked(desk, "--check").out
        assert {name: wheel.version for name, wheel in wheels(desk).items()} == expected
        declare(desk, project + 'extras = ["ldap"]\ngroups = ["test"]')
        assert pins() == expected | {"gamma": "1.0", "delta": "1.0"}
        make_wheel(served, "gamma", files={"gamma.py": "other bytes"})
        with pytest.raises(InputError, match=r"does not match its hash in .*poetry.lock"):
            wheels(desk)
    whole = (shop / "poetry.lock").read_text()
    (shop / "poetry.lock").write_bytes(whole.replace("\n", "\r\n").encode("utf-8-sig"))
    locked(desk, "--check")
    edit(shop / "pyproject.toml", '"^1"', '"^1.5"')
    assert f"Run `poetry lock` in {shop}" in refusal(desk)
    (shop / "poetry.lock").write_text(whole.partition("[metadata]")[0])
    assert "poetry.lock: not as its format requires" in refusal(desk)


@pytest.mark.slow
@pytest.mark.parametrize("poetry", ["2.5.3"], indirect=True)
def test_a_poetry_project_in_the_standard_tables(poetry, desk, index):
    for name in ("alpha", "gamma", "delta"):
        desk.wheel(name)
    more = f"""optional-dependencies.ldap = ["gamma"]
    [dependency-groups]
    test = ["delta"]
    [[tool.poetry.source]]
    name = "own"
    url = "{index.url}"
    """
    shop = make_project(desk.folder / "shop", "shop", ["alpha (>=1,<2)"], more)
    lock_with(poetry, shop)
    declare(desk, 'project = "../../shop"')
    assert wheels(desk).keys() == {"shop", "alpha"}
    declare(desk, 'project = "../../shop"\nextras = ["ldap"]\ngroups = ["test"]')
    assert pins().keys() == {"shop", "alpha", "gamma", "delta"}
    edit(shop / "pyproject.toml", '["delta"]', '["delta", "gamma"]')
    assert "poetry.lock is out of date" in refusal(desk)


@pytest.mark.parametrize(
    ("constraint", "inside", "outside"),
    [
        ("^3.10", "3.14.1", "4.0"),
        ("^0.2.3", "0.2.9", "0.3"),
        ("~3.11", "3.11.2", "3.12"),
        ("~=3.10", "3.12", "3.9"),
        (">=3.9 <3.12", "3.11.2", "3.12.0"),
        ("2.7.* || >=3.11", "3.11.2", "3.10"),
        (">=2.7, !=3.0.*", "3.11", "3.0.1"),
        ("1.0", "1.0.0", "1.0.1"),
    ],
)
def test_poetrys_constraints(constraint, inside, outside):
    assert (allows(constraint, inside), allows(constraint, outside)) == (True, False)
