import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from podbake.checks import CHECKS
from podbake.cli.main import run
from podbake.core.platform import ARM64
from podbake.resolver.loader import load_profile
from tests.support.handmade import Wheel, case_wheels, elf, handmade

ONE = Wheel("one", {"one.py": ""})
VENVS = {"app": [ONE]}
PTH = "caseweights/model.pth"


def outcomes(output):
    return {
        (report["name"], check["check"]): check["status"]
        for report in json.loads(output)["reports"]
        for check in report["checks"]
    }


def test_static_says_what_it_left_out(bench, command):
    bench.built(bench.profile(VENVS), handmade(VENVS))
    status, output = command("check", "--static")
    assert status == 0
    assert (
        f"{len(CHECKS) - 2} checks passed." in output
        and "--static left out: imports, probes." in output
    )


def test_a_profile_that_was_never_built_fails(bench, command):
    bench.built(bench.profile(VENVS), handmade(VENVS))
    bench.profile(VENVS, "other")
    status, output = command("check", "--static")
    assert status == 1 and "Run `podbake build other`" in output


def test_a_failure_in_each_format(bench, command):
    venvs = {"app": [Wheel("w", {"<a>\x1b[31m&": case_wheels("weights")[0].files[PTH]})]}
    bench.built(bench.profile(venvs), handmade(venvs))
    status, output = command("check", "demo", "--static", "--junit", "out/junit.xml")
    assert status == 1 and "<a>\\x1b[31m& is a PyTorch checkpoint" in output
    suite = ElementTree.parse("out/junit.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == [
        f"{len(CHECKS)}",
        "1",
        "2",
    ]
    assert "<a>\\x1b[31m&" in suite.find("testcase[@name='no-weights']/failure").text
    status, output = command("check", "demo", "--only", "No-Weights,size", "--json")
    assert (status, json.loads(output)["passed"]) == (1, False)
    assert outcomes(output) == {("demo", "no-weights"): "failed", ("demo", "size"): "passed"}


def test_images_find_their_profiles_and_are_compared(bench, command):
    rebuilt = {"app": [replace(ONE, files={"one.py": "other"})]}
    for name, venvs in (("a", VENVS), ("b", rebuilt)):
        bench.profile(venvs, name)
        bench.layout(handmade(venvs, profile=name), f"{name}.oci")
    both = ("check", "--image", "a.oci", "--image", "b.oci", "--only", "pins", "--json")
    status, output = command(*both)
    assert status == 0 and [name for name, _ in outcomes(output)] == ["a", "b", "all images"]
    status, output = command(*both, "--same", "app")
    assert status == 1 and outcomes(output)["all images", "pins"] == "failed"
    status, output = command("check", "b", "--image", "a.oci", "--only", "pins", "--json")
    assert outcomes(output) == {("b", "pins"): "failed"}


@pytest.mark.parametrize("name", ["unknown", "../profiles/demo"])
def test_an_image_of_no_known_profile_fails(bench, command, name):
    bench.profile(VENVS)
    bench.layout(handmade(VENVS, profile=name), "x.oci")
    status, output = command("check", "--image", "x.oci", "--static")
    assert status == 1 and name in output


@pytest.mark.parametrize(("folder", "arguments"), [("x.oci", ["--image", "x.oci"]), ("cache", [])])
def test_a_blob_damaged_after_a_pass_fails(bench, command, folder, arguments):
    image = handmade(VENVS)
    bench.built(bench.profile(VENVS), image)
    bench.layout(image, "x.oci")
    assert command("check", "--static", *arguments)[0] == 0
    (bench.root / folder / "blobs/sha256" / image.layers[1].digest[7:]).write_bytes(b"damaged")
    status, output = command("check", "--static", *arguments)
    assert status == 1 and image.layers[1].digest in output


@pytest.mark.parametrize("arguments", [[], ["nowhere"], ["lite", "--only", "typo"]])
def test_bad_input_exits_with_2(command, arguments):
    assert command("check", *arguments)[0] == 2


def test_each_platform_that_was_built_is_checked_against_its_own_locks(bench, command, capsys):
    head = 'format = 2\nplatforms = ["linux/amd64", "linux/arm64"]'
    profile = bench.profile(VENVS, head=head)
    for_arm = load_profile(profile.path, ARM64)
    needy = {"app": [Wheel("one", {"one.so": elf("libgone.so", machine=ARM64.elf_machine)})]}
    bench.built(profile, handmade(VENVS))
    check = ("check", "demo", "--only", "libraries")
    assert command(*check)[0] == 0
    assert run([*check]) == 0
    assert "linux/arm64 has not been built, so it is not checked" in capsys.readouterr().err
    assert "not been built" in command(*check, "--platform", "linux/arm64")[1]
    bench.built(for_arm, image := handmade(needy, architecture="arm64"))
    assert "needs libgone.so" in command(*check)[1]
    assert command(*check, "--platform", "linux/amd64")[0] == 0
    bench.layout(image, "arm.oci")
    assert "app.arm64.lock" in command("check", "--image", "arm.oci", "--only", "pins")[1]
