"""The Makefile and the scripts behind `make image`, on hosts that lack something."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.fixture
def host(tmp_path):
    """host(COMMAND, programs={name: shell code}): run with those programs replaced."""

    def run(*command, programs, **env):
        for name, code in programs.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{code}\n")
            (tmp_path / name).chmod(0o755)
        env = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}", **env}
        return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)

    return run


def test_help_lists_the_targets(host):
    listed = re.findall(r"^  make (\S+)", host("make", "help", programs={}).stdout, re.MULTILINE)
    assert {"image", "push", "test", "bench", "check-gpu"} <= set(listed)


def test_push_wants_a_reference(host):
    assert "REF=registry/name:tag" in host("make", "push", "REF=", programs={}).stderr


def test_without_root_or_docker_one_command_is_printed(host):
    programs = {"id": "echo 1000", "dpkg-query": "exit 1", "docker": "exit 1", "apt-get": "exit 9"}
    done = host("make", "image", programs=programs)
    assert done.returncode
    assert re.search(r"sudo sh -c 'apt-get update && apt-get install .*mmdebstrap", done.stderr)


def test_a_mac_builds_in_a_container_and_its_words_stay_words(host, tmp_path):
    programs = {"uname": "echo Darwin", "docker": f'printf "%s\\n" "$@" > {tmp_path}/asked'}
    profile, wheels = "my $(profile); x", str(tmp_path)
    done = host("scripts/make-image", profile, programs=programs, PIP_FIND_LINKS=wheels)
    assert done.returncode == 0, done.stderr
    asked = (tmp_path / "asked").read_text().splitlines()
    assert asked[-4:] == ["scripts/make-image", "debian:bookworm", profile, "--load"]
    assert {"PIP_FIND_LINKS", f"{wheels}:{wheels}:ro"} <= set(asked)


@pytest.mark.parametrize(
    ("machine", "words", "platform"),
    [
        ("aarch64", ["lite"], ["--platform", "linux/arm64"]),
        ("aarch64", ["lite", "--push", "x"], []),
        ("aarch64", ["vllm"], []),
        ("x86_64", ["lite"], []),
    ],
)
def test_linux_builds_without_a_container_and_for_itself_where_it_can(
    host, tmp_path, machine, words, platform
):
    (tmp_path / "bin").symlink_to(".")
    state = subprocess.check_output("pwd; cksum <pyproject.toml", shell=True, cwd=ROOT)
    (tmp_path / ".installed-tool").write_bytes(state)
    programs = {"uname": f'[ "$1" = -m ] && echo {machine} || echo Linux', "python": 'echo "$@"'}
    done = host("scripts/make-image", *words, programs=programs, VENV=str(tmp_path), PLATFORM="")
    built = next(line for line in done.stdout.splitlines() if "with_cpu_torch" in line)
    assert built.split()[3:] == ["build", *words, *platform], done.stderr


def test_the_torchvision_rebuild_names_micromamba(host, tmp_path):
    assert not shutil.which("micromamba", path=tmp_path)
    command = (sys.executable, "scripts/cpu_torchvision.py", tmp_path / "wheels")
    done = host(*command, programs={}, PATH=str(tmp_path))
    assert done.returncode == 1
    assert "needs micromamba" in done.stderr
    assert not (tmp_path / "wheels").exists()
