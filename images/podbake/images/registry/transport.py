"""Single HTTP exchanges over kept connections.

On http.client, because importing httpx costs more CPU than a push of one layer.
"""

import base64
import http.client
import select
import ssl
import string
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, Self
from urllib.parse import quote, unquote, urlsplit

from podbake.core.version import __version__
from podbake.images.registry.certificates import certificate_folders, tls_context
from podbake.images.registry.errors import Interrupted, RegistryError
from podbake.images.registry.reference import is_loopback

_CONNECT_TIMEOUT = 30
# A registry may take minutes to commit a blob of several gigabytes.
_SILENCE_TIMEOUT = 300
_NETWORK_ERRORS = (OSError, http.client.HTTPException)


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def origin_of(url: str) -> Origin:
    try:
        parts = urlsplit(url)
        port = parts.port or (443 if parts.scheme == "https" else 80)
        host = (parts.hostname or "").encode("idna").decode()
    except ValueError:
        host = ""
    if not host or " " in host or not host.isprintable() or parts.scheme not in ("http", "https"):
        raise RegistryError("the registry pointed to something that is not an HTTP address")
    return Origin(parts.scheme, host, port)


def require_safe(origin: Origin, registry_host: str) -> None:
    """Plain HTTP only where nothing leaves this machine, and no other machine asked for it."""
    if origin.scheme == "http" and not (is_loopback(origin.host) and is_loopback(registry_host)):
        raise RegistryError(
            f"{registry_host} pointed to {origin} over plain HTTP",
            "Only a registry on loopback may do without TLS. If it is behind a proxy that ends "
            "TLS, have that proxy send X-Forwarded-Proto.",
        )


def _broken(origin: Origin, error: Exception) -> Interrupted:
    # Only an OSError's text is known not to quote an address, which may be signed.
    cause = (error.strerror or error) if isinstance(error, OSError) else type(error).__name__
    return Interrupted(f"the connection to {origin} broke: {cause}")


class Response:
    """An answer whose body is yet to be read. Closing it frees its connection."""

    def __init__(
        self,
        url: str,
        raw: http.client.HTTPResponse,
        connection: http.client.HTTPConnection,
        pool: list[http.client.HTTPConnection] | None,
    ) -> None:
        self.url, self.status, self.headers = url, raw.status, raw.headers
        self._raw, self._connection, self._pool = raw, connection, pool

    def read(self, size: int) -> bytes:
        """Up to `size` bytes; none once the body has ended."""
        try:
            chunk = self._raw.read(size)
        except _NETWORK_ERRORS as error:
            raise _broken(origin_of(self.url), error) from None
        if not chunk and self._raw.length:
            raise _broken(origin_of(self.url), ConnectionError("the answer was cut short"))
        return chunk

    def read_all(self, limit: int) -> bytes:
        content = b""
        while chunk := self.read(limit + 1 - len(content)):
            if len(content := content + chunk) > limit:
                raise RegistryError(f"{origin_of(self.url)} sent a document of over {limit} bytes")
        return content

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        raw = self._raw
        try:
            if raw.length is not None and raw.length <= 1 << 16:
                raw.read()
        except _NETWORK_ERRORS:
            self._pool = None
        if self._pool is not None and raw.isclosed() and not raw.will_close:
            self._pool.append(self._connection)
        else:
            raw.close()
            self._connection.close()


class Transport:
    """Safe to use from several threads."""

    def __init__(self, registry: str) -> None:
        self._registry = registry
        self.host = origin_of(f"https://{registry}").host
        self._idle: dict[Origin, list[http.client.HTTPConnection]] = {}
        self._reached: set[Origin] = set()
        self._context: ssl.SSLContext | None = None
        self._lock = threading.Lock()
        # A pulled image keeps its transport for as long as its layers may be opened.
        weakref.finalize(self, _close_all, self._idle)

    def send(
        self, method: str, url: str, headers: Mapping[str, str], body: Iterable[bytes] = ()
    ) -> Response:
        origin, parts = origin_of(url), urlsplit(url)
        require_safe(origin, self.host)
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        pool = self._idle.setdefault(origin, [])
        connection = _take(pool) or self._connect(origin)
        with _closed_on_error(connection):
            connection.putrequest(method, quote(target, string.punctuation))
            for name, value in {"User-Agent": f"podbake/{__version__}", **headers}.items():
                connection.putheader(name, value)
            whole = _write(connection, body)
            try:
                # Also after a failed write: the registry may have refused early, and said why.
                raw = connection.getresponse()
            except _NETWORK_ERRORS as error:
                raise _broken(origin, error) from None
            return Response(url, raw, connection, pool if whole else None)

    def _connect(self, origin: Origin) -> http.client.HTTPConnection:
        connection = self._new_connection(origin)
        try:
            with _closed_on_error(connection):
                connection.connect()
        except ssl.SSLCertVerificationError as error:
            raise RegistryError(
                f"the certificate of {origin} is not trusted: {error.verify_message}",
                f"Put its authority's in {certificate_folders(self._registry)[0]}/ca.crt, "
                "or in the file that SSL_CERT_FILE names.",
            ) from None
        except _NETWORK_ERRORS as error:
            if origin in self._reached or isinstance(error, ConnectionResetError | ssl.SSLEOFError):
                raise _broken(origin, error) from None
            raise RegistryError(
                f"cannot reach {origin}: {getattr(error, 'strerror', None) or error}",
                "Check the address, and HTTPS_PROXY if you need one. "
                "Only a registry on loopback may do without TLS.",
            ) from None
        self._reached.add(origin)
        connection.sock.settimeout(_SILENCE_TIMEOUT)
        return connection

    def _new_connection(self, origin: Origin) -> http.client.HTTPConnection:
        if origin.scheme == "http":
            return http.client.HTTPConnection(origin.host, origin.port, _CONNECT_TIMEOUT)
        with self._lock:
            self._context = self._context or tls_context(self._registry)
        proxy, proxy_headers = _proxy_for(origin)
        _, host, port = proxy or origin
        connection = http.client.HTTPSConnection(
            host, port, timeout=_CONNECT_TIMEOUT, context=self._context
        )
        if proxy:
            connection.set_tunnel(origin.host, origin.port, proxy_headers)
        return connection


def _proxy_for(origin: Origin) -> tuple[Origin | None, dict[str, str]]:
    if is_loopback(origin.host):
        return None, {}
    from urllib.request import getproxies, proxy_bypass

    if not (address := getproxies().get("https")) or proxy_bypass(str(origin)):
        return None, {}
    address = address if "://" in address else f"http://{address}"
    try:
        proxy = origin_of(address)
    except RegistryError:
        proxy = None
    if not proxy or proxy.scheme != "http":
        raise RegistryError("HTTPS_PROXY is not usable", "Write it as http://host:port.")
    parts = urlsplit(address)
    login = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode())
    return proxy, {"Proxy-Authorization": f"Basic {login.decode()}"} if parts.username else {}


def _write(connection: http.client.HTTPConnection, body: Iterable[bytes]) -> bool:
    """Whether all was sent. An error in reading the body is not the network's, and is raised."""
    try:
        connection.endheaders()
    except _NETWORK_ERRORS:
        return False
    for chunk in body:
        try:
            connection.send(chunk)
        except _NETWORK_ERRORS:
            return False
    return True


def _take(pool: list[http.client.HTTPConnection]) -> http.client.HTTPConnection | None:
    while True:
        try:
            connection = pool.pop()
        except IndexError:
            return None
        poller = select.poll()
        poller.register(connection.sock, select.POLLIN)
        if not poller.poll(0):  # an idle connection is readable only once it has been closed
            return connection
        connection.close()


def _close_all(idle: Mapping[Origin, list[http.client.HTTPConnection]]) -> None:
    for pool in idle.values():
        for connection in pool:
            connection.close()


@contextmanager
def _closed_on_error(connection: http.client.HTTPConnection) -> Iterator[None]:
    try:
        yield
    except BaseException:
        connection.close()
        raise
