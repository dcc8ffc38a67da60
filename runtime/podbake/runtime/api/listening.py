"""The port, its certificate, and the server on it."""

import ipaddress
import socket
import ssl
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from podbake.core.errors import InputError
from podbake.runtime.pages import as_file
from podbake.runtime.settings import Settings

_KEEP_ALIVE_S = 75  # longer than proxies and clients hold an idle connection


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """uvicorn would close the port at once, and jobs are still polled while draining."""
        return nullcontext()


def http_server(app: ASGIApp, **options: Any) -> uvicorn.Server:
    """A quiet server that leaves signals to its caller. `options` are uvicorn.Config's."""
    quiet: dict[str, Any] = {"log_config": None, "access_log": False, "server_header": False}
    return _Server(
        uvicorn.Config(app, ws="none", timeout_keep_alive=_KEEP_ALIVE_S, **quiet, **options)
    )


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server(
            (host, port), family=family, backlog=2048, dualstack_ipv6=host == "::"
        )
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host} port {port}: {(error.strerror or '').partition(' (')[0]}",
            "Choose another with --host and --port, or PODBAKE_HOST and PODBAKE_PORT.",
        ) from error
    # Inherited by each connection; without it a small reply waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def beyond_loopback(address: str) -> bool:
    return not ipaddress.ip_address(address).is_loopback


def _pem(value: str) -> bytes | Path:
    # Forms that take a variable on one line leave \n in place of each line break.
    return (value.replace("\\n", "\n") + "\n").encode() if "-----BEGIN" in value else Path(value)


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    if not settings.tls_cert and not settings.tls_key:
        return None
    hint = "Set PODBAKE_TLS_CERT and PODBAKE_TLS_KEY to a matching pair, as PEM text or files."
    if not settings.tls_cert or not settings.tls_key:
        raise InputError("HTTPS needs both a certificate and its key", hint)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    # Files in memory: the key never reaches a disk.
    with as_file(_pem(settings.tls_cert)) as cert, as_file(_pem(settings.tls_key)) as key:
        try:
            context.load_cert_chain(cert, key, password=lambda: "")
        except OSError as error:
            raise InputError(
                f"The TLS certificate cannot be used: {error.strerror}", hint
            ) from error
    return context
