"""HTTP for registries, on urllib3: proxies, redirects, retries, and what can go wrong."""

import ssl
import string
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from http.client import HTTPException, HTTPMessage
from typing import Any, NamedTuple, Self, TypeVar
from urllib.parse import quote, unquote, urlencode, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import HTTPError

from podbake.core.errors import PodbakeError
from podbake.core.version import __version__
from podbake.images.registry.credentials import Credentials, certificate_folders, tls_context
from podbake.images.registry.reference import is_loopback

T = TypeVar("T")
# Called once for each time that a request is sent.
Body = Callable[[], Iterable[bytes]]

PAUSES = (0.0, 0.5, 2.0, 5.0, 10.0)
_LONGEST_PAUSE = 60
_MOST_REDIRECTS = 10
_CONNECT_TIMEOUT = 30
# A registry may take minutes to commit a blob of several gigabytes.
_SILENCE_TIMEOUT = 300
_KEPT_CONNECTIONS = 8


class RegistryError(PodbakeError):
    """The registry refused, or sent something wrong."""

    def __init__(
        self, message: str, hint: str = "", *, status: int = 0, codes: tuple[str, ...] = ()
    ) -> None:
        super().__init__(message, hint)
        self.status = status
        self.codes = codes  # such as "BLOB_UNKNOWN"


class Interrupted(RegistryError):
    """The connection broke or the registry is busy: another try may succeed."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message, "Run it again; layers that arrived whole are not moved twice.")
        self.retry_after = retry_after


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


def _cause(error: BaseException) -> str:
    """Only an OSError's text is known not to quote an address, which may be signed."""
    if isinstance(error, HTTPError) and (inner := error.__cause__ or error.__context__):
        return _cause(inner)
    return str(error.strerror or error) if isinstance(error, OSError) else type(error).__name__


def _broken(origin: Origin, error: BaseException) -> Interrupted:
    return Interrupted(f"the connection to {origin} broke: {_cause(error)}")


class Response:
    """An answer whose body is yet to be read. Closing it frees its connection."""

    def __init__(self, url: str, raw: Any, connection: Any = None, pool: object = None) -> None:
        if connection:  # `raw` is http.client's; its connection is closed, not pooled
            raw = urllib3.HTTPResponse(
                raw, raw.headers.items(), raw.status, preload_content=False, connection=connection
            )
        self._raw: urllib3.HTTPResponse = raw
        self.status: int = raw.status
        self.url, self.headers = url, HTTPMessage()
        for name, value in raw.headers.items():
            self.headers[name] = value

    def read(self, size: int) -> bytes:
        """Up to `size` bytes; none once the body has ended."""
        try:
            return self._raw.read(size, decode_content=False)
        except HTTPError as error:
            raise _broken(origin_of(self.url), error) from None

    def read_all(self, limit: int) -> bytes:
        content = b""
        while chunk := self.read(limit + 1 - len(content)):
            if len(content := content + chunk) > limit:
                raise RegistryError(f"{origin_of(self.url)} sent a document of over {limit} bytes")
        return content

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        if (left := self._raw.length_remaining) is not None and left <= 1 << 16:
            self._raw.drain_conn()
        self._raw.close()
        self._raw.release_conn()


# urllib3 reports every OSError alike. These two pass through it, holding their cause.
class _NotConnected(Exception):
    pass


class _BodyUnreadable(Exception):
    pass


class _Connection(HTTPConnection):
    def connect(self) -> None:
        try:
            super().connect()
        except (OSError, HTTPException, HTTPError) as error:
            raise _NotConnected(error) from None

    def request(self, method: str, url: str, *arguments: Any, **options: Any) -> None:
        self.timeout = _SILENCE_TIMEOUT  # urllib3 would send the body under the connect timeout
        # The registry may have refused early, and said why. urllib3 reads on only without TLS.
        with suppress(ssl.SSLError):
            super().request(method, unquote(url), *arguments, **options)


class _TlsConnection(_Connection, HTTPSConnection):
    pass


def _chunks(body: Iterable[bytes]) -> Iterator[bytes]:
    try:
        yield from body
    except OSError as error:
        raise _BodyUnreadable(error) from None


class Transport:
    """Safe to use from several threads."""

    def __init__(self, registry: str) -> None:
        self._registry = registry
        self.host = origin_of(f"https://{registry}").host
        self._pools: dict[Origin, urllib3.HTTPConnectionPool] = {}
        self._reached: set[Origin] = set()
        self._lock = threading.Lock()

    def send(
        self, method: str, url: str, headers: Mapping[str, str], body: Iterable[bytes] = ()
    ) -> Response:
        origin, parts = origin_of(url), urlsplit(url)
        require_safe(origin, self.host)
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        try:
            raw = self._pool(origin).urlopen(
                method,
                # urllib3 respells escapes, which a signature may cover. _Connection unquotes once.
                quote(quote(target, string.punctuation)),
                _chunks(body) if "content-length" in map(str.lower, headers) else None,
                {"User-Agent": f"podbake/{__version__}", **headers},
                retries=False,
                redirect=False,
                preload_content=False,
                decode_content=False,
            )
        except _BodyUnreadable as failure:
            raise failure.args[0] from None
        except _NotConnected as failure:
            raise self._unreachable(origin, failure.args[0]) from None
        except HTTPError as error:
            raise _broken(origin, error) from None
        self._reached.add(origin)
        return Response(url, raw)

    def _unreachable(self, origin: Origin, error: Exception) -> RegistryError:
        if isinstance(error, ssl.SSLCertVerificationError):
            return RegistryError(
                f"the certificate of {origin} is not trusted: {error.verify_message}",
                f"Put its authority's in {certificate_folders(self._registry)[0]}/ca.crt, "
                "or in the file that SSL_CERT_FILE names.",
            )
        if origin in self._reached or isinstance(error, ConnectionResetError | ssl.SSLEOFError):
            return _broken(origin, error)
        return RegistryError(
            f"cannot reach {origin}: {_cause(error)}",
            "Check the address, and HTTPS_PROXY if you need one. "
            "Only a registry on loopback may do without TLS.",
        )

    def _pool(self, origin: Origin) -> urllib3.HTTPConnectionPool:
        with self._lock:
            if origin not in self._pools:
                secure = origin.scheme == "https"
                options = {
                    "maxsize": _KEPT_CONNECTIONS,
                    "timeout": urllib3.Timeout(connect=_CONNECT_TIMEOUT, read=_SILENCE_TIMEOUT),
                    "ssl_context": tls_context(self._registry) if secure else None,
                }
                pool = _route_to(origin).connection_from_host(
                    origin.host, origin.port, origin.scheme, options
                )
                pool.ConnectionCls = _TlsConnection if secure else _Connection
                self._pools[origin] = pool
            return self._pools[origin]


def _route_to(origin: Origin) -> urllib3.PoolManager:
    address = None if is_loopback(origin.host) else getproxies().get("https")
    if not address or proxy_bypass(str(origin)):
        return urllib3.PoolManager()
    with suppress(ValueError):
        proxy = urlsplit(address if "://" in address else f"http://{address}")
        if proxy.scheme == "http" and proxy.hostname:
            login = Credentials(unquote(proxy.username or ""), unquote(proxy.password or ""))
            headers = {"Proxy-Authorization": f"Basic {login.basic}"} if proxy.username else {}
            host = proxy.netloc.rpartition("@")[2]
            return urllib3.ProxyManager(f"http://{host}", proxy_headers=headers)
    raise RegistryError("HTTPS_PROXY is not usable", "Write it as http://host:port.")


def with_query(url: str, fields: Sequence[tuple[str, str]]) -> str:
    """Add to the query that the address has, which stays byte for byte: it may be signed."""
    url = url.partition("#")[0]
    return f"{url}{'&' if '?' in url else '?'}{urlencode(fields)}"


def location_of(response: Response) -> str | None:
    try:
        location = response.headers.get("Location")
        return urljoin(response.url, location) if location else None
    except ValueError:
        raise RegistryError(f"{origin_of(response.url)} sent a malformed Location") from None


def exchange(
    transport: Transport,
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: Body = tuple,
    *,
    home: Origin,
    authorization: str | None,
) -> Response:
    """Send a request and follow its redirects. `authorization` goes to `home` alone."""
    kept = (301, 302, 303, 307, 308) if method in ("GET", "HEAD") else (301, 307, 308)
    for _ in range(_MOST_REDIRECTS):
        login = {"Authorization": authorization} if authorization and origin_of(url) == home else {}
        response = transport.send(method, url, {**headers, **login}, body())
        if response.status not in kept or "Location" not in response.headers:
            return response
        with response:
            url = location_of(response) or url
    raise RegistryError(f"{home} redirected a request more than {_MOST_REDIRECTS} times")


def raise_if_busy(response: Response) -> None:
    if response.status in (408, 429, 500, 502, 503, 504):
        wait = response.headers.get("Retry-After", "")
        cause = "too many requests" if response.status == 429 else "unavailable"
        raise Interrupted(
            f"{origin_of(response.url)} answered HTTP {response.status} ({cause})",
            float(wait) if wait.isdecimal() else 0,
        )


def retrying(attempt: Callable[[], T], position: Callable[[], int] = lambda: 0) -> T:
    """Repeat an interrupted attempt a few times; one that moved `position` on does not count."""
    pauses, furthest = iter(PAUSES), position()
    while True:
        try:
            return attempt()
        except Interrupted as error:
            if position() > furthest:
                pauses, furthest = iter(PAUSES), position()
            if (pause := next(pauses, None)) is None or error.retry_after > _LONGEST_PAUSE:
                raise
            time.sleep(max(pause, error.retry_after))
