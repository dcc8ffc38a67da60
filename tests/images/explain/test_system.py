"""What lies around the venvs, as inspect, why, diff and sbom tell it."""

import json
import shutil
from dataclasses import replace

import pytest

from podbake.core.manifest import MANIFEST_PATH, StepRecord, SuppliedRecord
from podbake.images.contents import read_manifest
from podbake.images.explain.overview import overview
from podbake.images.explain.sbom import sbom
from podbake.images.explain.system import System, system_changes
from podbake.images.layout import write_layout
from podbake.resolver.base_lock import BaseLock, PinSet, SystemPin, read_base_lock
from tests.images.explain.test_commands import OCR, answer
from tests.support.handmade import BASE, handmade
from tests.support.layers import image_of, layer_of
from tests.support.profiles import lock_base_as_lite

ZLIB = "zlib1g\nArchitecture: arm64\nSource: zlib (1:1.2-1)\nVersion: 1:1.2-1+b1"
TZDATA = "tzdata\nArchitecture: all\nVersion: 2024a"
READER = (
    "reader\nVersion: 5\nDepends: libimage (>= 1), fonts | other-fonts",
    "libimage\nVersion: 1\nInstalled-Size: 2\nPre-Depends: libtiff:any, zlib1g",
    "libtiff\nVersion: 4\nInstalled-Size: 1",
    "dejavu\nVersion: 2\nProvides: fonts (= 1)",
)


def status(*packages):
    return {"var/lib/dpkg/status": "".join(f"Package: {each}\n\n" for each in packages)}


@pytest.fixture
def layered():
    """For arm64: a wheel, Ubuntu, a step that ran apt, packages, a supplied Python and files."""
    gone = "gone\nStatus: deinstall ok config-files\nVersion: 1"
    release = {"usr/lib/os-release": 'ID=ubuntu\nID_LIKE=debian\nVERSION_ID="22.04"\n'}
    made = handmade({"app": [OCR]}, base=[BASE | release | status(ZLIB)])
    (base, wheel, _), manifest = made.layers, read_manifest(made)
    step = layer_of(status(ZLIB, TZDATA))
    packages = layer_of(status(ZLIB, TZDATA, gone, *READER))
    python, files = layer_of({"opt/podbake/python/3.12/a": ""}), layer_of({"app/a": ""})
    below = [wheel, base, step, packages, python, files]
    names = (each.partition("\n")[0] for each in (ZLIB, TZDATA, *READER))
    system = {
        "diff_ids": (base.diff_id, packages.diff_id, python.diff_id),
        "packages": dict.fromkeys(names, "1"),
    }
    changes = {
        "base": manifest.base.model_copy(update=system),
        "steps": (StepRecord(layer=step.digest, diff_id=step.diff_id, command="apt install"),),
        "pythons": {"3.12": (SuppliedRecord(name="openssl", version="3.5", sha256="a" * 64),)},
        "layers": tuple(layer.digest for layer in below),
    }
    top = layer_of({MANIFEST_PATH: manifest.model_copy(update=changes).model_dump_json()})
    notes = ("ocr", "base", "step", "Debian: reader", "Python 3.12", "files", "top")
    history = [{"created_by": f"podbake: {note}"} for note in notes]
    return image_of([*below, top], architecture="arm64", history=history)


def test_the_sbom_names_the_system_as_scanners_look_it_up(layered, bench):
    system, *parts = json.loads(sbom(layered, bench.cache))["components"]
    assert (system["name"], system["version"]) == ("ubuntu", "22.04")
    assert [part["purl"] for part in parts if "purl" in part][3:] == [
        "pkg:deb/ubuntu/reader@5?distro=ubuntu-22.04",
        "pkg:deb/ubuntu/tzdata@2024a?arch=all&distro=ubuntu-22.04",
        "pkg:deb/ubuntu/zlib1g@1:1.2-1%2Bb1?arch=arm64&distro=ubuntu-22.04"
        "&upstream=zlib%401%3A1.2-1",
        "pkg:conda/openssl@3.5?channel=conda-forge&subdir=linux-aarch64",
        "pkg:pypi/ocr@1.0",
    ]


def test_inspect_names_each_layer_even_under_dockers_digests(layered):
    expected = ["ocr 1.0", "the base", "step: apt install", "Debian: reader", "Python 3.12"]
    expected += ["files", "the manifest"]
    repacked = [replace(layer, digest=layer.diff_id) for layer in layered.layers[:-1]]
    for image in (layered, replace(layered, layers=(*repacked, layered.layers[-1]))):
        assert [layer.content for layer in overview(image).layers] == expected


def test_why_follows_debians_dependencies(layered, bench, command):
    bench.layout(layered, "x.oci")

    def why(package):
        (reason,) = answer(command, "why", package, "x.oci", "--system")["reasons"]
        return reason["layer"], reason["chains"], reason["brings"], reason["size_with_brought"]

    assert why("libimage") == ("Debian: reader", [["reader", "libimage"]], ["libtiff"], 3072)
    assert why("dejavu")[1] == [["reader", "dejavu"]]
    assert why("zlib1g") == ("the base", [], [], None)
    assert why("tzdata")[0] == "step: apt install" and why("openssl")[0] == "Python 3.12"
    assert "the profile asks for it" in command("why", "reader", "x.oci", "--system")[1]
    for arguments, hint in ((["libtiff"], "add --system"), (["libtif", "--system"], "libtiff?")):
        failed, output = command("why", *arguments, "x.oci")
        assert failed and hint in output


def test_each_platform_of_an_index_can_be_explained(layered, bench, command):
    write_layout(handmade({}), bench.root / "x.oci", "x:1", [layered])
    arm = ("x.oci", "--platform", "linux/arm64")
    assert answer(command, "inspect", "x.oci")["venvs"] == []
    assert answer(command, "inspect", *arm)["digest"] == layered.digest
    assert layered.digest[7:] in command("sbom", *arm)[1]
    assert answer(command, "why", "ocr", *arm)["reasons"]
    assert answer(command, "diff", "x.oci", *arm)["whole"]["layers"] == 7


def update_base(folder, **versions):
    """As a security update leaves base.lock; the hashes stay, so the sets above stay current."""
    lock = read_base_lock(folder / "base.lock")
    for pinned in lock.sets.values():
        for name in versions.keys() & pinned.pins.keys():
            pinned.pins[name] = replace(pinned.pins[name], version=versions[name])
    (folder / "base.lock").write_text(lock.render())


@pytest.fixture
def locked(bench):
    """The profile `old`, built, and its copy `new`; and the version of libc6 in both."""
    profile = bench.profile({"app": [OCR]}, "old")
    lock_base_as_lite(old := profile.path.parent)
    shutil.copytree(old, old.with_name("new"))
    sets = read_base_lock(old / "base.lock").sets.values()
    debian = {name: pin.version for each in sets for name, pin in each.pins.items()}
    bench.built(profile, handmade({"app": [OCR]}, debian=debian))
    return old, old.with_name("new"), debian["libc6"]


def moved(command, *arguments):
    changes = answer(command, "diff", *arguments)["changes"]
    return [(each["place"], each["package"], each["old"], each["new"]) for each in changes]


def test_diff_shows_a_security_update_between_profiles_and_lock_folders(locked, command):
    old, new, before = locked
    update_base(new, libc6="2.36-99")
    expected = [("base", "libc6", before, "2.36-99")]
    assert moved(command, "old", "new") == expected
    assert ["(base)", "libc6", before, "2.36-99"] in map(
        str.split, command("diff", "old", "new")[1].splitlines()
    )
    assert f"| (base) | libc6 | {before} | 2.36-99 |" in command("diff", old, new, "--markdown")[1]
    for folder in (old, new):
        (folder / "profile.toml").unlink()
        (folder / "uv.lock").write_text("version = 1\n")
        assert moved(command, old, new) == expected


def test_a_folder_is_compared_only_in_the_locks_that_it_holds(locked, bench, command):
    (folder := bench.root / "before").mkdir()
    shutil.copy(locked[0] / "base.lock", folder)
    assert moved(command, folder, "new") == moved(command, "new", folder) == []


def test_a_build_no_longer_stands_for_its_profile_once_the_base_has_moved(locked, command):
    assert answer(command, "diff", "old", "old")["push"] == {"layers": 0, "bytes": 0}
    update_base(locked[0], libc6="2.36-99")
    assert answer(command, "diff", "old", "old")["push"] is None
    assert moved(command, "new", "old") == [("base", "libc6", locked[2], "2.36-99")]
    failed, output = command("why", "libc6", "old", "--system")
    assert failed and "Build it first" in output


def test_diff_refuses_a_base_lock_that_is_out_of_date(locked, command):
    path = locked[1] / "profile.toml"
    path.write_text(f'format = 2\n{path.read_text()}\n[base]\npackages = ["curl"]\n')
    failed, output = command("diff", "old", "new")
    assert failed and "base.lock is out of date" in output


def test_diff_shows_a_pulled_base_and_a_supplied_python(bench, command):
    for name, digit, version in (("a", "1", "3.12.8"), ("b", "2", "3.12.9")):
        python = PinSet("", {"python": SystemPin("python", version, "0" * 64, "p.conda")})
        compiler = PinSet("", {"gcc": SystemPin("gcc", version, "0" * 64, "g.deb")})
        sets = {"python-3.12": python, "build-app": compiler}
        (bench.root / name).mkdir()
        lock = BaseLock("asked", f"sha256:{digit * 64}", sets=sets)
        (bench.root / name / "base.lock").write_text(lock.render())
    rows = [line for line in command("diff", "a", "b", "--markdown")[1].splitlines() if "(" in line]
    assert rows == [
        "| (base) | (image) | sha256:111111111111 | sha256:222222222222 |  |",
        "| (Python 3.12) | python | 3.12.8 | 3.12.9 |  |",
    ]


def test_only_what_both_sides_know_is_compared():
    image = System("a@sha256:1", {"libc6": "1", "curl": "1"}, steps=["make"])
    lock = System("sha256:1", {"curl": "2"}, lists_all_debian=False)
    assert system_changes(image, lock) == [("base", "curl", "1", "2")]
    assert system_changes(lock, image) == [("base", "curl", "2", "1")]
    assert system_changes(image, System()) == []
    assert system_changes(image, replace(image, steps=["make all", "strip"])) == [
        ("steps", "step 1", "make", "make all"),
        ("steps", "step 2", None, "strip"),
    ]
