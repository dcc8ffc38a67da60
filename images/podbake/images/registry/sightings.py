"""The image last pushed to or pulled from each repository: a hint, never taken on trust."""

from podbake.core.cache import Cache, key_of
from podbake.images.image import Image
from podbake.images.registry.reference import Reference

RECORDS = "registries"
_FORMAT = 1
_MOST_REPOSITORIES = 32


class Sightings:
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

    def record(self, image: Image) -> None:
        if self.last_manifest() != image.digest:
            kept = [entry for entry in self._seen.items() if entry[0] != self._repository]
            kept.append((self._repository, [image.digest, *(one.digest for one in image.layers)]))
            self._cache.remember(RECORDS, self._key, dict(kept[-_MOST_REPOSITORIES:]))
