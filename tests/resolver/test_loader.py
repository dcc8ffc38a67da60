import json

import jsonschema
import pytest

from podbake.core.errors import InputError
from podbake.core.files import read_toml
from podbake.core.text import glob_pattern, parse_size
from podbake.images.base.plan import planned_sets
from podbake.images.environment import environment_of
from podbake.resolver.base_lock import read_base_lock
from podbake.resolver.freshness import require_current
from podbake.resolver.loader import BUILT_IN, load_profile
from tests.support import ROOT

NAMES = ("lite", "ocr", "vllm", "vllm-ocr")


def write(desk, name, text):
    path = desk.folder / "profiles" / name / "profile.toml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.mark.parametrize("name", NAMES)
def test_built_in_locks_are_current_and_hold_no_address(name):
    for venv in load_profile(BUILT_IN / name).venvs.values():
        assert require_current(venv).inputs
        assert "/" not in venv.lock_path.read_text()


def test_main_holds_the_tools_own_runtime_dependencies():
    dependencies = read_toml(ROOT / "pyproject.toml")["project"]["dependencies"]
    assert set(load_profile(BUILT_IN / "lite").venvs["main"].requirements) < set(dependencies)


def test_from_and_extends_share_the_owners_lock():
    child = load_profile(BUILT_IN / "vllm-ocr")
    assert [stage.name for stage in child.chain] == ["vllm", "vllm-ocr"]
    assert {name: venv.owner for name, venv in child.venvs.items()} == {
        "doctr": "vllm-ocr",
        "main": "lite",
        "surya": "ocr",
        "vllm": "vllm",
    }
    assert [venv.name for venv in child.added_venvs] == ["doctr", "surya"]
    assert child.base == child.parent.base


def test_from_brings_packages_and_waivers(desk):
    waiver = '[[venv.a.waiver]]\ncheck = "no-weights"\npath = "/x"\nreason = "why"'
    write(desk, "lender", f'[venv.a]\npackages = ["libgomp1"]\n{waiver}')
    write(desk, "borrower", '[venv.a]\nfrom = "lender"')
    profile = load_profile("borrower")
    assert profile.base.packages == ("libgomp1",)
    assert [waiver.path for waiver in profile.waivers] == ["/x"]


def test_the_runtimes_venv_keeps_its_python_and_its_lock_on_another_base(desk):
    write(
        desk, "app", 'format = 2\nruntime = true\nbase.debian = "trixie"\nvenv.main.from = "lite"'
    )
    profile = load_profile("app")
    assert [plan.name for plan in planned_sets(profile)] == ["base", "python-3.11"]
    assert require_current(profile.venvs["main"]).python == "3.11"


def test_a_probe_is_read_from_its_file(desk):
    path = write(desk, "app", 'format = 2\nvenv.a.probes.p = { file = "p.py" }')
    with pytest.raises(InputError, match=r"p\.py: No such file"):
        load_profile("app")
    path.with_name("p.py").write_bytes(b"\xef\xbb\xbfprint('${KEPT}')\r\n")
    assert load_profile("app").venvs["a"].probes == {"p": "print('${KEPT}')\n"}


def test_a_profile_may_extend_the_built_in_one_of_its_name(desk):
    path = write(desk, "lite", 'extends = "lite"')
    assert [stage.path for stage in load_profile("lite").chain] == [
        BUILT_IN / "lite/profile.toml",
        path,
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_profile_saved_on_windows_reads_the_same(desk, encoding):
    text = 'description = "perché"\n[venv.a]\nprobes.p = """\nx = 1\ny = 2\n"""\n'
    write(desk, "app", text)
    clean = load_profile("app")
    write(desk, "app", text.replace("\n", "\r\n").encode(encoding))
    assert load_profile("app") == clean


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('max_size = "1 GB"', 'unknown key max_size; did you mean "max-size"?'),
        ("[venv.a]\nrequirments = []", 'did you mean "requirements"?'),
        ('[[venv.a.waiver]]\nreasn = "x"', 'did you mean "reason"?'),
        ('[base]\nDebian = "bookworm"', 'did you mean "debian"?'),
        ('max-size = "big"', '"big" is not a size'),
        ('[venv.a]\nrequirements = "six"', "venv.a.requirements: Input should be a valid list"),
        ('[venv."../a"]', "is not a venv name"),
        ('[venv.a]\nprune = ["../x"]', 'must not contain ".."'),
        ('[base]\npackages = ["a; rm"]', "is not a Debian package's name"),
        ('[[waiver]]\ncheck = "no-weights"\npath = "/x"\nreason = " "', "is not a reason"),
        ('[[waiver]]\ncheck = "pins"\npath = "/x"\nreason = "x"', "waiver[0].check"),
        ("\n[venv", "profile.toml:2"),
        ("format = 3", "too new"),
        ('format = 2\nindex.a.url = "https://host.invalid:PORT/"', "index.a.url: Port"),
        ('extends = "lte"', 'did you mean "lite"?'),
        ('extends = "other"', "app -> other -> app"),
        ('extends = "lite"\n[base]', 'from = "lite"'),
        ('extends = "lite"\n[venv.main]', 'from = "lite"'),
        ('[venv.main]\nfrom = "lite"\nimports = ["x"]', "takes no other key"),
        ('[venv.nope]\nfrom = "lite"', "has no venv nope"),
        ('[base]\ndebian = "trixie"\nimage = "x"', "both debian and image"),
        ("runtime = true", "needs a baked venv named main"),
    ],
)
def test_a_bad_profile_says_what_is_wrong(desk, text, said):
    write(desk, "other", 'extends = "app"')
    write(desk, "app", text)
    with pytest.raises(InputError) as caught:
        load_profile("app")
    assert "profile.toml" in caught.value.message
    assert said in f"{caught.value.message} {caught.value.hint}"


def test_the_schema_accepts_the_built_in_profiles_and_refuses_a_typo(desk):
    schema = json.loads(desk.run("schema").out)
    for name in NAMES:
        jsonschema.validate(read_toml(BUILT_IN / name / "profile.toml"), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"venv": {"a": {"requirments": []}}}, schema)


def test_sizes():
    assert [*map(parse_size, ["1.1 GB", "800mb", "1 KiB", "5"])] == [11 * 10**8, 8 * 10**8, 1024, 5]


@pytest.mark.parametrize(
    ("glob", "path", "matches"),
    [
        ("torch/include", "torch/include/a/b.h", True),
        ("torch/include/", "torch/include/b.h", True),
        ("torch/test", "torch/testing/a.py", False),
        ("torch/*.a", "torch/lib/x.a", False),
        ("**/*.a", "torch/lib/x.a", True),
        ("**/tests", "tests/x.py", True),
        ("a.b", "aXb", False),
    ],
)
def test_globs(glob, path, matches):
    assert bool(glob_pattern([glob]).match(path)) is matches
    assert not glob_pattern([]).match(path)


def test_format_1_keeps_its_dollars_and_lacks_the_new_keys(desk):
    write(desk, "app", 'workdir = "/${A}"\nenv = { B = "${PATH} $PATH $${C}" }')
    profile = load_profile("app")
    assert (profile.workdir, environment_of(profile, {})["B"]) == ("/${A}", "${PATH} $PATH $${C}")
    write(desk, "app", '[[files]]\nsource = "."\ndestination = "/a"\nmode = "600"')
    with pytest.raises(InputError, match="`mode` is a key of format 2"):
        load_profile("app")


def test_an_argument_is_expanded_once_and_a_shells_own_names_are_left(desk):
    text = """format = 2\nargs = { A = "x" }\nworkdir = "/${A}"\ncmd = ["sh", "-c", "${A} ${PORT}"]
env = { B = "${A}" }\n[[step]]\nrun = "echo ${A}"\n"""
    write(desk, "app", text)
    profile = load_profile("app", args={"A": "${PATH}"})
    assert (profile.workdir, profile.cmd[2]) == ("/${PATH}", "${PATH} ${PORT}")
    assert environment_of(profile, {})["B"] == "${PATH}"
    assert (profile.steps[0].title, profile.steps[0].args) == ("echo ${A}", {"A": "${PATH}"})


def test_a_base_lock_reads_the_same_from_windows(tmp_path):
    shipped = BUILT_IN / "lite/base.lock"
    copy = tmp_path / "base.lock"
    copy.write_text("\ufeff" + shipped.read_text(), encoding="utf-8", newline="\r\n")
    assert read_base_lock(copy).render() == shipped.read_text()


@pytest.mark.parametrize(
    ("pin", "said"),
    [
        ('["1", "abc", "pool/a.deb"]', "is not a sha256 hash"),
        (f'["1", "{"0" * 64}", "pool/../../a.deb"]', "is not a path in a mirror"),
        (f'["1\\nPin: *", "{"0" * 64}", "pool/a.deb"]', "is not a version"),
        ('["1"]', "an entry is incomplete"),
    ],
)
def test_a_damaged_base_lock_is_named(tmp_path, pin, said):
    path = tmp_path / "base.lock"
    path.write_text(f'format = 2\n[sets.base]\ninputs = ""\npins.a = {pin}')
    with pytest.raises(InputError, match=f"base.lock: .*{said}"):
        read_base_lock(path)
