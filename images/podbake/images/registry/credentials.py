"""What Docker keeps for a registry: logins, credential helpers, and certificates in certs.d.

The Docker SDK reads these too, but importing it costs more than a small push does.
"""

import base64
import json
import os
import ssl
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from podbake.core.errors import InputError, PodbakeError
from podbake.core.files import read_text
from podbake.images.registry.reference import DOCKER_HUB, canonical_registry

_HUB_KEY = "https://index.docker.io/v1/"


@dataclass(frozen=True)
class Credentials:
    username: str = ""
    password: str = field(default="", repr=False)
    identity_token: str = field(default="", repr=False)  # an OAuth 2 refresh token

    @property
    def basic(self) -> str:
        return base64.b64encode(f"{self.username}:{self.password}".encode()).decode()


def config_folder() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")


def find_credentials(registry: str) -> Credentials | None:
    path = config_folder() / "config.json"
    if not path.exists() or not (text := read_text(path)).strip():
        return None
    hint = f"Correct or remove it, then run `docker login {registry}`."
    try:
        config = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not JSON: {error.msg}", hint) from None
    try:
        helper = _entry(config.get("credHelpers"), registry) or config.get("credsStore")
        found = _ask_helper(helper, registry) if helper else None
        return found or _stored(_entry(config.get("auths"), registry) or {})
    except (AttributeError, TypeError, ValueError):
        # Not chained: the cause may quote the password.
        raise InputError(
            f"{path}: the entry for {registry} is not in Docker's form", hint
        ) from None


def _entry(table: dict[str, Any] | None, registry: str) -> Any:
    """Keys are hosts or, from older clients, addresses such as https://host/v1/."""
    if table and registry in table:
        return table[registry]
    for key, value in (table or {}).items():
        if canonical_registry(key.split("://")[-1].split("/")[0]) == registry:
            return value
    return None


def _stored(entry: dict[str, Any]) -> Credentials | None:
    username, password = entry.get("username", ""), entry.get("password", "")
    if entry.get("auth"):
        username, password = base64.b64decode(entry["auth"]).decode().split(":", 1)
    token = entry.get("identitytoken", "")
    return Credentials(str(username), str(password), str(token)) if username or token else None


def _ask_helper(helper: str, registry: str) -> Credentials | None:
    program = "docker-credential-" + helper
    hint = f"Make `{program} get` work, or take it out of {config_folder() / 'config.json'}."
    server = _HUB_KEY if registry == DOCKER_HUB else registry
    try:
        done = subprocess.run(
            [program, "get"], input=server.encode(), capture_output=True, timeout=120, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = getattr(error, "strerror", "no answer in time")
        raise PodbakeError(f"the credential helper {program} did not run: {cause}", hint) from None
    if done.returncode and b"credentials not found" in (done.stdout + done.stderr).lower():
        return None
    # Its output is never shown: it may hold the secret.
    if done.returncode:
        raise PodbakeError(f"{program} failed for {registry} (status {done.returncode})", hint)
    try:
        answer = json.loads(done.stdout)
        username, secret = str(answer["Username"]), str(answer["Secret"])
    except (ValueError, KeyError, TypeError):
        raise PodbakeError(f"{program} gave no Username and Secret for {registry}", hint) from None
    if username == "<token>":
        return Credentials(identity_token=secret)
    return Credentials(username, secret) if secret else None


def certificate_folders(registry: str) -> list[Path]:
    roots = (config_folder(), Path.home() / ".config" / "docker", Path("/etc/docker"))
    return [root / "certs.d" / registry for root in roots]


def tls_context(registry: str) -> ssl.SSLContext:
    context = ssl.create_default_context()  # heeds SSL_CERT_FILE and SSL_CERT_DIR
    # Python 3.13 turned this on; it rejects company authorities that Docker accepts.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    defaults = ssl.get_default_verify_paths()
    if not defaults.cafile and not defaults.capath:  # python.org's build for macOS
        import certifi

        context.load_verify_locations(certifi.where())
    for folder in certificate_folders(registry):
        for path in _files(folder):
            try:
                if path.suffix == ".crt":
                    # As text, so that a byte order mark or a note above it does no harm.
                    context.load_verify_locations(cadata=path.read_text("ascii", "ignore"))
                elif path.suffix == ".cert":
                    context.load_cert_chain(path, path.with_suffix(".key"), password="")
            except (OSError, ValueError) as error:
                raise InputError(
                    f"{path}: not usable as a certificate ({error})",
                    "A .crt file holds an authority, a .cert and its .key a client; all are PEM.",
                ) from error
    return context


def _files(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:  # absent, or /etc/docker is closed to this user
        return []
