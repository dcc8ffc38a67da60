"""The entrypoint on this host. image/test_boot.py has it as a container's process 1."""

import os
import signal
import subprocess
import sys

import pytest

from podbake.runtime.boot.__main__ import writable_environment
from tests.support.pod import BOOT


@pytest.fixture
def env(tmp_path):
    return os.environ | {"PODBAKE_DATA": str(tmp_path), "PODBAKE_HOST": "127.0.0.1"}


@pytest.mark.parametrize(
    ("command", "status"),
    [(["sh", "-c", "exit 7"], 7), (["sh", "-c", "kill -PIPE $$"], 141), (["no-such-program"], 127)],
)
def test_exit_status_is_the_commands(env, command, status):
    assert subprocess.run([*BOOT, *command], env=env, capture_output=True).returncode == status


def test_signal_reaches_the_command(env):
    command = [*BOOT, "sh", "-c", "echo up; exec sleep 600"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as init:
        init.stdout.readline()
        init.terminate()
        assert init.wait(60) == 128 + signal.SIGTERM


def test_sigterm_while_booting(env, tmp_path):
    os.mkfifo(config := tmp_path / "never-written.toml")  # holds the boot in mid-way
    env["PODBAKE_CONFIG"] = str(config)
    with subprocess.Popen(BOOT, env=env, stderr=subprocess.PIPE, text=True) as init:
        assert "started as user" in init.stderr.readline()
        init.terminate()
        assert init.wait(60) == 0


def test_home_and_temporary_files_move_to_the_data_folder(tmp_path):
    environ = {"PODBAKE_DATA": str(tmp_path), "HOME": "/proc/none", "TMPDIR": "/proc/none"}
    changes = writable_environment(environ)
    assert changes == {"HOME": f"{tmp_path}/home", "TMPDIR": f"{tmp_path}/tmp", "USER": "podbake"}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["home", "tmp"]


@pytest.mark.slow
def test_server_imports_nothing_that_only_a_request_needs():
    listing = "import sys, podbake.runtime.api; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", listing], text=True).split()
    assert "fastapi" in loaded
    assert not {"pypdfium2", "jsonschema", "stdnum", "rich", "typer", "httpx"} & set(loaded)
