"""Pythons that the base lacks, really fetched from conda-forge."""

import pytest

from podbake.images.base import conda
from podbake.resolver.base_lock import read_base_lock

pytestmark = pytest.mark.image
REPORT = "import alpha, bz2, ctypes, lzma, sqlite3, ssl, sys; print(*sys.version_info[:2])"


def test_the_oldest_and_the_newest_serve_in_one_image(workshop):
    workshop.wheel("alpha", requires=['legacy; python_version < "3.11"'])
    workshop.wheel("legacy")
    venv = 'requirements = ["alpha"]\nimports = ["alpha"]'
    folder = workshop.modern(
        f'[base]\npython = "3.14"\n[venv.main]\n{venv}\n[venv.old]\npython = "3.10"\n{venv}'
    )
    workshop.succeed("lock", "app")
    lock = read_base_lock(folder / "base.lock")
    assert list(lock.sets) == ["base", "python-3.10", "python-3.14"]
    assert "://" not in (folder / "base.lock").read_text()
    assert ["legacy==" in (folder / name).read_text() for name in ("main.lock", "old.lock")] == [
        False,
        True,
    ]

    workshop.succeed("build", "app", "--locked")
    old = "/opt/podbake/venvs/old/bin/python"
    assert workshop.shell(f"python -c '{REPORT}'; {old} -c '{REPORT}'") == "3 14\n3 10"
    trusted = "import ssl; print(len(ssl.create_default_context().get_ca_certs()) > 50)"
    assert workshop.shell(f"python -c '{trusted}'; test ! -e /usr/bin/python3") == "True"
    assert "alpha/__pycache__" in workshop.shell(f"{old} -vc 'import alpha' 2>&1 | grep 'code obj'")


def test_one_that_cannot_be_supplied_is_refused(workshop):
    workshop.modern('[base]\npython = "3.7"')
    result = workshop.run("lock", "app")
    assert (result.status, "3.10, 3.11, 3.12, 3.13, 3.14" in result.err) == (2, True)


def test_a_debian_pin_that_is_gone_leaves_the_python_alone(workshop, archive, monkeypatch):
    archive.add("libzlib")  # as with tzdata and openssl, conda-forge has one of this name
    folder = workshop.modern('[venv.main]\npython = "3.14"', packages=["libzlib"])
    workshop.succeed("lock", "app")
    assert "libzlib" in read_base_lock(folder / "base.lock").sets["python-3.14"].pins
    solved, solve = [], conda.resolve_python
    monkeypatch.setattr(conda, "resolve_python", lambda *given: solved.append(1) or solve(*given))
    archive.add("libzlib", "2")
    assert "~ libzlib 1 -> 2" in workshop.succeed("build", "app", "--no-check").err
    assert not solved
    workshop.succeed("lock", "app", "-P", "libzlib")
    assert solved
