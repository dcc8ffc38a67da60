"""A program written against the release still works. `record.py` wrote the text files."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest

from tests.release import surface


def recorded(name):
    return Path(__file__).with_name(name).read_text(encoding="utf-8").splitlines()


def broken_names(lines):
    done = subprocess.run(
        [sys.executable, surface.__file__], input="\n".join(lines), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def refuse(faults):
    if faults := list(faults):
        pytest.fail("\n".join(["Released, and now broken:", *faults]), pytrace=False)


def test_every_released_name_works():
    refuse(broken_names(recorded("names.txt")))


def test_every_released_flag_works():
    refuse(surface.broken_parts(recorded("commands.txt"), surface.describe_commands()))


def test_every_released_route_works():
    refuse(surface.broken_parts(recorded("routes.txt"), surface.describe_routes()))


def test_each_kind_of_broken_name_is_listed_at_once():
    lines = [
        "script podbake.resolver.errors",
        "module podbake.resolver.nothing",
        "module podbake.resolver.errors",
        " class PodbakeError(hint, message)",
        " value PodbakeError.nothing",
        " base PodbakeError builtins:ValueError",
        " def nothing()",
        "module podbake.resolver.sizes",
        " async parse_size(text)",
        " class format_size()",
        "module podbake.images.registry",
        " export __name__",
    ]
    named = {fault.partition(":")[0].removeprefix("podbake.") for fault in broken_names(lines)}
    assert named == {
        "resolver.errors",
        "resolver.nothing",
        "resolver.errors PodbakeError",
        "resolver.errors PodbakeError.nothing",
        "resolver.errors nothing",
        "resolver.sizes parse_size",
        "resolver.sizes format_size",
        "images.registry __name__",
    }


def test_an_exception_that_left_its_base_is_broken():
    lines = ["module podbake.core.errors", " base PodbakeError builtins:ValueError"]
    assert list(surface.broken_names(lines)) == [
        "podbake.core.errors PodbakeError: is no longer a builtins:ValueError"
    ]


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (lambda a, b=0: 0, lambda a, b=1, c=0, *, d=0: 0, None),
        (lambda a, *, b: 0, lambda a=0, b=0: 0, None),
        (lambda a, /: 0, lambda renamed: 0, None),
        (lambda a, b=0: 0, lambda a: 0, "b is gone"),
        (lambda a, b=0: 0, lambda a, c=0, b=0: 0, "b is no longer argument 2"),
        (lambda a, b=0: 0, lambda a, *, b=0: 0, "b is no longer argument 2"),
        (lambda a: 0, lambda a, /: 0, "a is no longer a keyword"),
        (lambda a=0: 0, lambda a: 0, "a is no longer optional"),
        (lambda a: 0, lambda a, *, b: 0, "b is new and required"),
        (lambda *rest: 0, lambda a=0: 0, "*rest is gone"),
        (lambda **rest: 0, lambda a=0: 0, "**rest is gone"),
    ],
)
def test_signatures_may_only_widen(old, new, fault):
    faults = surface.broken_calls(inspect.signature(old), inspect.signature(new))
    assert list(faults) == ([fault] if fault else [])


def test_flags_and_routes_may_only_widen():
    old = ["build: ARG1! --push= --json", "lock:"]
    assert not list(surface.broken_parts(old, ["build: ARG1 --push= --json -x", "lock:", "new:"]))
    assert list(surface.broken_parts(old, ["build: ARG1! --push=! --tag=!"])) == [
        "build: --push= is gone or newly required",
        "build: --json is gone or newly required",
        "build: --tag=! is newly required",
        "lock is gone",
    ]
