"""Running uv with the user's sources."""

import os
import ssl
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from uv import find_uv_bin

from podbake.core.errors import InputError, PodbakeError
from podbake.core.text import redact
from podbake.resolver.sources import Sources

if TYPE_CHECKING:  # scripts/setup-venv runs this module before pydantic is installed.
    from podbake.core.platform import Platform


class UvError(PodbakeError):
    """uv failed; the message is what it said, without credentials."""


def _trust_bundle(certificates: Sequence[str], scratch: Path) -> Path:
    """uv takes one file of certificates, and pip's would otherwise replace the system's."""
    system = ssl.get_default_verify_paths().openssl_cafile
    parts = [Path(system).read_bytes()] if Path(system).is_file() else []
    for path in map(Path, certificates):
        if not path.exists():
            raise InputError(
                f"{path}: no such certificate file", "Correct pip's `cert` or SSL_CERT_FILE."
            )
        files = sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]
        parts += [file.read_bytes() for file in files]
    bundle = scratch / "certificates.pem"
    bundle.write_bytes(b"\n".join(parts))
    return bundle


def _environment(sources: Sources, scratch: Path) -> dict[str, str]:
    """Addresses go by the environment: any user can read a command line."""
    environment = {"UV_SYSTEM_CERTS": "1", **os.environ, "NO_COLOR": "1", "UV_NO_WRAP": "1"}
    # A lock follows its profile, not the constraints or backend of whoever runs podbake.
    for name in ("UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE", "UV_TORCH_BACKEND", "UV_FIND_LINKS"):
        environment.pop(name, None)
    for index in sources.pip_indexes:
        if index.default:
            environment["UV_DEFAULT_INDEX"] = index.url
        else:
            earlier = environment.get("UV_EXTRA_INDEX_URL", "")
            environment["UV_EXTRA_INDEX_URL"] = f"{earlier} {index.url}".strip()
            if all(index.default for index in sources.uv_indexes):
                # As pip does. Indexes that were set for uv keep uv's stricter rule.
                environment.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")
    links = (link if "://" in link else Path(link).as_uri() for link in _existing_links(sources))
    settings = {
        "UV_FIND_LINKS": ",".join(link.replace(",", "%2C") for link in links),
        "UV_INSECURE_HOST": " ".join(sources.insecure_hosts),
        "UV_KEYRING_PROVIDER": "subprocess" if sources.keyring else None,
        "SSL_CLIENT_CERT": sources.client_certificate,
        "HTTP_PROXY": sources.proxy,
        "HTTPS_PROXY": sources.proxy,
    }
    if sources.certificates:
        settings["SSL_CERT_FILE"] = str(_trust_bundle(sources.certificates, scratch))
    return environment | {name: value for name, value in settings.items() if value}


def _existing_links(sources: Sources) -> list[str]:
    """pip passes over a folder that is not there; uv would stop."""
    return [link for link in sources.find_links if "://" in link or Path(link).exists()]


def index_options(sources: Sources) -> list[str]:
    return ["--no-index"] if sources.no_index else []


def target_options(target: "Platform") -> list[str]:
    python = target.python_full_version if target.python_patch else target.python
    return ["--python-version", python, "--python-platform", target.platform]


def run_uv(
    arguments: Sequence[str | Path],
    sources: Sources,
    *,
    stdin: str = "",
    extra_environment: dict[str, str] | None = None,
    show_log: bool = False,
) -> str:
    """What uv printed on stdout. With `show_log`, its stderr is this process's."""
    with tempfile.TemporaryDirectory(prefix="podbake-") as scratch:
        result = subprocess.run(
            [find_uv_bin(), *arguments],
            env=_environment(sources, Path(scratch)) | (extra_environment or {}),
            input=stdin,
            stdout=subprocess.PIPE,
            stderr=None if show_log else subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
    if result.returncode:
        said = redact(result.stderr or "").strip().removeprefix("error: ")
        raise UvError(said or f"uv ended with status {result.returncode}")
    return result.stdout
