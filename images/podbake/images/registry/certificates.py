"""Whom to trust for a registry: the system's authorities, and those in Docker's certs.d."""

import ssl
from pathlib import Path

from podbake.core.errors import InputError
from podbake.images.registry.credentials import config_folder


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
