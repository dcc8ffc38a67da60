"""A private Docker engine that leaves the host's networking alone."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

NO_NETWORK_CHANGES = (
    "--bridge=none",
    "--iptables=false",
    "--ip6tables=false",
    "--ip-forward=false",
    "--ip-masq=false",
)


@dataclass(frozen=True)
class Engine:
    host: str  # for DOCKER_HOST
    pid: int
    folder: Path


def wait_until(condition, process, log, seconds=180):
    """Wait for a server that was just started; if it gives up, fail with its log."""
    deadline = time.monotonic() + seconds
    while not condition():
        if process.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"{process.args[0]} did not start:\n{log.read_text()[-3000:]}")
        time.sleep(0.05)


def stop(process):
    process.terminate()
    try:
        process.wait(90)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _answers(path):
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(5)
        try:
            client.connect(str(path))
            client.sendall(b"GET /_ping HTTP/1.0\r\n\r\n")
            return b" 200 " in client.recv(64)
        except OSError:
            return False


@contextmanager
def docker_engine(folder=None):
    """Start an empty engine, which has no bridge; afterwards end it and remove its data."""
    dockerd = shutil.which("dockerd", path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    assert dockerd, "dockerd is missing: apt-get install docker.io"
    assert os.geteuid() == 0, "only root can start a Docker engine"
    # Not under pytest's tmp_path: a socket's path holds at most 104 bytes.
    folder = Path(folder or tempfile.mkdtemp(prefix="dockerd-", dir="/tmp"))
    folder.mkdir(parents=True, exist_ok=True)
    address, log, settings = folder / "docker.sock", folder / "log", folder / "daemon.json"
    settings.write_text("{}")
    command = [
        dockerd,
        f"--config-file={settings}",
        f"--data-root={folder}/data",
        f"--exec-root={folder}/exec",
        f"--pidfile={folder}/pid",
        f"--host=unix://{address}",
        # Where the host runs a containerd, the engine uses it: keep apart from the host's Docker.
        f"--containerd-namespace=tests-{os.getpid()}",
        f"--containerd-plugins-namespace=tests-{os.getpid()}-plugins",
        "--shutdown-timeout=5",
        *NO_NETWORK_CHANGES,
    ]
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        wait_until(lambda: _answers(address), process, log)
        yield Engine(f"unix://{address}", process.pid, folder)
    finally:
        stop(process)
        _unmount_below(folder)
        shutil.rmtree(folder, ignore_errors=True)


def _unmount_below(folder):
    """The engine leaves the host network's namespace mounted in its folder."""
    points = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
    for point in reversed(points):
        if Path(point).is_relative_to(folder):
            subprocess.run(["umount", point], check=False)
