"""inspect, why, diff and sbom."""

import json
import re
from dataclasses import replace
from html.parser import HTMLParser
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podbake.images.explain.treemap import Box, treemap
from tests.support.handmade import BASE, Wheel, handmade
from tests.support.layers import symlink

TORCH = Wheel("torch", {"t": "x" * 9000}, "2.0+cpu", ("vision", "ocr"), "BSD-3-Clause")
SYMPY = Wheel("sympy", {"s": "x" * 3000}, required_by=("torch",), licence="Our own <terms>")
NUMPY = Wheel("numpy", {"n": "x" * 2000}, required_by=("torch", "ocr"), licence="")
VISION, OCR = Wheel("vision", {"v": "x" * 100}, required_by=("ocr",)), Wheel("ocr", {"o": "x"})
VENVS = {"app": [TORCH, SYMPY, NUMPY, VISION, OCR], "lean": [replace(TORCH, required_by=())]}
BUMPED = {**VENVS, "app": [TORCH, replace(SYMPY, version="1.1"), NUMPY, VISION, OCR]}


@pytest.fixture
def built(bench):
    image = handmade(VENVS)
    bench.built(bench.profile(VENVS), image)
    return image


def answer(command, *arguments):
    status, output = command(*arguments, "--json")
    assert status == 0
    return json.loads(output)


def test_inspect_counts_a_shared_wheel_once(built, command):
    view = answer(command, "inspect", "demo")
    assert [(venv["name"], venv["size"]) for venv in view["venvs"]] == [
        ("app", 14101),
        ("lean", 9000),
    ]
    assert (view["packages"][0]["name"], view["packages"][0]["venvs"]) == ("torch", ["app", "lean"])
    assert view["unpacked_size"] == 5000 + 14101
    assert [layer["digest"] for layer in view["layers"]] == [each.digest for each in built.layers]
    holds = [layer["content"] for layer in view["layers"]]
    assert (holds[0], holds[1], holds[-1]) == ("the base", "torch 2.0+cpu", "the manifest")
    output = command("inspect", "demo", "--top", "1")[1]
    assert "2.0+cpu  app, lean  9.0 kB" in output and "3.0 kB" not in output


def test_the_page_keeps_names_as_text_and_fetches_nothing(bench, command):
    sly = '"><script src=//x.test></script>'
    bench.layout(handmade({"app": [Wheel("a", {"a": "x"}, sly), TORCH]}, profile=sly), "x.oci")
    assert command("inspect", "x.oci", "--html", "page.html")[0] == 0
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed((bench.root / "page.html").read_text(encoding="utf-8"))
    assert not [tag for tag, named in tags if tag == "script" or {"src", "href"} & named.keys()]
    titles = [named["title"] for _, named in tags if named.get("class") == "tile"]
    assert len(titles) == 3 and any(sly in title for title in titles)


def test_no_two_groups_of_the_page_share_a_colour(bench, command):
    venvs = {f"v{n}": [Wheel(f"w{n}", {"x": "x" * (n + 1)})] for n in range(12)}
    bench.layout(handmade(venvs), "x.oci")
    assert command("inspect", "x.oci", "--html", "page.html")[0] == 0
    page = (bench.root / "page.html").read_text(encoding="utf-8")
    hues = re.findall(r'<li style="--hue:(\d+)', page)
    assert len(hues) == len(set(hues)) == 8 and page.count('class="tile"') == 13


@given(st.lists(st.integers(1, 10**6), min_size=1, max_size=25))
def test_a_treemap_tiles_its_box_in_proportion(sizes):
    sizes.sort(reverse=True)
    boxes = treemap(sizes, Box(0, 0, 300, 200))
    for size, box in zip(sizes, boxes, strict=True):
        assert box.width * box.height == pytest.approx(60000 * size / sum(sizes))
        assert box.x + box.width <= 300.001 and box.y + box.height <= 200.001
    for a, b in combinations(boxes, 2):
        across = min(a.x + a.width, b.x + b.width) - max(a.x, b.x)
        down = min(a.y + a.height, b.y + b.height) - max(a.y, b.y)
        assert min(across, down) < 0.001


def test_why_gives_the_chains_and_the_cost(built, command):
    app, lean = answer(command, "why", "Torch")["reasons"]
    assert app["chains"] == [["ocr", "torch"], ["ocr", "vision", "torch"]]
    assert (app["size"], app["brings"], app["size_with_brought"]) == (9000, ["sympy"], 12000)
    assert (app["requested"], app["shared_with"], lean["requested"]) == (False, ["lean"], True)
    assert "ocr -> torch -> sympy\n  size: 3.0 kB" in command("why", "sympy", "demo")[1]
    status, output = command("why", "torhc")
    assert status == 1 and "Did you mean torch?" in output


def test_why_reads_the_locks_once_the_build_is_stale(built, bench, command):
    bench.profile(BUMPED)
    (reason,) = answer(command, "why", "sympy")["reasons"]
    assert (reason["version"], reason["size"]) == ("1.1", None)
    assert reason["chains"] == [["ocr", "torch", "sympy"]]


def test_diff_counts_what_a_push_and_a_pull_move(built, bench, command):
    new = handmade(BUMPED)
    bench.layout(new, "new.oci")
    difference = answer(command, "diff", "demo", "new.oci")
    change = {"venv": "app", "package": "sympy", "old": "1.0", "new": "1.1", "size_change": 0}
    assert difference["changes"] == [change | {"place": None}]
    assert difference["push"] == {"layers": 2, "bytes": new.layers[2].size + new.layers[-1].size}
    assert difference["pull"] == {"layers": 5, "bytes": sum(each.size for each in new.layers[2:])}
    assert answer(command, "diff", "demo", "demo")["pull"] == {"layers": 0, "bytes": 0}
    markdown = command("diff", "demo", "new.oci", "--markdown")[1]
    assert "| app | sympy | 1.0 | 1.1 | 0 B |" in markdown and "2 of 7 layers" in markdown


def test_diff_of_profiles_needs_no_build(bench, command):
    bench.profile({"app": [OCR, VISION, NUMPY]}, "a")
    bench.profile({"app": [replace(OCR, files={}), VISION], "new": [OCR]}, "b")
    difference = answer(command, "diff", "a", "profiles/b")
    changes = [(each["venv"], each["package"], each["new"]) for each in difference["changes"]]
    rebuilt = f"1.0 (sha256:{replace(OCR, files={}).sha256[:12]})"
    assert changes == [("app", "numpy", None), ("app", "ocr", rebuilt), ("new", "ocr", "1.0")]
    assert difference["push"] is None and "unknown" in command("diff", "a", "b")[1]


def test_diff_shows_debians_changes_as_text(bench, command):
    for name, version in (("a.oci", "1~a~"), ("b.oci", "2|<b>")):
        bench.layout(handmade({}, debian={"libc6": version}), name)
    assert r"| libc6 | 1\~a\~ | 2\|\<b\> |" in command("diff", "a.oci", "b.oci", "--markdown")[1]


@pytest.mark.slow  # the validator takes seconds to import
def test_the_sbom_is_valid_whole_and_reproducible(bench, command, monkeypatch):
    from cyclonedx.schema import SchemaVersion
    from cyclonedx.validation.json import JsonStrictValidator

    docs = {
        "usr/share/doc/gcc/copyright": "Files: *\nLicense: GPL-3+\n text\n\nLicense: GPL-3+\n",
        "usr/share/doc/libstdc++6": symlink("gcc"),
        "usr/share/doc/old/copyright": "See /usr/share/common-licenses/GPL-2.\n",
    }
    debian = {"libstdc++6": "1:12+deb12", "old": "1", "bare": "1"}
    bench.layout(handmade(VENVS, base=[BASE, docs], debian=debian, unbaked={"gpu": [OCR]}), "x.oci")
    assert command("sbom", "x.oci", "--out", "first.json") == (0, "")
    text = (bench.root / "first.json").read_text()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    monkeypatch.setenv("PODBAKE_CACHE", str(bench.root / "other"))
    document = answer(command, "sbom", "./x.oci")
    assert document == json.loads(text)

    parts = {component["bom-ref"]: component for component in document["components"]}
    assert parts["venv/lean/torch"]["purl"] == "pkg:pypi/torch@2.0%2Bcpu"
    assert parts["venv/app/torch"]["hashes"] == [{"alg": "SHA-256", "content": TORCH.sha256}]
    assert parts["base/libstdc++6"]["purl"].startswith("pkg:deb/debian/libstdc%2B%2B6@1:12%2Bdeb12")
    assert {ref: part["licenses"] for ref, part in parts.items() if part.get("licenses")} == {
        "base/libstdc++6": [{"license": {"name": "GPL-3+"}}],
        "base/old": [{"license": {"name": "GPL-2"}}],
        "venv/app/sympy": [{"license": {"name": "Our own <terms>"}}],
        "venv/app/torch": [{"expression": "BSD-3-Clause"}],
        "venv/lean/torch": [{"expression": "BSD-3-Clause"}],
        "venv/app/vision": [{"expression": "MIT"}],
        "venv/app/ocr": [{"expression": "MIT"}],
    }
    needs = {each["ref"]: each["dependsOn"] for each in document["dependencies"]}
    assert needs["venv/app/torch"] == ["venv/app/sympy", "venv/app/numpy"]
    assert {ref for needed in needs.values() for ref in needed} == parts.keys()
