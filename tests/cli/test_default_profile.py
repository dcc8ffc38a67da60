"""`build` and `run` in a project's folder, with no profile named."""

import json

import pytest

from podbake import pipeline
from podbake.images.launch import Outcome
from tests.support.profiles import LITE_BASE, lock_base_as_lite


def write(desk, *folders, text="format = 2"):
    for folder in folders:
        (desk.folder / folder).mkdir(parents=True, exist_ok=True)
        (desk.folder / folder / "profile.toml").write_text(text)


@pytest.mark.parametrize(
    ("folders", "arguments", "meant"),
    [
        (["."], "", (".",)),
        ([".", "profiles/a"], "", (".",)),
        (["profiles/a"], "", ("a",)),
        (["."], "-e A=1 -- python -V", (".", "python", "-V")),
        (["."], "-- vllm serve", (".", "vllm", "serve")),
        (["."], "lite -- ls -- x", ("lite", "ls", "--", "x")),
        (["."], "misspelt", ("misspelt",)),
        (["profiles/a"], "-- ls", ("a", "ls")),
        (["profiles/a"], "-- lite ls", ("lite", "ls")),
    ],
)
def test_run_tells_a_profile_from_a_command(desk, monkeypatch, folders, arguments, meant):
    asked = []

    def run(profile, command, **_options):
        asked.append((profile, *command))
        return Outcome(0, "")

    monkeypatch.setattr(pipeline, "run", run)
    write(desk, *folders)
    assert desk.run("run", *arguments.split()).status == 0
    assert asked == [meant]


@pytest.mark.parametrize("command", ["build", "run"])
def test_no_profile_or_several_is_an_error_that_says_what_to_name(desk, command):
    assert "podbake init" in desk.run(command).err
    write(desk, "profiles/a", "profiles/b")
    assert "Name one: a, b." in desk.run(command).err


@pytest.mark.image
def test_a_named_profile_gives_one_image_in_any_folder(workshop, monkeypatch):
    built = []
    for folder in ("clone", "other-clone"):
        write(workshop, folder, text=f'format = 2\nname = "shop"\n[venv.main]\n{LITE_BASE}')
        lock_base_as_lite(workshop.folder / folder)
        monkeypatch.chdir(workshop.folder / folder)
        result = workshop.run("build", "--no-check", "--json")
        assert result.status == 0, result.err
        built.append(json.loads(result.out))
        assert workshop.run("lock", "--check").status == 0
    assert built[0]["tag"] == "podbake-shop:latest"
    assert built[0]["digest"] == built[1]["digest"]
