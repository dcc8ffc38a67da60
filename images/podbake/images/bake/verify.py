"""Baking an image afresh, to see whether anything but its inputs shaped it."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest

from podbake.core.cache import Cache
from podbake.images.contents import CHUNK, read_layer
from podbake.images.image import CONTENT_ANNOTATION, Image, Layer

# What was fetched is locked by hash, so it is shared. Every record of what was built is not.
_SHARED = ("blobs", "wheels", "apt", "base-locks", "records/default-sources")


@contextmanager
def forgetful(cache: Cache) -> Iterator[Cache]:
    with cache.scratch() as scratch:
        (scratch / "records").mkdir()
        for name in _SHARED:
            (cache.root / name).mkdir(parents=True, exist_ok=True)
            (scratch / name).symlink_to(cache.root / name)
        yield Cache(scratch)


def _contents(layer: Layer | None) -> dict[str, dict[str, object]]:
    found: dict[str, dict[str, object]] = {}
    for entry, content in read_layer(layer) if layer else ():
        digest = hashlib.sha256()
        while chunk := content.read(CHUNK):
            digest.update(chunk)
        held = (entry.kind, entry.link, digest.digest())
        found[entry.path] = {"content": held, "mode": entry.mode, "owner": entry.owner}
    return found


def differences(first: Image, second: Image) -> Iterator[str]:
    """Each file that differs. The top layer follows from the others, so it is named only alone."""
    unlike = [
        (one, other)
        for one, other in zip_longest(first.layers, second.layers)
        if not (one and other and one.diff_id == other.diff_id)
    ]
    for one, other in unlike[:-1] or unlike:
        before, after = _contents(one), _contents(other)
        where = (one or other).annotations.get(CONTENT_ANNOTATION)
        for path in sorted({*before, *after}):
            if path not in before or path not in after:
                yield f"{path} is in only one of the two builds ({where})"
            elif aspects := [
                name for name in before[path] if before[path][name] != after[path][name]
            ]:
                yield f"{path} differs in its {' and '.join(aspects)} ({where})"
