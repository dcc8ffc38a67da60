"""A base from a registry, held to one digest by base.lock."""

import re
from pathlib import Path

from podbake.core.cache import Cache, key_of
from podbake.core.errors import InputError
from podbake.core.files import read_toml, write_atomic
from podbake.core.progress import Progress
from podbake.images.image import Image
from podbake.resolver.profile import Base

BASE_LOCK_VERSION = 1


def _hint(path: Path) -> str:
    return f"Run `podbake lock {path.parent}`."


def locked_digest(base: Base) -> str:
    """The digest in base.lock; an error if that is missing, unreadable or outdated."""
    path = Path(base.lock_path or "")
    if not path.is_file():
        raise InputError(f"{path}: the base image has no lock", _hint(path))
    document = read_toml(path)
    if document.get("format") != BASE_LOCK_VERSION:
        raise InputError(f"{path}: format {document.get('format')} is unknown", "Upgrade podbake.")
    if document.get("inputs") != key_of(base.image):
        raise InputError(f"{path} is out of date: base.image has changed", _hint(path))
    if not re.fullmatch(r"sha256:[0-9a-f]{64}", str(document.get("digest"))):
        raise InputError(f"{path}: `digest` is not a sha256 digest", _hint(path))
    return str(document["digest"])


def lock_base(base: Base, cache: Cache, progress: Progress, *, upgrade: bool = False) -> list[str]:
    """Record the digest that `image` names now, unless one stands. Returns what changed."""
    from podbake.images.registry import pull

    try:
        before = locked_digest(base)
    except InputError:
        before = None
    if before and not upgrade:
        return []
    with progress.step(f"Looking up {base.image}"):
        digest = pull(str(base.image), cache).digest
    write_atomic(
        Path(base.lock_path or ""),
        f"# Written by `podbake lock`.\nformat = {BASE_LOCK_VERSION}\n"
        f'inputs = "{key_of(base.image)}"\ndigest = "{digest}"\n',
    )
    return [] if digest == before else [f"~ {before} -> {digest}" if before else f"+ {digest}"]


def pull_base(base: Base, cache: Cache, progress: Progress) -> Image:
    from podbake.images.registry import fetch_layers, parse_reference, pull

    image = pull(parse_reference(str(base.image)).at(locked_digest(base)), cache)
    if not all(cache.has_blob(layer.digest) for layer in image.layers):
        fetch_layers(image, progress)
    return image
