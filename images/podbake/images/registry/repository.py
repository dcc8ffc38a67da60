"""One repository of a registry: authorised requests, its manifests, and what it last held."""

import json
from collections.abc import Container, Mapping
from functools import cached_property
from urllib.parse import urlsplit

from podbake.core.cache import Cache, key_of
from podbake.images.image import INDEX_TYPE, MANIFEST_TYPE, Image, digest_of
from podbake.images.registry.auth import Authenticator
from podbake.images.registry.reference import DOCKER_HUB, Reference, is_loopback
from podbake.images.registry.transport import (
    Body,
    RegistryError,
    Response,
    Transport,
    exchange,
    origin_of,
    raise_if_busy,
    retrying,
)

_ACCEPT = (
    f"{MANIFEST_TYPE}, {INDEX_TYPE}, application/vnd.docker.distribution.manifest.v2+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json"
)
MANIFEST_LIMIT = 4 << 20
RECORDS = "registries"
_FORMAT = 1
_MOST_REPOSITORIES = 32


class Repository:
    """Opens no connection until its first request. Safe to use from several threads."""

    def __init__(self, reference: Reference, actions: str) -> None:
        self.reference = reference
        self._scope = f"repository:{reference.repository}:{actions}"
        self._transport = Transport(reference.registry)
        self._auth = Authenticator(reference.registry, self._transport)

    @cached_property
    def _root(self) -> str:
        registry = self.reference.registry
        if registry == DOCKER_HUB:
            return "https://registry-1.docker.io/v2/"
        if is_loopback(self._transport.host):
            try:
                with self._transport.send("GET", f"http://{registry}/v2/", {}) as response:
                    # A server that wants TLS answers 400, or redirects. A busy one speaks HTTP.
                    if not 300 <= response.status <= 400:
                        return response.url
            except RegistryError:
                pass  # how some servers that want TLS say so
        return f"https://{registry}/v2/"

    def url(self, path: str) -> str:
        return f"{self._root}{self.reference.repository}/{path}"

    def request(
        self,
        method: str,
        url: str,
        expect: Container[int],
        headers: Mapping[str, str] | None = None,
        body: Body = tuple,
        *,
        also_reading: str | None = None,
    ) -> Response:
        """One try, logging in as needed. Any status but those expected is an error."""
        home = origin_of(self._root)
        scopes = (self._scope, *([f"repository:{also_reading}:pull"] if also_reading else []))
        # The first refusal brings the challenge; the second may be of a token that just expired.
        for tries_left in (2, 1, 0):
            login = self._auth.header(scopes)
            response = exchange(
                self._transport, method, url, headers or {}, body, home=home, authorization=login
            )
            if response.status in expect:
                return response
            with response:
                raise_if_busy(response)
                # A host that was redirected to may not ask for the password, nor say where it goes.
                if response.status != 401 or origin_of(response.url) != home or not tries_left:
                    raise self._refusal(method, response)
                self._auth.refused(response, login, scopes)
        raise AssertionError("the last try returns or raises")

    def _refusal(self, method: str, response: Response) -> RegistryError:
        try:
            errors = json.loads(response.read(1 << 16))["errors"]
            codes = tuple(str(error.get("code")) for error in errors)
            words = self._auth.redact(f": {errors[0].get('message') or codes[0]}")
        except (ValueError, LookupError, TypeError, AttributeError, RegistryError):
            codes, words = (), ""
        words = "".join(filter(str.isprintable, words))[:300]
        # Without the query, which may be signed.
        where = f"{origin_of(response.url)}{self._auth.redact(urlsplit(response.url).path)}"
        if response.status in (401, 403):
            hint = self._auth.hint()
        elif "DIGEST_INVALID" in codes:
            hint = (
                "A layer does not have the digest that it is listed under. Build the image again."
            )
        else:
            hint = "Check the name; some registries want a repository created before a push."
        return RegistryError(
            f"{self.reference.name}: HTTP {response.status}{words} ({method} {where})",
            hint,
            status=response.status,
            codes=codes,
        )

    def ask(
        self,
        method: str,
        path: str,
        expect: Container[int],
        headers: Mapping[str, str] | None = None,
        content: bytes = b"",
        *,
        retry: bool = True,
    ) -> tuple[Response, bytes]:
        """A small request. Gives the closed answer, and its body if its status is 200."""

        def attempt() -> tuple[Response, bytes]:
            with self.request(method, self.url(path), expect, headers, lambda: [content]) as answer:
                return answer, answer.read_all(MANIFEST_LIMIT) if answer.status == 200 else b""

        return retrying(attempt) if retry else attempt()

    def get_manifest(self, version: str, *, retry: bool = True) -> bytes | None:
        """The verified manifest or index under a tag or a digest; None if there is none."""
        path, headers = f"manifests/{version}", {"Accept": _ACCEPT}
        response, content = self.ask("GET", path, (200, 404), headers, retry=retry)
        if response.status == 404:
            return None
        stated = version if ":" in version else response.headers["Docker-Content-Digest"]
        # The digest of a signed schema 1 manifest is not that of its bytes.
        signed = ":" not in version and "+prettyjws" in response.headers.get_content_type()
        if stated and stated.startswith("sha256:") and not signed:
            self.require_digest("a manifest", stated, digest_of(content))
        return content

    def put_manifest(self, version: str, content: bytes, media_type: str) -> Response:
        """Gives the closed answer, for its headers."""
        headers = {"Content-Type": media_type, "Content-Length": str(len(content))}
        response, _ = self.ask("PUT", f"manifests/{version}", (200, 201, 202), headers, content)
        if (stored := response.headers.get("Docker-Content-Digest", "")).startswith("sha256:"):
            self.require_digest("the manifest that it stored", digest_of(content), stored)
        # A registry answers 201. A proxy's login page is a 200, and stores nothing.
        elif response.status != 201 and not self._serves(version, content):
            raise RegistryError(
                f"{self.reference.name}: the manifest was answered with HTTP {response.status} "
                f"({response.headers.get_content_type()}), but is not stored",
                "A proxy or a login page may be answering in the registry's place. "
                "Check the address, and HTTPS_PROXY.",
            )
        return response

    def _serves(self, version: str, manifest: bytes) -> bool:
        return (
            self.ask("GET", f"manifests/{version}", (200, 404), {"Accept": _ACCEPT})[1] == manifest
        )

    def has_blob(self, digest: str) -> bool:
        return self.ask("HEAD", f"blobs/{digest}", (200, 404))[0].status == 200

    def require_digest(self, what: str, expected: str, actual: str) -> None:
        if actual != expected:
            raise RegistryError(
                f"{self.reference.name}: {what} should be {expected} but is {actual}",
                "The registry, or something on the way to it, damages what it holds.",
            )


class BlobInfoCache:
    """The image last pushed to or pulled from each repository: a hint, never taken on trust."""

    def __init__(self, reference: Reference, cache: Cache) -> None:
        self._repository, self._cache = reference.repository, cache
        self._key = key_of(_FORMAT, reference.registry)
        # For each repository, oldest first: the digest of the manifest, then those of its layers.
        self._seen: dict[str, list[str]] = cache.recall(RECORDS, self._key) or {}

    def last_manifest(self) -> str | None:
        return next(iter(self._seen.get(self._repository, ())), None)

    def mount_source(self, digest: str) -> str | None:
        """Another repository of this registry that had the blob."""
        others = (name for name in reversed(self._seen) if name != self._repository)
        return next((name for name in others if digest in self._seen[name]), None)

    def record(self, image: Image, *others: Image) -> None:
        """`others` are the same image for other architectures."""
        if self.last_manifest() != image.digest or others:
            layers = (layer.digest for each in (image, *others) for layer in each.layers)
            kept = [entry for entry in self._seen.items() if entry[0] != self._repository]
            kept.append((self._repository, [image.digest, *layers]))
            self._cache.remember(RECORDS, self._key, dict(kept[-_MOST_REPOSITORIES:]))
