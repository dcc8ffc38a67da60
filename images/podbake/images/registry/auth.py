"""Answering a registry's challenges: basic, or bearer with tokens from its token service."""

import json
import re
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import urlencode

from podbake.core.errors import PodbakeError
from podbake.images.registry.credentials import Credentials, find_credentials
from podbake.images.registry.transport import (
    RegistryError,
    Response,
    Transport,
    exchange,
    origin_of,
    raise_if_busy,
    with_query,
)

Scopes = tuple[str, ...]
_PARAMETER = r'([\w-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*))'


@dataclass(frozen=True)
class Challenge:
    scheme: str  # "basic" or "bearer"
    parameters: dict[str, str]


def parse_challenge(headers: Iterable[str]) -> Challenge | None:
    """The challenge to answer among WWW-Authenticate headers: bearer rather than basic."""
    offered: dict[str, dict[str, str]] = {}
    parameters: dict[str, str] = {}
    for name, quoted, bare, scheme in re.findall(rf"{_PARAMETER}|([\w-]+)", ", ".join(headers)):
        if scheme:
            parameters = offered.setdefault(scheme.lower(), {})
        else:
            parameters[name.lower()] = re.sub(r"\\(.)", r"\1", quoted) or bare
    if "realm" in offered.get("bearer", {}):
        return Challenge("bearer", offered["bearer"])
    return Challenge("basic", offered["basic"]) if "basic" in offered else None


@dataclass(frozen=True)
class _Token:
    header: str = field(repr=False)
    renew_at: float


class Authenticator:
    """Gives the Authorization header for one registry. Safe to use from several threads."""

    def __init__(self, registry: str, transport: Transport) -> None:
        self._registry, self._transport = registry, transport
        self._challenge: Challenge | None = None
        self._credentials: Credentials | None = None
        self._helper_failure: PodbakeError | None = None
        self._tokens: dict[Scopes, _Token] = {}
        self._secrets: set[str] = set()
        self._lock = threading.Lock()

    def header(self, scopes: Scopes) -> str | None:
        with self._lock:
            if self._challenge is None:
                return None
            if self._challenge.scheme == "basic":
                return f"Basic {self._credentials.basic}" if self._credentials else None
            if scopes not in self._tokens or self._tokens[scopes].renew_at <= time.monotonic():
                self._tokens[scopes] = self._fetch_token(self._challenge, scopes)
            return self._tokens[scopes].header

    def refused(self, response: Response, header: str | None, scopes: Scopes) -> None:
        """Take note of a 401, so that `header` gives something that may do better."""
        challenge = parse_challenge(response.headers.get_all("WWW-Authenticate") or ())
        with self._lock:
            # A helper's password may be short-lived, so it is asked again after a refusal.
            if self._challenge is None or header:
                self._look_up_credentials()
            self._challenge = challenge or self._challenge
            # Unless another thread has renewed it already.
            if scopes in self._tokens and self._tokens[scopes].header == header:
                del self._tokens[scopes]

    def hint(self) -> str:
        if failure := self._helper_failure:
            return f"{failure.message}. {failure.hint}"
        if self._credentials:
            return f"Check the name and your rights to it, or `docker login {self._registry}` anew."
        return f"Check the name, and log in with `docker login {self._registry}`."

    def redact(self, text: str) -> str:
        """A server's words may quote what it was sent."""
        for secret in sorted(self._secrets.copy() - {""}, key=len, reverse=True):
            text = text.replace(secret, "***")
        return text

    def _look_up_credentials(self) -> None:
        try:
            self._credentials = found = find_credentials(self._registry)
        except PodbakeError as error:
            # A public image needs none; if they turn out to be needed, the hint says this.
            self._helper_failure = error
            return
        if found:
            self._secrets |= {found.password, found.basic, found.identity_token}

    def _fetch_token(self, challenge: Challenge, scopes: Scopes) -> _Token:
        realm = challenge.parameters["realm"]
        with self._ask(realm, challenge.parameters.get("service"), scopes) as response:
            raise_if_busy(response)
            if response.status != 200:
                raise RegistryError(
                    f"{origin_of(realm)} gave no token for {' and '.join(scopes)} "
                    f"(HTTP {response.status})",
                    self.hint(),
                    status=response.status,
                )
            content = response.read_all(1 << 20)
        try:
            answer = json.loads(content)
            token = answer.get("token") or answer["access_token"]
            lifetime = float(answer.get("expires_in") or 60)
            if not re.fullmatch(r"[!-~]+", token):
                raise ValueError
        except (ValueError, KeyError, TypeError, AttributeError):
            raise RegistryError(f"{origin_of(realm)} answered without a token") from None
        self._secrets.add(token)
        return _Token(f"Bearer {token}", time.monotonic() + 0.8 * lifetime)

    def _ask(self, realm: str, service: str | None, scopes: Scopes) -> Response:
        fields = [("service", service)] if service else []
        credentials = self._credentials
        if credentials and credentials.identity_token:
            fields += [
                ("grant_type", "refresh_token"),
                ("refresh_token", credentials.identity_token),
                ("client_id", "podbake"),
                ("scope", " ".join(scopes)),
            ]
            form = urlencode(fields).encode()
            headers = {
                "Content-Type": "application/x-www-form-urlencoded",
                "Content-Length": str(len(form)),
            }
            # No redirect is followed: the secret is in the body.
            return self._transport.send("POST", realm, headers, [form])
        url = with_query(realm, [*fields, *(("scope", scope) for scope in scopes)])
        login = f"Basic {credentials.basic}" if credentials else None
        return exchange(self._transport, "GET", url, {}, home=origin_of(realm), authorization=login)
