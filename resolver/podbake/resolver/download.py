"""Fetching a file from an index or a folder, hashing it on the way."""

import ssl
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote, urlsplit

import httpx

from podbake.core.errors import InputError, PodbakeError
from podbake.core.files import copy_hashed, write_hashed
from podbake.core.progress import Advance
from podbake.core.text import redact
from podbake.resolver.credentials import authorization, origin_of
from podbake.resolver.sources import Sources

MAX_DOWNLOAD = 16 * 10**9
_ATTEMPTS = 4
_CHUNK = 1 << 20


def _tls(sources: Sources) -> ssl.SSLContext:
    context = httpx.create_ssl_context(trust_env=False)
    context.load_default_certs()
    for path in sources.certificates:
        is_folder = Path(path).is_dir()
        context.load_verify_locations(None if is_folder else path, path if is_folder else None)
    if sources.client_certificate:
        context.load_cert_chain(sources.client_certificate)
    return context


class Downloader:
    """Safe to share between threads."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._granted: dict[object, str | None] = {}
        unverified = httpx.HTTPTransport(verify=False) if sources.insecure_hosts else None
        self._client = httpx.Client(
            verify=_tls(sources),
            proxy=sources.proxy,
            mounts={
                f"all://{host.split('://')[-1]}": unverified for host in sources.insecure_hosts
            },
            # httpx drops the Authorization header when a redirect leaves the origin.
            follow_redirects=True,
            timeout=httpx.Timeout(180, connect=15),
            headers={"Accept-Encoding": "identity"},
        )

    def close(self) -> None:
        self._client.close()

    def reaches(self, url: str) -> bool:
        try:
            with closing(self._get(url, timeout=8)) as response:
                return response.is_success
        except httpx.HTTPError:
            return False

    def text(self, url: str) -> str:
        return b"".join(self._chunks(url)).decode(errors="replace")

    def _get(self, url: str, timeout: float = 180) -> httpx.Response:
        origin = origin_of(urlsplit(url))
        bare = httpx.URL(url).copy_with(username="", password="")
        known = self._granted.get(origin) or authorization(url, self._sources, challenged=False)

        def send(header: str | None) -> httpx.Response:
            headers = {"Authorization": header} if header else {}
            request = self._client.build_request("GET", bare, headers=headers, timeout=timeout)
            return self._client.send(request, stream=True)

        response = send(known)
        if response.status_code in (401, 403, 404):
            stored = authorization(url, self._sources, challenged=True)
            if stored != known:
                response.close()
                self._granted[origin] = stored
                return send(stored)
        return response

    def _chunks(self, url: str) -> Generator[bytes, None, None]:
        with closing(self._get(url)) as response:
            yield from response.raise_for_status().iter_bytes(_CHUNK)

    def fetch(self, location: str, target: Path, advance: Advance) -> str:
        """Copy an address or a path to `target` and return its sha256."""
        if location.startswith("file:"):
            location = unquote(urlsplit(location).path)
        if "://" not in location:
            sha256 = copy_hashed(Path(location), target)
            advance(target.stat().st_size)
            return sha256
        if self._sources.offline:
            raise PodbakeError(f"{redact(location)} is not cached", "Turn uv's offline mode off.")
        attempt = 1
        while True:
            try:
                with closing(self._chunks(location)) as chunks:
                    return _write(chunks, target, advance, location)
            except httpx.HTTPError as error:
                status = error.response.status_code if hasattr(error, "response") else None
                lasting = status is not None and status < 500 and status != 429
                if attempt == _ATTEMPTS or lasting or self._client.is_closed:
                    raise PodbakeError(
                        redact(f"{location}: {f'HTTP {status}' if status else error}"),
                        "Check the network, and the index and credentials that pip or uv has.",
                    ) from None
            time.sleep(0.25 * 2**attempt)
            attempt += 1


def _write(chunks: Iterator[bytes], target: Path, advance: Advance, origin: str) -> str:
    def count(amount: int) -> None:
        advance(amount)
        if stream.tell() > MAX_DOWNLOAD:
            raise InputError(f"{redact(origin)} is larger than the limit of 16 GB")

    with target.open("wb") as stream:
        return write_hashed(chunks, stream, count)
