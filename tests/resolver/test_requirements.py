import pytest

from podbake.core.errors import InputError
from podbake.resolver.loader import load_profile
from podbake.resolver.lock import read_lock
from podbake.resolver.requirements import read_requirements
from tests.support import CASES, EXPECTED

# The cases that may go either way, and are refused here.
REFUSED = {"utf16_no_bom", "latin1_declared", "latin1_undeclared", "index_password", "two_indexes"}
NAMED = {"include_missing": "absent.txt", "duplicate_conflict": "case-alpha==1.5"}


@pytest.mark.parametrize("name", sorted(EXPECTED["requirements"].keys() - {"hash_missing"}))
def test_case(desk, name):
    case = EXPECTED["requirements"][name]
    more = f'requirements-file = "{CASES / case["file"]}"'
    lock = desk.simple(more=more, links=[CASES / case["find_links"]]) / "app.lock"
    result = desk.run("lock")
    if case["outcome"] == "refuse" or name in REFUSED:
        assert (result.status, lock.exists()) == (2, False)
        assert NAMED.get(name, f"{name}.txt") in result.err
        assert "invented-not-secret" not in result.out + result.err
    else:
        assert result.status == 0, result.err
        assert {pin.name: pin.version for pin in read_lock(lock).pins.values()} == case["pins"]


def test_a_lock_with_an_unhashed_pin_names_it():
    with pytest.raises(InputError, match=r"hash_missing.txt:2: case-beta-gamma==2.1 has no hash"):
        read_lock(CASES / "requirements/hash_missing.txt")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("six=1.0", "is not a requirement"),
        ("--pre", "does not take --pre"),
        ("six==1 --hash=md5:00", "not a sha256 hash"),
        ("./absent", "does not exist"),
        ("x @ https://me:hush@host.invalid/x.whl?key=hush", "names an address"),
        ("-e git+https://me:hush@host.invalid/x.git", "names an address"),
        ("x @ git+ssh://git@host.invalid:team/x.git", "no valid host and port"),
        ("x @ https://[host/x.whl", "no valid host and port"),
        ("-r https://me:hush@host.invalid/x.txt", "no such file"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, said):
    (tmp_path / "r.txt").write_text(f"# first\n{line}\n")
    with pytest.raises(InputError, match=f"r.txt:2: .*{said}") as caught:
        read_requirements(tmp_path / "r.txt")
    assert "hush" not in caught.value.message


def test_init_carries_a_requirements_file_over(desk):
    desk.wheel("alpha")
    (desk.folder / "limits.txt").write_text("beta<2")
    (desk.folder / "r.txt").write_text(
        "--extra-index-url https://download.pytorch.org/whl/cpu\n"
        "-i https://me:hush@host.invalid/simple\n"
        '-f wheels\n-c limits.txt\nAlpha[X] >= 1 ; os_name == "posix"\n'
    )
    result = desk.run("init", "app", "-r", "r.txt")
    venv = load_profile("app").venvs["main"]
    assert venv.requirements == ('alpha[x]>=1 ; os_name == "posix"',)
    assert (venv.constraints, venv.torch) == (("beta<2",), "cpu")
    assert venv.find_links[0].endswith("../../wheels")
    assert "r.txt:2: -i is left out" in result.err
    assert "hush" not in result.err + venv.profile_path.read_text()


def test_init_overwrites_nothing_and_writes_nothing_from_bad_input(desk):
    assert desk.run("init", "app").status == 0
    assert "exists already" in desk.run("init", "app").err
    assert desk.run("init", "other", "-r", "absent.txt").status == 2
    assert not (desk.folder / "profiles/other").exists()
