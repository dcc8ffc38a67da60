"""The table of moved names, and the import hook that reads it."""

import ast
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts[1:]).removesuffix(".__init__"): path
    for path in ROOT.glob("*/podbake/**/*.py")
}
ROWS = [
    line.split()
    for line in (ROOT / "core/podbake/core/moved.txt").read_text(encoding="utf-8").splitlines()
    if line and not line.startswith("#")
]
MOVED = {f"podbake.{row[0]}" for row in ROWS}
RELEASED = {
    line.split()[1]
    for line in Path(__file__).with_name("names.txt").read_text(encoding="utf-8").splitlines()
    if line.startswith("module ")
}


def fresh(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def bound_in(module):
    """The names that a module's own source binds, without importing it."""
    names, pending = set(), [ast.parse(SOURCES[module].read_bytes())]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        else:
            pending += ast.iter_child_nodes(node)
    return names


@pytest.mark.parametrize(
    "statement",
    [
        "import podbake.resolver.errors; old = podbake.resolver.errors.PodbakeError",
        "import podbake.resolver.errors as errors; old = errors.PodbakeError",
        "from podbake.resolver import errors; old = errors.PodbakeError",
        "from podbake.resolver.errors import PodbakeError as old",
        "from podbake.resolver.errors import *; old = PodbakeError",
        "import pickle; old = pickle.loads(b'cpodbake.resolver.errors\\nPodbakeError\\n.')",
    ],
)
def test_each_way_of_importing_gives_the_very_same_class(statement):
    fresh(f"{statement}\nimport podbake.core.errors as new\nassert old is new.PodbakeError")


@pytest.mark.parametrize("part", sorted({".".join(name.split(".")[:2]) for name in RELEASED}))
def test_an_old_name_can_be_the_first_import(part):
    gone = sorted(name for name in MOVED - SOURCES.keys() if name.startswith(f"{part}."))
    hooked = "any(type(each).__module__ == 'podbake.core._moved' for each in sys.meta_path)"
    fresh(f"import sys, {gone[0] if gone else part}; assert {hooked}")


def test_what_never_existed_is_still_an_error():
    with pytest.raises(ModuleNotFoundError):
        import_module("podbake.resolver.nothing")
    with pytest.raises(ImportError, match="nothing"):
        exec("from podbake.resolver.errors import nothing")


def test_every_row_leads_from_a_released_module_to_something_real():
    faults = []
    for old, *homes in ROWS:
        if f"podbake.{old}" not in RELEASED:
            faults.append(f"{old} was not released")
        for home in homes:
            module, name = f"podbake.{home}", None
            if "=" in home:
                module, _, name = f"podbake.{home.partition('=')[2]}".rpartition(".")
            if module not in SOURCES or (name and name not in bound_in(module)):
                faults.append(f"{old}: {home} does not exist")
    assert not faults, "\n".join(faults)


def old_imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names if each.name in MOVED - SOURCES.keys())
        elif isinstance(node, ast.ImportFrom):
            for each in node.names:
                full = f"{node.module}.{each.name}"
                if full in SOURCES or not {node.module, full} & MOVED:
                    continue
                if node.module not in SOURCES or each.name not in bound_in(node.module):
                    yield full


def test_old_imports_are_noticed():
    source = (
        "import podbake.resolver.errors, podbake.core.errors\n"
        "from podbake.resolver import cache, loader\n"
        "def late():\n from podbake.resolver.sizes import parse_size"
    )
    assert list(old_imports(source)) == [
        "podbake.resolver.errors",
        "podbake.resolver.cache",
        "podbake.resolver.sizes.parse_size",
    ]


def test_our_own_code_imports_no_old_name():
    files = [*SOURCES.values(), *ROOT.glob("tests/**/*.py"), *ROOT.glob("benchmarks/**/*.py")]
    files += [
        path
        for path in ROOT.glob("scripts/*")
        if path.suffix == ".py" or (path.is_file() and b"python" in path.read_bytes()[:30])
    ]
    skipped = (ROOT / "tests/cases", ROOT / "tests/release/record.py")
    faults = [
        f"{path.relative_to(ROOT)}: {name}"
        for path in files
        if not any(map(path.is_relative_to, skipped))
        for name in old_imports(path.read_bytes())
    ]
    assert not faults, "\n".join(faults)
