"""Finding the image that a command line names."""

from dataclasses import replace
from pathlib import Path

from podbake.core.cache import Cache
from podbake.core.errors import InputError, PodbakeError
from podbake.core.platform import AMD64, Architecture
from podbake.images import daemon, registry
from podbake.images.housekeeping import last_builds
from podbake.images.image import Image
from podbake.images.layout import last_built, read_layout
from podbake.images.registry.reference import names_a_registry
from podbake.resolver.loader import is_profile, load_profile

_IN_DOCKER = "docker-daemon:"
_IN_REGISTRY = "docker://"
_CHOICES = "Give a profile, an OCI layout's folder, an image in Docker or a registry reference."


def open_image(text: str, cache: Cache, architecture: Architecture | None = None) -> Image:
    """A layout folder, a profile's last build, an image in Docker, or one in a registry.

    A name with a registry's host is read from that registry even where Docker holds a copy,
    which may be stale. skopeo's prefixes, `docker://` and `docker-daemon:`, settle any doubt.
    """
    if text.startswith(_IN_REGISTRY):
        return registry.pull(text, cache, architecture or AMD64)
    if text.startswith(_IN_DOCKER):
        name = text.removeprefix(_IN_DOCKER)
        registry.parse_reference(name)  # it becomes part of an address
        return _from_docker(name, cache)
    if text and (Path(text) / "oci-layout").is_file():
        return read_layout(Path(text), architecture or AMD64)
    if is_profile(text):
        if image := last_built(load_profile(text, architecture), cache):
            return image
        raise PodbakeError(f"{text} has not been built", f"Run `podbake build {text}`.")
    if not text or text.startswith((".", "/")) or text.endswith("/"):
        cause = "neither a profile nor an OCI layout" if Path(text).exists() else "no such folder"
        raise InputError(f"{text or 'an empty name'}: {cause}", _CHOICES)
    if not names_a_registry(text) and "@" not in text:
        if _is_reference(text) and daemon.image_id(text):
            return _from_docker(text, cache)
        # A mistyped profile or folder is not worth a request to Docker Hub.
        if ":" not in text:
            raise InputError(
                f"{text} is no profile, no OCI layout and no image in Docker",
                "Check the spelling. An image on Docker Hub needs its tag, as in debian:latest.",
            )
    return registry.pull(text, cache, architecture or AMD64)


def _is_reference(text: str) -> bool:
    try:
        registry.parse_reference(text)
    except InputError:
        return False
    return True


def _from_docker(name: str, cache: Cache) -> Image:
    """An image's id fixes its content, so a build that has this id need not be copied out."""
    image_id = daemon.image_id(name)
    for image in last_builds(cache).values():
        same = image_id in (image.config_digest, image.digest)
        if same and all(cache.has_blob(layer.digest) for layer in image.layers):
            return replace(image, origin=name)
    return daemon.read_image(name, cache)
