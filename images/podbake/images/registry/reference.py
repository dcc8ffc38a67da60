"""Image references, read as Docker reads them."""

import ipaddress
import re
from dataclasses import dataclass, replace

from podbake.core.errors import InputError
from podbake.images.image import checked_digest

DOCKER_HUB = "docker.io"
_HUB_ALIASES = (DOCKER_HUB, "index.docker.io", "registry-1.docker.io")
_REGISTRY = r"(?:[a-z0-9]+(?:(?:\.|-+)[a-z0-9]+)*|\[[0-9a-f:]+\])(?::(?P<port>\d{1,5}))?"
_COMPONENT = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*"
_TAG = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}"
_EXAMPLE = "Write it as registry.example.com/team/name:tag, or with @sha256:… for the tag."


@dataclass(frozen=True)
class Reference:
    registry: str  # the host, with its port if it has one
    repository: str
    tag: str | None = None  # "latest" where neither a tag nor a digest was given
    digest: str | None = None  # wins over the tag

    @property
    def name(self) -> str:
        return f"{self.registry}/{self.repository}"

    @property
    def version(self) -> str:
        """What the registry knows the manifest by."""
        return self.digest or self.tag or "latest"

    def at(self, digest: str) -> "Reference":
        """The same reference, frozen."""
        return replace(self, digest=digest)

    def __str__(self) -> str:
        tag = f":{self.tag}" if self.tag else ""
        return f"{self.name}{tag}@{self.digest}" if self.digest else f"{self.name}{tag}"


def canonical_registry(host: str) -> str:
    return DOCKER_HUB if host.lower() in _HUB_ALIASES else host.lower()


def is_loopback(hostname: str) -> bool:
    try:
        return ipaddress.ip_address(hostname).is_loopback
    except ValueError:
        return hostname == "localhost"


def names_a_registry(text: str) -> bool:
    first, slash, _ = text.partition("/")
    return bool(slash) and ("." in first or ":" in first or first.lower() == "localhost")


def parse_reference(text: str) -> Reference:
    """`[registry/]repository[:tag][@digest]`; without a registry it is Docker Hub's."""
    rest, at, digest = text.strip().removeprefix("docker://").rpartition("@")
    if not at:
        rest, digest = digest, ""
    elif "@" in rest or not re.match(r"sha\d+(:|$)", digest):
        # The text is not repeated: what stands before the @ may be a password.
        raise InputError(
            "an image reference takes only a sha256 digest after its @, and no credentials",
            "Store a user name and a password with `docker login`.",
        )

    def refuse(cause: str, hint: str = _EXAMPLE) -> InputError:
        return InputError(f"{text!r} is not an image reference: {cause}", hint)

    if "://" in rest:
        raise refuse("it starts with a scheme")
    first, path = rest.split("/", 1) if names_a_registry(rest) else (DOCKER_HUB, rest)
    registry = canonical_registry(first)
    repository, colon, tag = path.partition(":")
    if not (host := re.fullmatch(_REGISTRY, registry)) or int(host["port"] or 0) > 65535:
        raise refuse(f"{first!r} is not a host with a port")
    if repository != repository.lower():
        raise refuse("a repository's name is in lower case", f"Write {repository.lower()}.")
    if not re.fullmatch(f"{_COMPONENT}(?:/{_COMPONENT})*", repository) or len(repository) > 255:
        raise refuse(f"{repository!r} is not a repository's name")
    if colon and not re.fullmatch(_TAG, tag):
        raise refuse("a tag is 1 to 128 letters, digits, dots, dashes and underscores")
    try:
        frozen = checked_digest(digest) if at else None
    except ValueError as error:
        raise refuse(str(error)) from error
    if registry == DOCKER_HUB and "/" not in repository:
        repository = f"library/{repository}"
    return Reference(registry, repository, tag or (None if frozen else "latest"), frozen)
