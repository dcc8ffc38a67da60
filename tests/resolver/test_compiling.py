"""Packages that need a compiler: in the image's base, and for speed with this host's gcc."""

import shutil
import sys

import pytest

from podbake import pipeline
from podbake.core.errors import InputError
from podbake.core.files import sha256_of
from podbake.resolver.compiling import HostCompiler, build_packages_hint
from podbake.resolver.freshness import require_current
from podbake.resolver.loader import load_profile
from podbake.resolver.profile import Venv
from podbake.resolver.resolve import lock_venv
from tests.conftest import SHARED_CACHE
from tests.support import podbake
from tests.support.projects import (
    declare,
    edit,
    make_project,
    make_sdist,
    setuptools_wheel,
    uv,
    wheels,
    write,
)

HOST = HostCompiler(sys.executable)
TOOLS = 'build-packages = ["gcc", "libc6-dev"]\n'
EXTENSION = '[tool.setuptools]\next-modules = [{ name = "fast._c", sources = ["c.c"] }]'


def fast(folder, needs=(), code="int answer(void) { return 42; }"):
    return write(
        make_project(folder, "fast", needs, EXTENSION, backend="setuptools"), {"c.c": code}
    )


def lock_here(desk, **options):
    venv = load_profile("app").venvs["app"]
    lock_venv(venv, desk.cache, compiler=HOST, **options)
    return require_current(venv)


def tools(lock):
    return [str(pin) for pin in lock.compiled["fast"]]


@pytest.mark.slow
@pytest.mark.parametrize("way", ["requirement", "uv.lock"])
def test_the_lock_pins_the_source_and_its_build_requirements(desk, index, setuptools, way):
    desk.wheel("beta")
    desk.wheel("helper")
    source = fast(desk.folder / "fast", ["beta"])
    edit(source / "pyproject.toml", '["setuptools"]', '["setuptools", "helper"]')
    sdist = make_sdist(source, index.folder, "fast-1.0")
    if way == "uv.lock":
        uv(shop := make_project(desk.folder / "shop", "shop", ["fast"]), "lock")
    declare(
        desk, TOOLS + ('project = "../../shop"' if way == "uv.lock" else 'requirements = ["fast"]')
    )
    lock = lock_here(desk)
    assert (lock.pins["fast"].hashes, "beta" in lock.pins) == ({sha256_of(sdist)}, True)
    assert tools(lock) == ["helper==1.0", "setuptools==80.9.0"]
    desk.wheel("helper", "2.0")
    shutil.rmtree(desk.cache.root)
    index.requests.clear()
    assert wheels(desk, compiler=HOST)["fast"].source == sha256_of(sdist)
    assert not any("helper-2.0" in path for path, _ in index.requests)
    if way == "uv.lock":
        desk.wheel("beta", "2.0")
        uv(shop, "lock", "--upgrade")
        assert require_current(load_profile("app").venvs["app"]).pins["beta"].version == "2.0"
    assert "helper==1.0" in tools(lock_here(desk))
    assert "helper==2.0" in tools(lock_here(desk, upgrade_all=True))


@pytest.mark.slow
def test_a_local_extension_is_compiled_again_after_an_edit(desk, setuptools):
    source = fast(desk.folder / "fast")
    declare(desk, TOOLS + 'project = "../../fast"')
    assert tools(lock_here(desk)) == ["setuptools==80.9.0"]
    assert wheels(desk, compiler=HOST)["fast"].local
    write(source, {"c.c": "#include <nowhere/absent.h>"})
    with pytest.raises(InputError, match=r"compiling .*fast failed") as caught:
        wheels(desk, compiler=HOST)
    assert "holds nowhere/absent.h to `build-packages` under [venv.app]" in caught.value.hint


@pytest.mark.image
def test_an_sdist_is_compiled_in_the_base_once_and_no_compiler_ships(tmp_path):
    make_sdist(fast(tmp_path / "fast"), tmp_path / "app/wheels", "fast-1.0")
    shutil.copy(setuptools_wheel(), tmp_path / "app/wheels")
    head = 'format = 2\nfind-links = ["wheels"]\nno-index = true\n'
    venv = '[venv.main]\nrequirements = ["fast"]\nbuild-packages = ["make"]'
    profile = write(tmp_path / "app", {"profile.toml": head + venv}) / "profile.toml"
    with pytest.raises(InputError) as caught:
        pipeline.lock(profile, cache=SHARED_CACHE)
    assert caught.value.hint.startswith('Add "gcc" to `build-packages`')
    edit(profile, '"make"', '"gcc", "libc6-dev"')
    pipeline.lock(profile, cache=SHARED_CACHE)
    built = podbake("build", profile, "--locked", "--no-check")
    assert (built.returncode, "Compiling" in built.stderr) == (0, False), built.stderr
    assert podbake("check", profile, "--only", "pins").returncode == 0
    code = """import ctypes, importlib.util, shutil
print(ctypes.CDLL(importlib.util.find_spec('fast._c').origin).answer(), shutil.which('gcc'))"""
    assert podbake("run", profile, "--", "python", "-c", code).stdout == "42 None\n"


@pytest.mark.parametrize(
    ("output", "named"),
    [
        ("error: command 'x86_64-linux-gnu-gcc' failed: No such file or directory", '"gcc"'),
        ("a.c:1:10: fatal error: Python.h: No such file or directory", '"python3-dev"'),
        ("Error: pg_config executable not found.", '"libpq-dev"'),
        ("/usr/bin/ld: cannot find -lsnappy: No such file or directory\n", "libsnappy.so"),
        ("Package 'cairo', required by 'virtual:world', not found", "cairo.pc"),
    ],
)
def test_what_a_build_lacks_is_named_with_the_key(tmp_path, output, named):
    hint = build_packages_hint(Venv("app", tmp_path), output)
    assert named in hint
    assert "`build-packages` under [venv.app]" in hint
