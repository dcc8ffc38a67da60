"""A project's uv.lock, pylock.toml or hashed export, each as the real uv writes it."""

import shutil
import subprocess

import pytest

from podbake.core.errors import InputError
from podbake.core.platform import ARM64
from tests.support.index import package_index
from tests.support.profiles import make_wheel
from tests.support.projects import (
    commit,
    declare,
    edit,
    locked,
    make_project,
    make_sdist,
    member,
    pins,
    refusal,
    uv,
    wheels,
    write,
)

PROJECT = 'project = "../../shop"\n'
OPTIONAL = """[project.optional-dependencies]
ldap = ["gamma"]
all = ["shop[ldap]"]
[dependency-groups]
dev = ["delta"]
"""
BASIC = {"shop": "1.0", "alpha": "1.0", "beta": "1.0"}


@pytest.fixture
def shop(desk, index):
    desk.wheel("alpha", requires=["beta", 'winthing; sys_platform == "win32"'])
    for name in ("beta", "gamma", "delta", "winthing"):
        desk.wheel(name)
    folder = make_project(desk.folder / "shop", "shop", ["alpha>=1"], OPTIONAL)
    uv(folder, "lock")
    desk.wheel("beta", "2.0")
    declare(desk, PROJECT)
    return folder


def as_pylock(shop):
    uv(shop, "export", "--no-dev", "-o", "pylock.toml")
    (shop / "uv.lock").unlink()


@pytest.mark.parametrize("name", ["uv.lock", "pylock.toml"])
def test_the_projects_lock_is_the_one_source(desk, shop, name):
    if name == "pylock.toml":
        as_pylock(shop)
    before = (shop / name).read_bytes()
    assert f"{shop / name}: up to date" in locked(desk).out
    assert f"{shop / name}: up to date" in locked(desk, "--check").out
    assert "uv lock -P beta" in refusal(desk, "-P", "beta")
    assert "Check the spelling" in refusal(desk, "-P", "btea")
    assert {name: wheel.version for name, wheel in wheels(desk).items()} == BASIC
    assert (shop / name).read_bytes() == before
    assert not (desk.folder / "profiles/app/app.lock").exists()


def test_a_venv_on_this_host_follows_the_project(desk, shop):
    show = ["made/bin/python", "-c", "import beta, shop; print(beta.VERSION, shop.CODE)"]
    for code in ("first", "second"):
        write(shop, {"src/shop/__init__.py": f"CODE = {code!r}"})
        assert desk.run("venv", "app", "app", "--into", "made").status == 0
        assert subprocess.check_output(show, text=True) == f"1.0 {code}\n"


def test_extras_groups_and_exclusions(desk, shop):
    for keys, expected in {
        'extras = ["LDAP"]': {*BASIC, "gamma"},
        'extras = ["all"]\ngroups = ["dev"]': {*BASIC, "gamma", "delta"},
        'exclude = ["alpha"]': {"shop"},
        'no-deps = ["alpha"]': {"shop", "alpha"},
    }.items():
        declare(desk, PROJECT + keys)
        assert pins().keys() == expected, keys
    declare(desk, PROJECT + 'extras = ["sql"]')
    assert "no extra sql\nhint: It has: all, ldap" in refusal(desk)


@pytest.mark.parametrize("name", ["uv.lock", "pylock.toml"])
def test_its_hashes_are_enforced(desk, shop, name):
    if name == "pylock.toml":
        as_pylock(shop)
    desk.wheel("beta", files={"beta.py": "other bytes"})
    with pytest.raises(InputError, match=f"beta-1.0.* does not match its hash in .*shop/{name}"):
        wheels(desk)


def test_a_lock_that_its_project_outdated_is_refused(desk, shop):
    original = (shop / "pyproject.toml").read_text()
    index = '[[tool.uv.index]]\nname = "own"\nurl = "https://example.com/simple"\n'
    for old, new in [
        ('"alpha>=1"', '"alpha>=1", "gamma"'),
        ('"alpha>=1"', ""),
        ("alpha>=1", "alpha>=1.5"),
        ("alpha>=1", "alpha[fast]>=1"),
        ('["gamma"]', '["delta"]'),
        ("[build-system]", '[tool.uv]\noverride-dependencies = ["beta==2"]\n[build-system]'),
        ("[build-system]", '[tool.uv.sources]\nalpha = { path = "../alpha" }\n[build-system]'),
        ("[build-system]", f'[tool.uv.sources]\nalpha.index = "own"\n{index}[build-system]'),
    ]:
        (shop / "pyproject.toml").write_text(original.replace(old, new))
        result = desk.run("lock", "--check")
        assert (result.status, f"Run `uv lock` in {shop}" in result.out) == (1, True), new
    assert "uv.lock is out of date" in desk.run("build", "app").err
    (shop / "pyproject.toml").write_text(original.replace("alpha>=1", "Alpha >= 1.0"))
    locked(desk, "--check")


def test_an_outdated_pylock_is_refused(desk, shop):
    as_pylock(shop)
    edit(shop / "pyproject.toml", "alpha>=1", "alpha>=2")
    assert "asks for alpha>=2, and it has alpha==1.0" in refusal(desk)


def test_a_damaged_lock_is_refused_by_name(desk, shop):
    text = (shop / "uv.lock").read_text()
    for damaged in ("", text[: len(text) // 2], f"<<<<<<< HEAD\n{text}", text.replace("name", "n")):
        (shop / "uv.lock").write_text(damaged)
        assert "shop/uv.lock" in refusal(desk)


def test_a_project_that_lost_its_name_is_not_left_out_in_silence(desk, shop):
    uv(shop, "export", "--no-emit-project", "-o", "pylock.toml")
    edit(shop / "pyproject.toml", 'name = "shop"', "")
    (shop / "uv.lock").rename(shop / "aside")
    assert "the project has no name" in refusal(desk)
    (shop / "aside").rename(shop / "uv.lock")
    (shop / "pyproject.toml").write_text("")
    assert "pyproject.toml names no project" in refusal(desk)


def test_the_root_of_a_workspace_stands_for_all_its_members(desk, index):
    write(desk.folder / "shop", {"pyproject.toml": '[tool.uv.workspace]\nmembers = ["*"]'})
    make_project(desk.folder / "shop/web", "web")
    declare(desk, PROJECT)
    locked(desk)
    assert pins().keys() == {"web"}
    uv(desk.folder / "shop", "lock")
    assert wheels(desk).keys() == {"web"}
    make_project(desk.folder / "shop/worker", "worker")
    assert "it lacks worker" in refusal(desk)


def test_windows_line_ends_and_a_mark_change_nothing(desk, shop):
    for path in (shop / "uv.lock", shop / "pyproject.toml"):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert pins() == BASIC


def test_another_python_is_asked_for(desk, shop):
    edit(shop / "pyproject.toml", ">=3.11", ">=3.12")
    assert "is for Python >=3.12, and venv app has 3.11.2\nhint: Set `python`" in refusal(desk)


def test_the_profile_adds_requirements_and_moves_no_pin(desk, shop):
    desk.wheel("server", requires=["beta"])
    folder = declare(desk, PROJECT + 'requirements = ["server"]')
    locked(desk)
    assert "beta==" not in (folder / "app.lock").read_text()
    assert {name: it.version for name, it in wheels(desk).items()} == {**BASIC, "server": "1.0"}
    uv(shop, "lock", "-P", "beta")
    assert desk.run("lock", "--check").status == 1
    locked(desk)
    assert pins()["beta"] == "2.0"
    for keys in ('constraints = ["beta<2"]', 'requirements = ["server"]\noverrides = ["beta<2"]'):
        declare(desk, PROJECT + keys)
        assert "podbake moves none of its pins" in refusal(desk)
    declare(desk, PROJECT + 'requirements = ["beta<2"]')
    assert "The project's lock fixes those versions" in refusal(desk)


def test_a_mirror_serves_a_lock_whose_addresses_are_gone(desk, shop, index):
    edit(shop / "uv.lock", f"{index.root}/files/", f"{index.root}/simple/gone/")
    assert wheels(desk).keys() == BASIC.keys()


def test_an_application_is_not_installed_and_either_architecture_is_served(desk, index):
    for machine in ("x86_64", "aarch64"):
        desk.wheel("alpha", tag=f"cp311-cp311-manylinux_2_17_{machine}")
    desk.wheel("neon")
    needs = ["alpha", 'neon; platform_machine == "aarch64"']
    uv(make_project(desk.folder / "shop", "shop", needs, backend=None), "lock")
    declare(desk, PROJECT, 'platforms = ["linux/amd64", "linux/arm64"]')
    assert [wheel.filename[-10:] for wheel in wheels(desk).values()] == ["x86_64.whl"]
    assert "aarch64" in wheels(desk, ARM64)["alpha"].filename
    assert pins(ARM64).keys() == {"alpha", "neon"}


@pytest.mark.slow
def test_a_member_of_a_workspace_with_every_kind_of_source(desk, index, setuptools, monkeypatch):
    root = desk.folder
    make_wheel(root / "private", "kernels", "1.0+cu129")
    by_address = make_wheel(root / "private", "loose")
    make_wheel(root / "vendor", "vendored")
    plain = make_project(root / "sources/plain", "plain", backend="setuptools")
    make_sdist(plain, index.folder, "plain-1.0")
    commit(fork := make_project(root / "sources/fork", "fork"))
    for stranger in ("lib", "kernels", "fork", "beta"):
        desk.wheel(stranger, "9.0")
    write(root, {"pyproject.toml": '[tool.uv.workspace]\nmembers = ["shop", "lib", "meta"]'})
    make_project(root / "lib", "lib")
    make_project(root / "meta", "meta", ["beta"], "[tool.uv]\npackage = false", backend=None)
    monkeypatch.setenv("UV_INDEX_OWN_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_OWN_PASSWORD", "hush")
    with (
        package_index(root / "private", login="me:hush") as own,
        package_index(root / "private") as files,
    ):
        sources = f"""[tool.uv.sources]
        lib.workspace = true
        meta.workspace = true
        kernels.index = "own"
        fork = {{ git = "{fork.as_uri()}", branch = "main" }}
        loose.url = "{files.root}/files/{by_address.name}"
        vendored.path = "../vendor/vendored-1.0-py3-none-any.whl"
        [[tool.uv.index]]
        name = "own"
        url = "{own.url}"
        explicit = true"""
        names = ["lib", "meta", "kernels", "fork", "loose", "vendored", "plain"]
        make_project(root / "shop", "shop", names, sources)
        declare(desk, PROJECT)
        expected = dict.fromkeys({*names, "shop"} - {"meta"}, "1.0")
        expected |= {"kernels": "1.0+cu129", "beta": "9.0"}
        locked(desk)  # with no lock of the project's, podbake follows the sources itself
        assert pins() == expected
        uv(root, "lock")
        commit(write(fork, {"src/fork/__init__.py": "CODE = 'later'"}))
        shutil.rmtree(desk.cache.root)
        assert f"{root}/uv.lock: up to date" in locked(desk, "--check").out
        found = wheels(desk)
    assert {name: wheel.version for name, wheel in found.items()} == expected
    assert member(found["fork"], "fork/__init__.py") == "CODE = 'first'"
    edit(root / "shop/pyproject.toml", 'branch = "main"', 'tag = "v2"')
    assert "asks otherwise for fork" in refusal(desk)


def test_a_hashed_export_with_markers_is_a_lock(desk, shop):
    lock = declare(desk, 'requirements = ["alpha"]') / "app.lock"
    uv(shop, "export", "--no-dev", "--emit-index-url", "-o", lock)
    assert "--no-emit-project" in desk.run("build", "app").err
    uv(shop, "export", "--no-dev", "--emit-index-url", "--no-emit-project", "-o", lock)
    assert "winthing" in lock.read_text()
    assert {name: it.version for name, it in wheels(desk).items()} == {
        "alpha": "1.0",
        "beta": "1.0",
    }
    locked(desk)
    assert pins() == {"alpha": "1.0", "beta": "1.0"}


@pytest.mark.image
def test_a_build_and_its_checks_follow_the_projects_lock(workshop, shop):
    def build():
        result = workshop.run("build", "app", "--locked", "--no-check", "--out", "image")
        assert result.status == 0, result.err
        return {layer.digest for layer in workshop.bake().layers}

    def pins_check():
        return workshop.run("check", "app", "--only", "pins")

    first = build()
    assert pins_check().status == 0
    assert "alpha -> beta" in workshop.run("why", "beta", "app").out
    write(shop, {"src/shop/__init__.py": "CODE = 'second'"})
    assert f"the image's shop is not what {shop} builds now" in pins_check().out
    assert len(build() - first) == 2, "the project's layer, and the manifest's"
    uv(shop, "lock", "-P", "beta")
    assert "the image has beta 1.0, and the lock 2.0" in pins_check().out
    assert "app beta 1.0 2.0" in " ".join(workshop.run("diff", "image", "app").out.split())
    build()
    edit(workshop.folder / "profiles/app/base.lock", '"bash" = ["', '"bash" = ["9:')
    assert "base: the image has bash" in pins_check().out
