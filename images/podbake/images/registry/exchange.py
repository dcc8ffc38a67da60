"""Redirects and retries."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar
from urllib.parse import urlencode, urljoin

from podbake.images.registry.errors import Interrupted, RegistryError
from podbake.images.registry.transport import Origin, Response, Transport, origin_of

T = TypeVar("T")
# Called once for each time that a request is sent.
Body = Callable[[], Iterable[bytes]]

PAUSES = (0.0, 0.5, 2.0, 5.0, 10.0)
_LONGEST_PAUSE = 60
_MOST_REDIRECTS = 10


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
