"""Wheels into layers, read back by the standard library's tar and GNU's. No base is needed."""

import csv
import os
import random
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from podbake.core.cache import Cache
from podbake.core.errors import InputError
from podbake.core.files import sha256_of
from podbake.core.progress import SILENT
from podbake.images.bake import archive
from podbake.images.bake.plan import Placement
from podbake.images.bake.wheel_layers import wheel_layers
from podbake.images.image import digest_of
from podbake.resolver.profile import Venv
from podbake.resolver.wheels import Wheel
from tests.support.profiles import make_wheel, members

A, B = Venv("a", Path()), Venv("b", Path(), prune=("pkg/docs",))


class ThisPython:
    """Compiles in the base's place; tests marked `image` use the real one."""

    identity = "host"

    def run(self, code, stdin, stdout):
        return subprocess.run([sys.executable, "-S", "-c", code], stdin=stdin, stdout=stdout)


def layer_of(folder, *wheels, venvs=(A,)):
    plan = tuple(
        Placement(Wheel(path.name.split("-")[0], "1.0", path.name, sha256_of(path), 1, path), venvs)
        for path in wheels
    )
    return wheel_layers([plan], ThisPython(), Cache(folder / "cache"), SILENT)[0].layer


NAME = st.text("ab é漢,'", min_size=1, max_size=8) | st.integers(40, 80).map(lambda n: "é" * n)
NAME |= st.integers(1, 200).map(lambda length: "n" * length)
SIZE = st.sampled_from([0, 1, 511, 512, 513, 32767, 32768, 70_000])
FILES = st.dictionaries(
    st.lists(NAME, min_size=1, max_size=3).map(lambda parts: "pkg/" + ".d/".join(parts)),
    st.tuples(SIZE, st.booleans(), st.booleans()),
    max_size=6,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(FILES)
def test_any_wheel_comes_back_exactly(tmp_path_factory, shapes):
    folder = tmp_path_factory.mktemp("any")
    files = {
        path: random.Random(path).randbytes(size) if noisy else b"x" * size
        for path, (size, noisy, _) in shapes.items()
    }
    modes = {path: 0o100700 if runs else 0o100600 for path, (_, _, runs) in shapes.items()}
    layer = layer_of(folder, make_wheel(folder, "pkg", files=files, modes=modes), venvs=(A, B))
    with layer.open() as blob:
        stored = blob.read()
    plain = subprocess.run(["gzip", "-d"], input=stored, capture_output=True, check=True).stdout
    assert (digest_of(stored), digest_of(plain)) == (layer.digest, layer.diff_id)
    environment = {**os.environ, "LC_ALL": "C.UTF-8"}
    subprocess.run(["tar", "-xp", "-C", folder], input=plain, env=environment, check=True)
    for venv in (A, B):
        site = Path(f"{folder}{venv.site_packages}")
        found = {
            str(path.relative_to(site)): path for path in site.glob("pkg/**/*") if path.is_file()
        }
        assert {name: path.read_bytes() for name, path in found.items()} == files
        for name, path in found.items():
            assert path.stat().st_mode & 0o777 == (0o755 if shapes[name][2] else 0o644)
            assert path.stat().st_nlink == 2


def test_a_large_member_is_spliced_as_it_is(tmp_path):
    content = bytes(9 << 20) + random.Random(1).randbytes(3 << 20).hex().encode()
    wheel = make_wheel(tmp_path, "pkg", files={"pkg/big": content})
    member = zipfile.ZipFile(wheel).getinfo("pkg/big")
    start = member.header_offset + 30 + len("pkg/big")
    layer = layer_of(tmp_path, wheel)
    with layer.open() as blob:
        assert wheel.read_bytes()[start : start + member.compress_size] in blob.read()
    assert members([layer])[f"{A.site_packages}/pkg/big"][1] == content


def test_the_golden_layer(tmp_path):
    """If this must change, raise LAYER_FORMAT: every user's digests change with it."""
    files = {"pkg/a.txt": "text " * 999, f"pkg/{'é' * 70}": "long", "pkg/docs/x": ""}
    files["pkg-1.0.dist-info/entry_points.txt"] = "[console_scripts]\npkg = pkg:main"
    layer = layer_of(tmp_path, make_wheel(tmp_path, "pkg", files=files), venvs=(A, B))
    assert layer.diff_id == (
        "sha256:d8829551cefa49a8ff368ccee5ea2a05a8397b9258c42fb089de50b9a33f3e9c"
    )
    assert layer.digest == (
        "sha256:8a96fa1e0cf6a867b0f36a8ddbdd3d6c3c45ff90442bc37c986e555b0e913c04"
    )


def test_pruning_scripts_and_record_are_each_venvs_own(tmp_path):
    files = {"pkg/docs/a.py": "", "pkg/tests/t.py": "", "pkg/m.py": ""}
    files["pkg-1.0.data/scripts/tool"] = "#!python -u\r\nprint()\r\n"
    found = members([layer_of(tmp_path, make_wheel(tmp_path, "pkg", files=files), venvs=(A, B))])
    for venv in (A, B):
        record = found[f"{venv.site_packages}/pkg-1.0.dist-info/RECORD"][1].decode().splitlines()
        listed = {os.path.normpath(f"{venv.site_packages}/{row[0]}") for row in csv.reader(record)}
        held = {path for path, (entry, _) in found.items() if not entry.isdir()}
        assert listed == {path for path in held if path.startswith(venv.path)}
        assert found[f"{venv.path}/bin/tool"][1].startswith(
            f"#!{venv.path}/bin/python -u\n".encode()
        )
    assert f"{A.site_packages}/pkg/docs/__pycache__/a.cpython-311.pyc" in found
    assert not [path for path in found if "/b/" in path and "docs" in path]
    assert not [path for path in found if "tests/__pycache__" in path]


def test_a_new_glob_bakes_only_the_wheels_that_it_touches(tmp_path):
    wheel = make_wheel(tmp_path, "pkg", files={"pkg-1.0.data/purelib/pkg/a": "", "pkg/b": ""})

    def baked(*prune):
        layer = layer_of(tmp_path, wheel, venvs=(Venv("a", Path(), prune=prune),))
        with layer.open() as blob:
            return os.fstat(blob.fileno()).st_ino, f"{A.site_packages}/pkg/a" in members([layer])

    first = baked("other")
    assert first[1]
    assert baked("other", "another") == first
    assert not baked("other", "pkg/a")[1]


def test_a_path_of_two_wheels_stands_once_in_a_layer(tmp_path):
    wheels = [make_wheel(tmp_path, name, files={"ns/__init__.py": name}) for name in ("x", "y")]
    with layer_of(tmp_path, *wheels).open() as blob:
        listing = subprocess.run(["tar", "-tz"], stdin=blob, capture_output=True).stdout.split()
    assert len(listing) == len(set(listing)) > 0


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"../../../../../../evil": ""}, "outside its root"),
        ({"/etc/evil": ""}, "outside its root"),
        ({"pkg-1.0.data/data/../../evil": ""}, "outside its root"),
        ({"link": "../../etc"}, "link 'link' leads outside"),
        ({"link": "/etc"}, "link 'link' leads outside"),
        ({"pkg/.wh.evil": ""}, "whiteout"),
        ({"n" * 256: ""}, "255 bytes"),
        ({"pkg-1.0.data/evil/x": ""}, "no folder that a venv has"),
        ({"pkg/x": "", "pkg/x/y": ""}, "both a file and a folder"),
        ({"other-1.0.dist-info/METADATA": ""}, "2 .dist-info"),
        ({"pkg-1.0.dist-info/METADATA": "Name: other"}, "that of other"),
        ({"pkg-1.0.dist-info/entry_points.txt": "[console_scripts]\n../x = a:b"}, "outside bin"),
        ({"pkg-1.0.dist-info/entry_points.txt": "[console_scripts]\nx = !"}, "malformed"),
        ({"pkg/zeros": bytes(2 << 20)}, "past the limit"),
    ],
)
def test_a_bad_wheel_is_refused_and_leaves_nothing(tmp_path, monkeypatch, files, said):
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 1 << 20)
    wheel = make_wheel(tmp_path, "pkg", files=files, modes={"link": 0o120777})
    with pytest.raises(InputError, match=f"pkg-1.0-py3-none-any.whl: .*{said}"):
        layer_of(tmp_path, wheel)
    assert not list(tmp_path.glob("cache/tmp/*")) + list(tmp_path.glob("cache/records/layers/*"))


@pytest.mark.parametrize(("field", "said"), [(16, "CRC"), (24, "stated"), (20, "damaged")])
def test_a_member_that_belies_its_header_is_refused(tmp_path, field, said):
    wheel = make_wheel(tmp_path, "pkg", files={"pkg/big": random.Random(2).randbytes(200_000)})
    content = bytearray(wheel.read_bytes())
    at = content.rindex(b"PK\x01\x02", 0, content.rindex(b"pkg/big")) + field
    content[at : at + 4] = (40_000).to_bytes(4, "little")
    wheel.write_bytes(content)
    with pytest.raises(InputError, match=said):
        layer_of(tmp_path, wheel)
