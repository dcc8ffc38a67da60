"""What a failed check prints settles it, once pasted."""

import re

import pytest

from tests.support.handmade import Wheel, elf, handmade
from tests.support.profiles import TESSDATA_WAIVER

GGUF = b"GGUF\3\0\0\0"


def printed(output, start):
    return "".join(re.findall(rf"(?ms)^{re.escape(start)}.*?\n\n", output))


@pytest.mark.parametrize("head", ["", "format = 2"])
def test_the_printed_waivers_settle_just_their_findings(bench, command, head):
    files = dict.fromkeys(('a "b" \\c', "${HOME}*", "città\n"), GGUF)
    files["plugin.so"] = elf("libmpi[1].so", "libx.so")
    venvs = {"app": [Wheel("odd", files)]}
    bench.built(bench.profile(venvs, head=head), handmade(venvs))
    check = ("check", "--only", "libraries,no-weights")
    status, output = command(*check)
    assert status == 1
    profile = bench.profile(venvs, head=head, tail=printed(output, "[[waiver]]"))
    assert command(*check)[0] == 0
    other = handmade({"app": [Wheel("odd", {"${HOME}ly": GGUF, "plugin.so": elf("liby.so")})]})
    for check in ("no-weights", "libraries"):
        assert bench.result(check, profile, other).status == "failed"


@pytest.mark.image
def test_the_printed_prune_keeps_the_old_one_and_settles_the_check(workshop):
    workshop.wheel("app", files={"app/__init__.py": "", "app/a.bin": GGUF, "app/b.bin": GGUF})
    workshop.simple("app", more=f'prune = ["app/a.bin"]\n{TESSDATA_WAIVER}')
    failed = workshop.run("build", "app")
    assert failed.status == 1 and "set in [venv.app] of" in failed.out
    workshop.simple("app", more=printed(failed.out, "prune = ") + TESSDATA_WAIVER)
    assert workshop.run("build", "app").status == 0


def test_only_a_wheels_own_file_is_offered_a_prune(bench):
    venvs = {"app": [Wheel("plain", {"plain.bin": GGUF})]}
    profile = bench.profile(venvs)
    image = handmade(venvs, extra=[{f"{profile.venvs['app'].site_packages}/added.bin": GGUF}])
    prune, waivers = bench.result("no-weights", profile, image).remedies
    assert "plain.bin" in prune.text and "added.bin" not in prune.text
    assert waivers.text.count("[[waiver]]") == 2
