"""What is imported where a profile declares no `imports`."""

import pytest

from podbake.checks.installed import Package
from tests.support.profiles import TESSDATA_WAIVER


@pytest.mark.parametrize(
    ("name", "paths", "expected"),
    [
        ("a-b", "a_b/__init__.py a_b/cli.py helper.py", ["a_b"]),
        ("pyyaml", "yaml/__init__.py _yaml/__init__.py tests/__init__.py setup.py", ["yaml"]),
        ("ns-one", "ns/one/__init__.py ns/one/sub/__init__.py ns/two/__init__.py", ["ns.one"]),
        ("protobuf", "google/protobuf/__init__.py google/_upb/_m.abi3.so", ["google.protobuf"]),
        ("fast", "speed.cpython-311-x86_64-linux-gnu.so fast.libs/libz.so", ["speed"]),
        ("stubs", "x-stubs/__init__.pyi /opt/bin/tool.py", []),
    ],
)
def test_a_packages_own_modules(name, paths, expected):
    record = {path if path[0] == "/" else f"/site/{path}": "" for path in paths.split()}
    assert Package(name, "1", "", record).modules("/site") == expected


@pytest.mark.image
def test_only_a_missing_module_fails(workshop):
    modules = {
        "a": "raise RuntimeError('no GPU')",
        "b": "import ctypes; ctypes.string_at(0)",
        "c": "import os; os._exit(0)",
        "d": "raise ImportError('libcuda.so.1: cannot open shared object file')",
        "e": "import core",
        "f": "try:\n import core\nexcept ImportError as e:\n raise ImportError('get it') from e",
    }
    workshop.wheel("core")
    for name, code in modules.items():
        workshop.wheel(name, files={f"{name}.py": code}, requires=["core"])
    workshop.simple(*modules, more=TESSDATA_WAIVER)
    assert workshop.run("build", "app").status == 0
    workshop.simple(*modules, name="less", more=f'exclude = ["core"]\n{TESSDATA_WAIVER}')
    failed = workshop.run("build", "less")
    lines = [line.strip() for line in failed.out.splitlines() if line.strip().startswith("import ")]
    assert failed.status == 1
    assert lines == [f"import {name}: No module named 'core'" for name in "ef"]


@pytest.mark.image
def test_a_module_that_fails_in_another_way_is_a_note_each_time(workshop):
    workshop.wheel("core")
    modules = {
        "crash": "import ctypes; ctypes.string_at(0)",
        "fine": "",
        "old": "from core import x",
    }
    for name, code in modules.items():
        workshop.wheel(name, files={f"{name}.py": code}, requires=["core"])
    # With another budget the check is judged anew, on the same files.
    for budget in ("1GB", "2GB"):
        workshop.simple(*modules, more=f'max-size = "{budget}"\n{TESSDATA_WAIVER}')
        built = workshop.run("build", "app")
        notes = built.out.partition("imports notes, which fail nothing:")[2]
        assert built.status == 0
        assert "import crash: it crashed, hung or ended the process" in notes
        assert "import old: ImportError: cannot import name 'x' from 'core'" in notes
        assert "import fine" not in notes
    workshop.simple("fine", name="quiet", more=TESSDATA_WAIVER)
    assert "imports notes" not in workshop.run("build", "quiet").out
