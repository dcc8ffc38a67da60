"""Odd names and patterns in a copied folder."""

import os

import pytest

from podbake.core.errors import InputError
from podbake.core.progress import SILENT
from podbake.images.bake.copied import copied_layer
from podbake.resolver.loader import load_profile
from tests.support.layers import layer_of
from tests.support.profiles import members


def copied(desk, name, text):
    folder = desk.modern('[[files]]\nsource = "."\ndestination = "/app"')
    (folder / name).write_text(text)
    profile, below = load_profile("app"), [layer_of({"etc/issue": ""})]
    return members([copied_layer(profile, profile.files, {}, below, False, desk.cache, SILENT)])


def test_a_long_name_that_is_not_utf8_is_copied(desk):
    name = os.fsdecode(b"citt\xe0" * 20)
    assert copied(desk, name, "kept")[f"/app/{name}"][1] == b"kept"


def test_a_range_that_runs_backwards_is_named(desk):
    with pytest.raises(InputError, match=r"\[a-Z\]\*.log is not a pattern"):
        copied(desk, ".dockerignore", "[a-Z]*.log")
