"""Running uv with the user's sources."""

import os
import re
import ssl
import subprocess
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uv import find_uv_bin

from podbake.core.errors import InputError, PodbakeError
from podbake.core.files import read_toml
from podbake.core.text import redact
from podbake.resolver.sources import Index, Sources

if TYPE_CHECKING:  # scripts/setup-venv runs this module before pydantic is installed.
    from podbake.core.platform import Platform

_REQUEST = "podbake-request"


class UvError(PodbakeError):
    """uv failed; the message is what it said, without credentials."""

    output = ""  # with what came before its error, such as a build's log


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
            if all(each.default for each in (*sources.uv_indexes, *sources.project_indexes)):
                # As pip does. Indexes that were set for uv keep uv's stricter rule.
                environment.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")
    links = (link if "://" in link else Path(link).as_uri() for link in _existing_links(sources))
    settings = {
        "UV_FIND_LINKS": ",".join(link.replace(",", "%2C") for link in links),
        "UV_INSECURE_HOST": " ".join(sources.insecure_hosts),
        "UV_KEYRING_PROVIDER": "subprocess" if sources.keyring else None,
        "UV_OFFLINE": "1" if sources.offline else None,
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
        output = redact(result.stderr or "").strip()
        said = re.split(r"^error: ", output, maxsplit=1, flags=re.MULTILINE)[-1]  # past warnings
        said = said.replace(f"{_REQUEST} depends on", "you require")
        error = UvError(said or f"uv ended with status {result.returncode}")
        error.output = output or error.message
        raise error
    return result.stdout


def _index_table(index: Index, explicit: bool = False) -> dict[str, Any]:
    table = {"url": index.url, "name": index.name, "default": index.default}
    table |= {"explicit": explicit or index.explicit, "format": index.flat and "flat"}
    return {key: value for key, value in table.items() if value}


def run_uv_apart(
    arguments: Sequence[str | Path],
    sources: Sources,
    *,
    stdin: str = "",
    bound: Collection[str] = (),
    metadata: Sequence[dict[str, Any]] = (),
    extra_environment: dict[str, str] | None = None,
    show_log: bool = False,
) -> str:
    """`run_uv` in a project of podbake's making, so that the working folder's has no say.

    `pip compile` is also asked for the packages `bound`, each from its index in `sources.bound`.
    """
    import tomli_w

    chosen = {name: sources.bound[name] for name in sorted(bound)}
    indexes = {index.name: _index_table(index, explicit=True) for index in chosen.values()}
    general = [_index_table(index) for index in sources.project_indexes if not index.explicit]
    indexes |= {table.get("name", table["url"]): table for table in general}
    settings = {"index": list(indexes.values()), "dependency-metadata": list(metadata)}
    bindings = {name: {"index": index.name} for name, index in chosen.items()}
    document = {
        "project": {"name": _REQUEST, "version": "0", "dependencies": list(chosen)},
        "tool": {"uv": {**settings, "sources": bindings, "workspace": {}}},
    }
    environment = dict(extra_environment or {})
    with tempfile.TemporaryDirectory(prefix="podbake-") as scratch:
        request = Path(scratch, "pyproject.toml")
        request.write_text(tomli_w.dumps(document), encoding="utf-8")
        own_file = os.environ.get("UV_CONFIG_FILE")
        if metadata and (own_file or os.environ.get("UV_NO_CONFIG")):
            # uv then reads no project's settings.
            merged = read_toml(Path(own_file)) if own_file else {}
            merged["dependency-metadata"] = [*metadata, *merged.get("dependency-metadata", ())]
            environment["UV_CONFIG_FILE"] = f"{scratch}/settings.toml"
            Path(scratch, "settings.toml").write_text(tomli_w.dumps(merged), encoding="utf-8")
        return run_uv(
            [*arguments, "--project", scratch, *([request] if chosen else [])],
            sources,
            stdin=stdin,
            extra_environment=environment,
            show_log=show_log,
        )
