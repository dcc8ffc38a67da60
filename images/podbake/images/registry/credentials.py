"""What `docker login` stored: config.json and its credential helpers.

The Docker SDK reads these too, but importing it costs more than a small push does.
"""

import base64
import json
import os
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
