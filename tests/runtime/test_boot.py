"""The entrypoint on this host. image/test_boot.py has it as a container's process 1."""

import os
import shlex
import signal
import subprocess
import sys

import pytest

from podbake.runtime.boot.__main__ import driver_environment, link_weights, writable_environment
from tests.support.model_server import COMMAND
from tests.support.pod import BOOT, eventually, pod_process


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


def test_a_mounted_driver_comes_after_the_users_own_paths_and_only_once(tmp_path):
    environ = {"LD_LIBRARY_PATH": "/own", "PATH": "/bin"}
    assert driver_environment(environ, str(tmp_path)) == {}
    for folder in ("lib64", "bin"):
        (tmp_path / folder).mkdir()
    changes = driver_environment(environ, str(tmp_path))
    assert changes == {"LD_LIBRARY_PATH": f"/own:{tmp_path}/lib64", "PATH": f"/bin:{tmp_path}/bin"}
    assert driver_environment(changes, str(tmp_path)) == {}
    # An empty entry would name the working folder.
    assert driver_environment({}, str(tmp_path))["LD_LIBRARY_PATH"] == f"{tmp_path}/lib64"


def test_weights_show_in_the_folder_that_stands_in_for_a_volume(tmp_path):
    volume, stand_in = tmp_path / "volume", tmp_path / "stand-in"
    hub = "home/.cache/huggingface/hub"
    weights = ("models/granite/config.json", "downloads/doctr/det.pt", f"{hub}/model/blobs/0a")
    for name in (*weights, f"{hub}/.locks/0a.lock"):
        (volume / name).parent.mkdir(parents=True)
        (volume / name).write_text(name)
    stand_in.mkdir()
    before = {"PODBAKE_DATA": str(volume), "HOME": f"{volume}/home"}
    for _boot in range(2):
        link_weights(before, {"PODBAKE_DATA": str(stand_in), "HOME": f"{stand_in}/home"})
    assert tuple((stand_in / name).read_text() for name in weights) == weights
    # A library can still take its locks, and download what the volume lacks.
    assert not (stand_in / hub / ".locks").exists()
    assert (stand_in / "downloads/doctr").resolve().is_relative_to(stand_in)


@pytest.mark.slow
def test_the_log_says_ready_once_a_slow_model_has_loaded_though_nobody_asks(tmp_path):
    command = shlex.join([*COMMAND, "--load-until", str(tmp_path / "loaded")])
    env = {"PODBAKE_VLLM_MODEL": "org/text", "PODBAKE_VLLM_COMMAND": command}
    with pod_process(tmp_path, env | {"PODBAKE_VLLM_PRELOAD": "true"}, BOOT) as pod:
        eventually(lambda: "] waiting: not ready: The model server" in pod.log)
        assert "] ready" not in pod.log
        (tmp_path / "loaded").touch()
        eventually(lambda: "] ready\n" in pod.log)
        assert pod.log.count("not ready") == 1 and pod.client.get("/readyz").is_success


@pytest.mark.slow
def test_server_imports_nothing_that_only_a_request_needs():
    listing = "import sys, podbake.runtime.api; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", listing], text=True).split()
    assert "fastapi" in loaded
    assert not {"pypdfium2", "jsonschema", "stdnum", "rich", "typer", "httpx"} & set(loaded)
