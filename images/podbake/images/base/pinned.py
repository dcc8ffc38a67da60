"""Images from a registry, each held to one digest by base.lock."""

from pathlib import Path

from podbake.core.cache import Cache, key_of
from podbake.core.errors import InputError
from podbake.core.platform import Architecture
from podbake.core.progress import Progress
from podbake.images.image import Image
from podbake.resolver.base_lock import read_base_lock
from podbake.resolver.profile import Base


def locked_digest(base: Base) -> str:
    """The digest in base.lock; an error if that is missing, unreadable or outdated."""
    path = Path(base.lock_path or "")
    hint = f"Run `podbake lock {path.parent}`."
    if not (lock := read_base_lock(path)):
        raise InputError(f"{path}: the base image has no lock", hint)
    if lock.inputs != key_of(base.image):
        raise InputError(f"{path} is out of date: base.image has changed", hint)
    return str(lock.digest)


def pull_locked(
    name: str, digest: str, architecture: Architecture, cache: Cache, progress: Progress
) -> Image:
    from podbake.images.registry import fetch_layers, parse_reference, pull

    image = pull(parse_reference(name).at(digest), cache, architecture)
    if not all(cache.has_blob(layer.digest) for layer in image.layers):
        fetch_layers(image, progress)
    return image


def pull_base(base: Base, cache: Cache, progress: Progress) -> Image:
    return pull_locked(
        str(base.image), locked_digest(base), base.target.architecture, cache, progress
    )
