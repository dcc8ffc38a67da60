import re
import shutil
import subprocess

import pytest
from elftools.elf.elffile import ELFFile

from podbake.checks.scan.elf import read_elf
from tests.support import EXPECTED
from tests.support.handmade import BASE, Wheel, case_wheels, elf, waiver
from tests.support.layers import symlink

NEEDY = [Wheel("needy", {"needy.so": elf("libx.so.1")})]
MISSING = ["needy.so needs libx.so.1"]


@pytest.mark.parametrize("case", ["lib_missing", "lib_bundled"])
def test_the_shared_cases(bench, case):
    expected = [f"casenative/core.so needs {name}" for name in EXPECTED["wheels"][case]["missing"]]
    assert bench.findings("libraries", case_wheels(case)) == expected


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        ({"usr/lib/libx.so.1": elf()}, []),
        ({"usr/lib/libx.so.1": symlink("/srv/real"), "srv/real": elf()}, []),
        ({"srv/libx.so.1": elf(), "etc/ld.so.conf.d/x.conf": "# ours\n/srv\n"}, []),
        ({"srv/libx.so.1": elf()}, MISSING),
        ({"usr/lib/libx.so.1": symlink("gone")}, MISSING),
        ({"usr/lib/libx.so.1": elf(machine=183)}, MISSING),
        ({"usr/lib/libx.so.1": "not a library"}, MISSING),
    ],
)
def test_the_loaders_search(bench, layer, expected):
    assert bench.findings("libraries", NEEDY, base=[BASE, layer]) == expected


def test_the_images_library_path_counts(bench):
    base, config = [BASE, {"srv/libx.so.1": elf()}], {"Env": ["LD_LIBRARY_PATH=/a:/srv"]}
    assert bench.findings("libraries", NEEDY, base=base, config=config) == []


def test_a_library_under_a_whiteout_is_missing(bench):
    base = [BASE, {"usr/lib/libx.so.1": elf()}, {"usr/lib/.wh..wh..opq": ""}]
    assert bench.findings("libraries", NEEDY, base=base) == MISSING


def test_the_driver_and_other_processors_code_are_left_alone(bench):
    files = {"a.so": elf("libcuda.so.1", "libnvidia-ml.so.1"), "b.so": elf("libq.so", machine=183)}
    assert bench.findings("libraries", [Wheel("gpu", files)]) == []
    assert bench.findings("libraries", [Wheel("gpu", {"a.so": elf("libcudart.so.13")})])


def test_an_rpath_serves_what_it_loads_and_a_runpath_does_not(bench):
    libraries = {"libs/liba.so": elf("libb.so"), "libs/libb.so": elf()}
    for key, expected in (("rpath", []), ("runpath", ["libs/liba.so needs libb.so"])):
        files = {"p/ext.so": elf("liba.so", **{key: "${ORIGIN}/../libs"}), **libraries}
        assert bench.findings("libraries", [Wheel("p", files)]) == expected


def test_a_library_that_a_requirement_has_loaded_is_there(bench):
    torch = {"torch/_C.so": elf("libc10.so", rpath="$ORIGIN/lib"), "torch/lib/libc10.so": elf()}
    vision = Wheel("vision", {"vision/_C.so": elf("libc10.so")})
    assert (
        bench.findings("libraries", [vision, Wheel("torch", torch, required_by=("vision",))]) == []
    )
    assert bench.findings("libraries", [vision, Wheel("torch", torch)]) == [
        "vision/_C.so needs libc10.so"
    ]


def test_a_bundled_library_counts_only_if_something_opens_it(bench):
    files = {"needy.so": elf("libx.so.1"), "elsewhere/libx.so.1": elf()}
    assert bench.findings("libraries", [Wheel("needy", files)]) == MISSING
    files["needy.py"] = "import ctypes; ctypes.CDLL(here / 'elsewhere/libx.so.1')"
    assert bench.findings("libraries", [Wheel("needy", files)]) == []


def test_large_damaged_and_unstartable_files(bench):
    files = {
        "large.so": elf("libx.so.1", padding=3 << 20),
        "tool": elf(interpreter="/lib/ld-musl-x86_64.so.1"),
        "cut.so": elf("libx.so.1")[:100],
    }
    assert sorted(bench.findings("libraries", [Wheel("odd", files)])) == [
        "cut.so is a damaged ELF file",
        "large.so needs libx.so.1",
        "tool needs /lib/ld-musl-x86_64.so.1",
    ]


def test_a_waiver_covers_only_its_library(bench):
    wheels = [Wheel("plugin", {"plugin.so": elf("libmpi.so.40", "libx.so.1")})]
    tail = waiver("libraries", "/opt/**/plugin.so", library="libmpi.so*")
    assert bench.findings("libraries", wheels, tail=tail) == ["plugin.so needs libx.so.1"]


@pytest.mark.parametrize(("architecture", "machine"), [("amd64", 62), ("arm64", 183)])
def test_only_the_images_own_architecture_is_judged(bench, architecture, machine):
    files = {f"for_{each}.so": elf("libgone.so.1", machine=each) for each in (62, 183)}
    found = bench.findings("libraries", [Wheel("native", files)], architecture=architecture)
    assert found == [f"for_{machine}.so needs libgone.so.1"]


@pytest.fixture(scope="module")
def versioned(tmp_path_factory):
    """Real libraries: libx with version X_1 or with X_2 too, and one that needs X_2."""
    place = tmp_path_factory.mktemp("gcc")

    def built(name, source, *options):
        command = ["gcc", "-shared", "-fPIC", "-nostdlib", "-xc", "-", "-o", name, *options]
        subprocess.run(command, input=source.encode(), cwd=place, check=True)
        return (place / name).read_bytes()

    found = {"none": built("libx.so.1", "int f;", "-Wl,-soname,libx.so.1")}
    for age, script in (("old", "X_1 { f; };"), ("new", "X_1 {}; X_2 { f; };")):
        (place / "map").write_text(script)
        found[age] = built("libx.so.1", "int f;", "-Wl,-soname,libx.so.1,--version-script,map")
    return {**found, "needy": built("n.so", "extern int f; int *p = &f;", "-L.", "-l:libx.so.1")}


@pytest.mark.parametrize("age", ["old", "new", "none"])
def test_symbol_versions(bench, versioned, age):
    wheels = [Wheel("needy", {"needy.so": versioned["needy"]})]
    found = bench.findings("libraries", wheels, base=[BASE, {"usr/lib/libx.so.1": versioned[age]}])
    assert found == ["needy.so needs X_2, which /usr/lib/libx.so.1 lacks"] * (age == "old")


def test_a_newer_library_counts_if_python_or_the_package_loads_it(bench, versioned):
    base = [BASE, {"usr/lib/libx.so.1": versioned["old"], "opt/lib/libx.so.1": versioned["new"]}]
    files = {"needy.so": versioned["needy"]}
    python = {"usr/bin/python3": elf(rpath="$ORIGIN/../../opt/lib")}
    assert bench.findings("libraries", [Wheel("needy", files)], base=[*base, python]) == []
    files |= {"own/libx.so.1": versioned["new"], "first.so": elf("libx.so.1", rpath="$ORIGIN/own")}
    assert bench.findings("libraries", [Wheel("needy", files)], base=base) == []


@pytest.mark.parametrize("program", ["env", "dash", "gcc"])
def test_real_programs_and_libraries_are_read_as_pyelftools_reads_them(program):
    linked = subprocess.check_output(["ldd", shutil.which(program)], text=True)
    for path in (shutil.which(program), *re.findall(r"/\S+", linked)):
        with open(path, "rb") as stream:
            ours, theirs = read_elf(stream), ELFFile(stream)
            tags = theirs.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")
            assert ours.needed == [tag.needed for tag in tags]
            assert ours.versions == [next(names).name for _, names in versions_in(theirs, "d")]
            assert ours.needed_versions == [
                (library.name, each.name)
                for library, names in versions_in(theirs, "r")
                for each in names
                if not each["vna_flags"]
            ]
            assert ours.versions or ours.needed_versions


def versions_in(file, kind):
    section = file.get_section_by_name(f".gnu.version_{kind}")
    return section.iter_versions() if section else ()
