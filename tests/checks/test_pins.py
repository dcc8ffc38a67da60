from dataclasses import replace

import pytest

from podbake.checks import check_together
from podbake.images.base import locked_packages
from tests.support.handmade import Wheel, handmade, lock_of
from tests.support.profiles import lock_base_as_lite

ONE, TWO = Wheel("one", {"one.py": ""}), Wheel("two", {"two.py": ""}, required_by=("one",))
REBUILT = replace(ONE, files={"one.py": "other bytes"})


def messages(result):
    assert result.status == ("failed" if result.findings else "passed")
    return "\n".join(finding.message for finding in result.findings)


@pytest.mark.parametrize(
    ("held", "expected"),
    [
        ({"app": [ONE]}, "app: the lock has two==1.0, which the image lacks"),
        ({"app": [ONE, TWO, Wheel("three")]}, "app: the image has three 1.0, which the lock lacks"),
        ({"app": [replace(ONE, version="1.0+cpu"), TWO]}, "has one 1.0+cpu, and the lock 1.0"),
        ({"app": [REBUILT, TWO]}, f"{REBUILT.sha256} in the image; the lock allows {ONE.sha256}"),
        ({}, "app: in the profile, not in the image"),
        ({"app": [ONE, TWO], "more": []}, "more: in the image, not in the profile"),
    ],
)
def test_an_image_that_differs_from_its_lock_fails(bench, held, expected):
    profile = bench.profile({"app": [ONE, TWO]})
    assert expected in messages(bench.result("pins", profile, handmade(held)))


def test_only_the_top_layer_is_read_and_nothing_is_cached(bench):
    profile, image = bench.profile({"app": [ONE]}), handmade({"app": [ONE]})
    lower = [replace(layer, open=None) for layer in image.layers[:-1]]
    image = replace(image, layers=(*lower, image.layers[-1]))
    assert messages(bench.result("pins", profile, image)) == ""
    assert check_together([(profile, image)] * 2).passed
    bench.profile({"app": [replace(ONE, version="2.0")]})
    assert "and the lock 2.0" in messages(bench.result("pins", profile, image))


@pytest.mark.parametrize(
    "content",
    [None, b"", b"\xff\xfe\xfd", b"one==1.0\n", b"<<<<<<< HEAD\n", b"# podbake-lock: 9\n"],
)
def test_an_unreadable_lock_fails(bench, content):
    profile = bench.profile({"app": [ONE]})
    lock = profile.venvs["app"].lock_path
    lock.unlink()
    if content is not None:
        lock.write_bytes(content)
    assert "app.lock" in messages(bench.result("pins", profile, handmade({"app": [ONE]})))


def test_bumping_a_parent_fails_a_child_built_before(bench):
    bench.profile({"app": [ONE]}, "parent")
    child = bench.profile({"more": [Wheel("x")]}, "child", head='extends = "parent"')
    image = handmade({"app": [ONE], "more": [Wheel("x")]}, profile="child")
    assert messages(bench.result("pins", child, image)) == ""
    bench.profile({"app": [replace(ONE, version="1.1")]}, "parent")
    assert "one 1.0, and the lock 1.1" in messages(bench.result("pins", child, image))


def test_an_unbaked_venv_is_compared_by_its_lock(bench):
    profile = bench.profile({"app": [ONE]}, tail="bake = false")
    image = handmade({}, unbaked={"app": [ONE]})
    assert messages(bench.result("pins", profile, image)) == ""
    assert "bake = false" in messages(bench.result("pins", profile, handmade({"app": [ONE]})))
    bench.profile({"app": [replace(ONE, version="2.0")]}, tail="bake = false")
    assert "one 1.0 -> 2.0" in messages(bench.result("pins", profile, image))


def test_venvs_that_share_a_lock_must_have_used_the_same_hashes(bench):
    owner = bench.profile({"app": [ONE]}, "owner")
    lock = lock_of([ONE])
    either = replace(lock.pins["one"], hashes=frozenset([ONE.sha256, REBUILT.sha256]))
    owner.venvs["app"].lock_path.write_text(replace(lock, pins={"one": either}).render())
    borrower = bench.profile({}, "borrower", tail='[venv.app]\nfrom = "owner"')
    pairs = [(owner, handmade({"app": [ONE]})), (borrower, handmade({"app": [REBUILT]}))]
    assert [messages(bench.result("pins", *pair)) for pair in pairs] == ["", ""]
    together = messages(check_together(pairs).results[0])
    assert ONE.sha256 in together and REBUILT.sha256 in together


def test_same_compares_venvs_with_locks_of_their_own(bench):
    pairs = [
        (bench.profile({"app": [wheel]}, name), handmade({"app": [wheel]}))
        for name, wheel in (("a", ONE), ("b", REBUILT))
    ]
    assert check_together(pairs).passed
    assert not check_together(pairs, ["app"]).passed
    assert check_together([pairs[0]] * 2, ["app"]).passed
    assert "--same typo" in messages(check_together(pairs, ["typo"]).results[0])


def test_a_debian_package_that_the_lock_has_dropped_fails(bench):
    lock_base_as_lite((profile := bench.profile({"app": [ONE]})).path.parent)
    locked = locked_packages(profile, bench.cache)
    assert not messages(bench.result("pins", profile, handmade({"app": [ONE]}, debian=locked)))
    stale = handmade({"app": [ONE]}, debian={**locked, "curl": "7"})
    assert "has curl 7, which the lock lacks" in messages(bench.result("pins", profile, stale))
