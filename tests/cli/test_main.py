"""What every command shares."""

import subprocess
import sys

import pytest

from podbake.cli.main import COMMANDS
from tests.support import podbake


@pytest.mark.parametrize("name", [name for group in COMMANDS.values() for name in group])
def test_each_listed_command_has_help(desk, name):
    result = desk.run(name, "--help")
    assert (result.status, f"Usage: podbake {name}" in result.out) == (0, True)


@pytest.mark.parametrize(("name", "usual"), [("build", False), ("serve", True), ("batch", True)])
def test_only_short_commands_put_off_collecting_garbage(name, usual):
    code = (
        "import gc; from podbake.cli import main; before = gc.get_threshold(); "
        "main.run = lambda _: print(gc.get_threshold() == before); main.main()"
    )
    assert subprocess.check_output([sys.executable, "-c", code, name], text=True) == f"{usual}\n"


def test_an_unknown_command_gets_the_list(desk):
    result = desk.run("bake")
    assert (result.status, "no such command: bake" in result.err) == (2, True)


def test_output_is_utf8_in_an_ascii_locale(tmp_path):
    (tmp_path / "profile.toml").write_text('"perché" = 1', encoding="utf-8")
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": 0, "PYTHONUTF8": 0}
    assert "unknown key perché" in podbake("build", tmp_path, env=ascii_only).stderr


def test_an_empty_profile_builds_nothing(desk):
    (desk.folder / "profile.toml").write_text("# nothing yet")
    result = desk.run("build", ".")
    assert (result.status, "the profile is empty" in result.err) == (2, True)


@pytest.mark.parametrize("arguments", [["fleet", "status"], ["build", "lite"], ["why", "x"]])
def test_a_command_that_an_image_lacks_gets_a_hint(arguments):
    code = (
        "import sys; from podbake.cli.main import main; "
        "sys.modules.update(dict.fromkeys(['podbake.fleet', 'podbake.images'])); main()"
    )
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "An image holds only the runtime" in done.stderr


@pytest.mark.parametrize("arguments", [["run", "lite"], ["fleet", "up", "--image", "none"]])
def test_a_variable_that_is_not_set_is_refused(desk, monkeypatch, arguments):
    monkeypatch.setenv("XDG_STATE_HOME", str(desk.folder))
    result = desk.run(*arguments, "--env", "NOT_SET_ANYWHERE")
    assert (result.status, "NOT_SET_ANYWHERE: it is not set here" in result.err) == (2, True)
