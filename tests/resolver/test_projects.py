"""Local projects and addresses: what is baked is the code that was meant."""

import shutil

import pytest

from podbake.core.errors import InputError
from podbake.core.files import sha256_of
from podbake.core.platform import ARM64
from podbake.core.progress import SILENT
from podbake.resolver.loader import load_profile
from podbake.resolver.resolve import lock_venv
from tests.support.profiles import make_wheel
from tests.support.projects import (
    commit,
    declare,
    edit,
    git,
    locked,
    make_project,
    make_sdist,
    member,
    pins,
    refusal,
    wheels,
    write,
)

SHOP = 'requirements = ["../../shop"]'
# As the first release wrote it, which pinned a folder's code.
RELEASED_LOCK = """# podbake-lock: 1
# inputs: sha256:c0f7707f84fb934795191c786af75b9a7cd4aeb86a4715e853ccab3b619f28e6
# python: 3.11
# platform: x86_64-manylinux_2_36
# built: shop with uv-build==0.13.15
# project: shop from 0452b4f79960ea145df3350b271118a3bd6344d9197291bf426d9cb5c949f8f3
shop==1.0 --hash=sha256:7424c27f00cc6bbec0990a612b7d5285fac6c99f9421ebc21edff1774a1d938d
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "shipped", "settings"),
    [
        ("shop/src/shop/api_pb2.py", "shop/api_pb2.py", ""),
        ("shop/build/gen.py", "gen/gen.py", 'packages = ["gen"]\npackage-dir.gen = "build"'),
        ("shop/.gen/gen.py", "gen/gen.py", 'packages = ["gen"]\npackage-dir.gen = ".gen"'),
        ("common/gen.py", "gen/gen.py", 'packages = ["gen"]\npackage-dir.gen = "../common"'),
        ("linked.py", "shop/linked.py", ""),
    ],
)
def test_an_edit_is_shipped_wherever_the_file_lies(desk, setuptools, path, shipped, settings):
    more = f"[tool.setuptools]\n{settings}"
    shop = make_project(desk.folder / "shop", "shop", more=more, backend="setuptools")
    write(desk.folder, {path: "old", "shop/.gitignore": "*_pb2.py\nbuild\n.gen\n"})
    if path == "linked.py":
        (shop / "src/shop/linked.py").symlink_to(desk.folder / path)
    commit(shop)
    declare(desk, SHOP)
    locked(desk)
    write(desk.folder, {path: "new"})
    assert member(wheels(desk)["shop"], shipped) == "new"
    assert not git(shop, "status", "--porcelain"), "the build left files in the project"


@pytest.mark.parametrize(
    ("settings", "is_reused"),
    [
        ("", True),
        ('[tool.hatch.build.hooks.custom]\npath = "generate.py"', False),
        ('[tool.poetry.build]\nscript = "generate.py"', False),
    ],
)
def test_a_project_with_a_build_hook_is_built_each_time(desk, index, settings, is_reused):
    make_project(desk.folder / "shop", "shop", more=settings)
    declare(desk, SHOP)
    locked(desk)
    assert ("Building" not in locked(desk).err) == is_reused


@pytest.mark.slow
def test_a_deleted_module_is_not_shipped_from_an_old_build_folder(desk, setuptools):
    shop = make_project(desk.folder / "shop", "shop", backend="setuptools")
    write(shop, {"build/lib/shop/gone.py": ""})
    declare(desk, SHOP)
    locked(desk)
    with pytest.raises(KeyError):
        member(wheels(desk)["shop"], "shop/gone.py")


def test_only_an_edit_rebuilds_and_only_its_dependencies_outdate_the_lock(desk, index):
    desk.wheel("alpha")
    shop = make_project(desk.folder / "shop", "shop")
    declare(desk, 'project = "../../shop"')
    assert "Building" in locked(desk).err
    assert "Building" not in locked(desk).err
    write(shop, {"src/shop/__init__.py": "CODE = 'second'"})
    edit(shop / "pyproject.toml", '"1.0"', '"1.1"')
    locked(desk, "--check")
    assert member(wheels(desk)["shop"], "shop/__init__.py") == "CODE = 'second'"
    edit(shop / "pyproject.toml", "dependencies = []", 'dependencies = ["alpha"]')
    assert desk.run("lock", "--check").status == 1
    assert "+ alpha==1.0" in locked(desk).out


def test_a_released_lock_of_a_folder_stays_current_until_the_first_edit(desk, index):
    shop = make_project(desk.folder / "shop", "shop")
    (declare(desk, SHOP) / "app.lock").write_text(RELEASED_LOCK)
    locked(desk, "--check")
    write(shop, {"src/shop/__init__.py": "CODE = 'second'"})
    assert desk.run("lock", "--check").status == 1
    locked(desk)
    write(shop, {"src/shop/__init__.py": "CODE = 'third'"})
    locked(desk, "--check")


@pytest.mark.parametrize("backend", ["uv", None])
def test_a_project_with_no_lock_gives_its_extras_groups_and_settings(desk, index, backend):
    for name in ("alpha", "beta", "gamma"):
        desk.wheel(name)
    desk.wheel("alpha", "2.0")
    more = """optional-dependencies = { a = ["alpha"], c = ["gamma"] }
    [dependency-groups]
    serve = [{ include-group = "b" }]
    b = ["beta"]
    [tool.uv]
    constraint-dependencies = ["alpha<2"]"""
    make_project(desk.folder / "shop", "shop", more=more, backend=backend)
    declare(desk, 'project = "../../shop"\nextras = ["a"]\ngroups = ["serve"]')
    locked(desk)
    assert pins() == dict.fromkeys(["alpha", "beta", *(["shop"] if backend else [])], "1.0")


def test_a_sibling_is_never_replaced_by_a_strangers_package(desk, index):
    desk.wheel("lib", "9.0")
    desk.wheel("deep", "9.0")
    write(desk.folder, {"pyproject.toml": '[tool.uv.workspace]\nmembers = ["shop", "libs/*"]'})
    make_project(desk.folder / "shop", "shop", ["lib"], "[tool.uv.sources]\nlib.workspace = true")
    make_project(
        desk.folder / "libs/lib", "lib", ["deep"], '[tool.uv.sources]\ndeep.path = "../../d"'
    )
    make_project(desk.folder / "d", "deep")
    declare(desk, SHOP)
    locked(desk)
    assert member(wheels(desk)["deep"], "deep/__init__.py") == "CODE = 'first'"
    assert pins() == {"shop": "1.0", "lib": "1.0", "deep": "1.0"}
    shutil.rmtree(desk.folder / "libs")
    assert "lib is to come from the workspace, which lacks it" in refusal(desk)


def test_a_lock_is_for_the_images_patch_release(desk, index):
    desk.wheel("alpha", requires=['beta; python_full_version >= "3.11.1"'])
    desk.wheel("beta")
    declare(desk, 'requirements = ["alpha"]')
    locked(desk)
    assert pins().keys() == {"alpha", "beta"}


@pytest.mark.image
def test_a_lock_that_lacks_a_dependency_is_refused(workshop):
    workshop.wheel("alpha", requires=['beta; python_full_version >= "3.11.1"'])
    workshop.wheel("beta")
    lock = workshop.simple("alpha") / "app.lock"
    locked(workshop)
    lock.write_text(lock.read_text().partition("beta==")[0])
    with pytest.raises(InputError, match="alpha needs beta, and the lock has none"):
        workshop.bake()
    assert "+ beta==1.0" in locked(workshop).out


def test_the_working_folder_has_no_say_and_the_users_settings_do(desk, index, monkeypatch):
    desk.wheel("alpha")
    desk.wheel("alpha", "2.0")
    folder = declare(desk, 'requirements = ["alpha"]')
    for name, text in {
        "pyproject.toml": '[tool.uv]\nconstraint-dependencies = ["alpha==1.0"]',
        "uv.toml": 'resolution = "lowest"\nno-index = true',
    }.items():
        monkeypatch.chdir(write(desk.folder / name[:2], {name: text}))
        assert desk.run("lock", folder, "--upgrade-package", "alpha").status == 0
        assert "alpha==2.0" in (folder / "app.lock").read_text()
    write(desk.folder.parent, {"config/uv/uv.toml": 'resolution = "lowest"'})
    assert "2.0 -> 1.0" in desk.run("lock", folder, "--upgrade-package", "alpha").out


def test_excluding_what_is_asked_for_is_never_silent(desk):
    desk.wheel("alpha")
    desk.simple("alpha", more='exclude = ["Alpha"]')
    assert "asks for alpha, but `exclude` leaves it out" in locked(desk).err
    declare(desk, 'requirements = ["alpha"]\nexclude = ["Alpha"]')
    assert "alpha in both `requirements` and `exclude`" in refusal(desk)


def test_a_git_requirement_stays_at_its_commit(desk, index):
    desk.wheel("beta")
    desk.wheel("fork", "9.0")
    repository = desk.folder / "repository"
    make_project(repository / "python", "fork", ["beta"])
    first = commit(repository)
    line = f"fork @ git+{repository.as_uri()}@main#subdirectory=python"
    lock = declare(desk, f'requirements = ["{line}"]') / "app.lock"
    locked(desk)
    assert f"# commit: fork at {first}" in lock.read_text()
    assert "/" not in lock.read_text()
    second = commit(write(repository, {"python/src/fork/__init__.py": "CODE = 'second'"}))
    shutil.rmtree(desk.cache.root)
    assert member(wheels(desk)["fork"], "fork/__init__.py") == "CODE = 'first'"
    locked(desk)
    assert first in lock.read_text()
    locked(desk, "-P", "fork")
    assert second in lock.read_text()
    assert member(wheels(desk)["fork"], "fork/__init__.py") == "CODE = 'second'"
    edit(lock.with_name("profile.toml"), "@main", "@absent")
    assert "Check the address and the revision" in desk.run("lock").err


@pytest.mark.parametrize("kind", ["wheel", pytest.param("sdist", marks=pytest.mark.slow)])
def test_an_address_is_locked_by_hash(desk, index, setuptools, kind):
    def publish(code):
        files = {"loose/__init__.py": code}
        if kind == "wheel":
            return make_wheel(index.folder, "loose", files=files, requires=["beta"])
        project = make_project(desk.folder / "loose", "loose", ["beta"], backend="setuptools")
        write(project / "src", files)
        return make_sdist(project, index.folder, "loose-1.0")

    desk.wheel("beta")
    desk.wheel("loose", "9.0")
    file = publish("first")
    lock = declare(desk, f'requirements = ["loose @ {index.root}/files/{file.name}"]') / "app.lock"
    locked(desk)
    assert sha256_of(file) in lock.read_text()
    assert "/" not in lock.read_text()
    shutil.rmtree(desk.cache.root)
    assert member(wheels(desk)["loose"], "loose/__init__.py") == "first"
    assert pins() == {"loose": "1.0", "beta": "1.0"}
    shutil.rmtree(desk.cache.root)
    publish("swapped")
    with pytest.raises(InputError, match="does not match its hash"):
        wheels(desk)
    assert "does not match its hash" in refusal(desk)
    locked(desk, "-P", "loose")
    assert member(wheels(desk)["loose"], "loose/__init__.py") == "swapped"


def test_two_projects_of_one_archive_are_told_apart(desk, index):
    for name in ("one", "two"):
        make_project(desk.folder / "both" / name, name)
    url = f"{index.root}/files/{make_sdist(desk.folder / 'both', index.folder, 'both-1').name}"
    lines = [f"{name} @ {url}#subdirectory={name}" for name in ("one", "two")]
    declare(desk, f"requirements = {lines}")
    locked(desk)
    assert pins() == {"one": "1.0", "two": "1.0"}


def test_an_address_that_only_a_wheel_names_is_not_taken_from_the_index(desk, index):
    desk.wheel("fork", "9.0")
    given = make_wheel(desk.folder, "shop", requires=[f"fork @ {index.root}/files/fork.zip"])
    declare(desk, f'requirements = ["{given}"]')
    assert 'Add "fork @ ADDRESS"' in refusal(desk)


def test_a_venv_that_a_pod_builds_takes_no_project(desk, index):
    make_project(desk.folder / "shop", "shop")
    declare(desk, f"{SHOP}\nbake = false")
    assert "A pod cannot reach it" in refusal(desk)


def test_a_second_architecture_starts_from_the_pins_of_the_first(desk, index):
    for machine in ("x86_64", "aarch64"):
        desk.wheel("alpha", tag=f"cp311-cp311-manylinux_2_17_{machine}")
    declare(desk, 'requirements = ["alpha"]')
    locked(desk)
    desk.wheel("alpha", "2.0")
    lock_venv(load_profile("app", ARM64).venvs["app"], desk.cache, SILENT)
    assert wheels(desk, ARM64)["alpha"].filename.endswith(
        "1.0-cp311-cp311-manylinux_2_17_aarch64.whl"
    )
