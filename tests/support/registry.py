"""Debian's docker-registry on loopback: open, or with TLS and a password or tokens."""

import base64
import json
import os
import re
import socket
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support import free_port
from tests.support.docker import stop, wait_until

USER, PASSWORD = "baker", "pa:ss wörd/7"
# A name that is not loopback's, for tests that reach the registry through a proxy of their own.
PROXIED_NAME = "registry.test"


@dataclass(frozen=True)
class Certificate:
    """Self-signed, so it is its own authority."""

    path: Path
    key: Path


def new_certificate(folder, name):
    certificate = Certificate(folder / f"{name}.crt", folder / f"{name}.key")
    names = f"subjectAltName=IP:127.0.0.1,DNS:localhost,DNS:{PROXIED_NAME}"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
    command += ["-subj", f"/CN={name}", "-addext", names]
    command += ["-keyout", certificate.key, "-out", certificate.path]
    subprocess.run(command, check=True, capture_output=True)
    return certificate


@dataclass(frozen=True)
class Registry:
    port: int
    pid: int
    folder: Path
    certificate: Certificate | None

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def blob_path(self, digest):
        name = digest.removeprefix("sha256:")
        return self.folder / "data/docker/registry/v2/blobs/sha256" / name[:2] / name / "data"

    def stored_blobs(self):
        """The size of each blob and manifest that it holds, by digest."""
        paths = self.folder.glob("data/docker/registry/v2/blobs/sha256/*/*/data")
        return {f"sha256:{path.parent.name}": path.stat().st_size for path in paths}

    def bytes_served(self):
        """The bodies of all answers to GET so far, by its access log."""
        log = (self.folder / "log").read_text()
        return sum(map(int, re.findall(r'"GET \S+ HTTP/[\d.]+" 20[06] (\d+)', log)))

    def trust(self, docker_config, address=None):
        folder = docker_config / "certs.d" / (address or self.address)
        folder.mkdir(parents=True)
        (folder / "ca.crt").write_bytes(self.certificate.path.read_bytes())
        return folder


def log_in(docker_config, address, password=PASSWORD):
    """What `docker login` writes."""
    entry = {"auth": base64.b64encode(f"{USER}:{password}".encode()).decode()}
    (docker_config / "config.json").write_text(json.dumps({"auths": {address: entry}}))


def password_auth(folder):
    path = folder / "htpasswd"
    subprocess.run(["htpasswd", "-Bbc", path, USER, PASSWORD], check=True, capture_output=True)
    return {"htpasswd": {"realm": "tests", "path": str(path)}}


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def registry_server(folder, *, tls=False, auth=None, client_authority=None):
    folder.mkdir(parents=True, exist_ok=True)
    port, log = free_port(), folder / "log"
    http = {"addr": f"127.0.0.1:{port}", "secret": "tests"}
    certificate = new_certificate(folder, "server") if tls else None
    if certificate:
        http["tls"] = {"certificate": str(certificate.path), "key": str(certificate.key)}
    if client_authority:
        http["tls"]["clientcas"] = [str(client_authority.path)]
    settings = {
        "version": 0.1,
        "log": {"level": "error"},
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": http,
        **({"auth": auth} if auth else {}),
    }
    (folder / "config.yml").write_text(json.dumps(settings))
    with log.open("wb") as output:
        command = ["docker-registry", "serve", folder / "config.yml"]
        # It would take any REGISTRY_* variable for a setting.
        env = {"PATH": os.environ["PATH"]}
        process = subprocess.Popen(command, env=env, stdout=output, stderr=output)
    try:
        wait_until(lambda: _listens(port), process, log)
        yield Registry(port, process.pid, folder, certificate)
    finally:
        stop(process)
