"""A real Ray cluster of two nodes, in a network of its own that has nothing but loopback."""

import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.batch import wait_for

ADDRESS = "127.0.0.1:6379"
_HOLD = 'ip link set lo up && mount --bind "$0" /etc/nsswitch.conf && echo up && exec cat'
_HIDE = 'mount -t tmpfs none "$0" && exec "$@"'
# With this at 0, Ray takes loopback as its address and seeks no route to a public one. But a node
# joins a cluster only with it at 1, so `ray start` alone is given 1, and is told its address.
_CLUSTER_MODE = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
_RAY = f"""import os
os.environ["{_CLUSTER_MODE}"] = "1"
from ray._private import services
from ray.scripts.scripts import main
assert services.node_ip_address_from_perspective
services.node_ip_address_from_perspective = lambda address=None: "127.0.0.1"
os.environ["{_CLUSTER_MODE}"] = "0"
main()"""


class Cluster:
    def __init__(self, stack, home, cwd, hidden):
        self._stack, self._home, self._hidden = stack, home, hidden
        # Ray looks up the names of its own addresses; no name server need hear of it.
        (names := home / "nsswitch.conf").write_text("passwd: files\nhosts: files\n")
        holder = subprocess.Popen(
            ["unshare", "--map-root-user", "--net", "--mount", "sh", "-c", _HOLD, names],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        stack.enter_context(holder)
        assert holder.stdout.readline() == b"up\n"
        self.prefix = [
            *("nsenter", f"-t{holder.pid}", "--user", "--net", "--mount", "--preserve-credentials"),
            *("env", "-C", cwd),
        ]
        # Without this file, the head asks cloud metadata services where it runs, even with
        # usage statistics off.
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        self.env = {
            "HOME": str(home),
            "RAY_TMPDIR": str(home),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            _CLUSTER_MODE: "0",
        }

    def start_node(self, *options, env, tries=3):
        """A node with one core, which cannot see the hidden folder."""
        head = "--head" in options
        log = self._home / f"node-{head}.log"
        command = [
            *(*self.prefix, "unshare", "--mount"),
            *(() if head else ("--pid", "--kill-child", "--mount-proc")),
            *("sh", "-c", _HIDE, self._hidden),
            *(sys.executable, "-c", _RAY, "start", "--block", "--disable-usage-stats"),
            *("--node-ip-address=127.0.0.1", "--num-cpus=1", "--object-store-memory=100000000"),
            *options,
        ]
        with log.open("wb") as output:
            node = subprocess.Popen(
                command,
                env=os.environ | env | self.env | {"PYTHONUNBUFFERED": "1"},
                stdout=output,
                stderr=output,
            )
        self._stack.callback(stop_node, node)
        wait_for(lambda: "runtime started" in log.read_text() or node.poll() is not None)
        # Ray allows a node 30 s to start, which a loaded machine can miss.
        if tries > 1 and "timed out during startup" in log.read_text():
            stop_node(node)
            return self.start_node(*options, env=env, tries=tries - 1)
        assert node.poll() is None, log.read_text()
        return node


def stop_node(node):
    """As a power cut would."""
    if node.poll() is None:
        root = psutil.Process(node.pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    node.wait()


@contextmanager
def two_nodes(cwd, hidden, env, *options):
    """Yields the cluster and its second node."""
    with ExitStack() as stack:
        # Not pytest's folder, whose path is too long for Ray's sockets.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        cluster = Cluster(stack, home, cwd, hidden)
        cluster.start_node("--head", "--port=6379", "--include-dashboard=false", *options, env=env)
        yield cluster, cluster.start_node(f"--address={ADDRESS}", *options, env=env)
