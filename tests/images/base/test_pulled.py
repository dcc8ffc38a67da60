"""`base.image`: a base from a real registry, frozen by digest."""

import json
import shutil

import pytest

from podbake.images.contents import read_manifest
from podbake.images.layout import read_layout
from podbake.images.registry import push
from tests.images.samples import image_of, new_name, new_tar
from tests.support.profiles import TESSDATA_WAIVER

pytestmark = [pytest.mark.image, pytest.mark.usefixtures("loopback_only")]


@pytest.fixture
def publish(workshop, secure_registry):
    """publish(label): push a Debian image with Python, always under one tag."""
    name = f"{secure_registry.address}/{new_name()}:stable"

    def run(label):
        workshop.profile("debian", f'env = {{ FROM_BASE = "{label}" }}')
        return name, push(workshop.bake("debian"), name, workshop.cache).digest

    return run


def on(workshop, image, more="", venv=""):
    workshop.wheel("alpha")
    base = f'[base]\nimage = "{image}"\n{more}'
    return workshop.simple("alpha", more=f'imports = ["alpha"]\n{venv}{TESSDATA_WAIVER}', base=base)


def base_of(workshop, *options):
    result = workshop.run("build", "app", "--json", "--out", "image", *options)
    assert result.status == 0, result.out + result.err
    assert json.loads(result.out)["layers"] == 6
    return read_manifest(read_layout(workshop.folder / "image")).base.source.partition("@")[2]


def test_the_lock_freezes_a_moving_tag(workshop, publish, monkeypatch):
    name, first = publish("first")
    folder = on(workshop, name)
    assert base_of(workshop) == first
    assert first in (folder / "base.lock").read_text()
    assert workshop.run("run", "app", "--", "printenv", "FROM_BASE").out == "first\n"

    _, second = publish("second")
    with monkeypatch.context() as another_machine:
        another_machine.setenv("PODBAKE_CACHE", str(workshop.folder / "cache"))
        assert base_of(workshop, "--no-check") == first
    shutil.rmtree(workshop.folder / "cache")
    assert f"{first} -> {second}" in workshop.run("lock", "app", "--upgrade").out
    assert base_of(workshop, "--no-check") == second

    on(workshop, name.replace(":stable", ":other"))
    assert workshop.run("lock", "app", "--check").status == 1
    assert "base.image has changed" in workshop.run("build", "app").err


@pytest.mark.parametrize(
    ("base", "venv", "said"),
    [
        (
            'python = "3.12"',
            "",
            "has Python 3.11 and glibc 2.36, and the locks are for Python 3.12",
        ),
        ('glibc = "2.39"', "", "the locks are for Python 3.11 and glibc 2.39"),
    ],
)
def test_a_base_that_does_not_suit_is_refused(workshop, publish, base, venv, said):
    on(workshop, publish("any")[0], base, venv)
    result = workshop.run("build", "app")
    assert result.status == 2
    assert said in result.err


def test_a_base_with_no_python_is_refused(workshop, secure_registry):
    name = f"{secure_registry.address}/{new_name()}"
    push(image_of([new_tar()]), name, workshop.cache)
    on(workshop, name)
    assert "has no Python" in workshop.run("build", "app").err
