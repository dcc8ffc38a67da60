"""Where a package's code lies when no index is asked: a file, an address or a git repository."""

import re
from dataclasses import dataclass, field
from urllib.parse import parse_qs, unquote, urlsplit

from podbake.core.cache import key_of
from podbake.core.errors import InputError
from podbake.core.text import redact


@dataclass(frozen=True)
class Candidate:
    filename: str
    location: str = field(repr=False)  # an address or a path
    sha256: str | None = None  # as the index states it
    size: int | None = None

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")


@dataclass(frozen=True)
class Address:
    """Of a wheel, an sdist or a git repository."""

    url: str = field(repr=False)
    revision: str | None = None  # a branch, tag or commit; None unless it is git's
    subdirectory: str = ""

    def __str__(self) -> str:
        return redact(f"{self.url}@{self.revision}" if self.revision else self.url)

    @property
    def key(self) -> str:
        return key_of(self.url, self.revision, self.subdirectory)

    @property
    def file(self) -> Candidate:
        return Candidate(file_name(self.url), self.url)

    def commit_digest(self, commit: str) -> str:
        """Stands in a pin's hashes for the sources at that commit."""
        return key_of("git", commit, self.subdirectory)


def file_name(location: str) -> str:
    return unquote(urlsplit(location).path).rpartition("/")[2]


def parse_address(text: str, origin: str) -> tuple[Address, dict[str, str]]:
    """From pip's form. Also gives what its fragment holds, such as `egg` and `sha256`."""
    try:
        url = urlsplit(text)
        _ = url.port
    except ValueError:
        raise InputError(
            f"{origin}: {redact(text)} has no valid host and port",
            "Write it as in https://HOST/PATH or git+ssh://git@HOST/PATH.",
        ) from None
    if url.password or (url.username and "ssh" not in url.scheme):
        raise InputError(
            f"{origin}: {redact(text)} names an address with a user or a password",
            "Take them out, and give them in ~/.netrc or to git's credential helper.",
        )
    if not re.fullmatch(r"https?|git|git\+(https?|ssh|file|git)", url.scheme):
        raise InputError(
            f"{origin}: {redact(text)} names an address that is neither http(s) nor git's",
            "Download or clone it beside the profile, and give its path, such as ./vendor/name.",
        )
    fragment = {name: values[0] for name, values in parse_qs(url.fragment).items()}
    location, revision = text.partition("#")[0], None
    if url.scheme.startswith("git"):
        path, _, revision = url.path.partition("@")
        location = f"{url.scheme.removeprefix('git+')}://{url.netloc}{path}"
        revision = unquote(revision) or "HEAD"
    return Address(location, revision, fragment.get("subdirectory", "")), fragment
