"""Pulling an image into the cache; a layer is fetched when it is first opened."""

import json
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

from podbake.core.cache import Cache
from podbake.core.errors import InputError
from podbake.core.files import write_hashed
from podbake.core.platform import AMD64, Architecture, platform_name
from podbake.core.progress import SILENT, Advance, Progress
from podbake.core.text import format_size
from podbake.images.image import Image, checked_digest, image_from_blobs
from podbake.images.registry.blobs import download, in_parallel
from podbake.images.registry.reference import Reference, parse_reference
from podbake.images.registry.repository import MANIFEST_LIMIT, BlobInfoCache, Repository

PLATFORM = str(AMD64)  # the default
CONFIG_LIMIT = 16 << 20
LAYER_LIMIT = 32 * 1000**3
_DEEPEST_INDEX = 4


@dataclass(frozen=True)
class _RemoteBlob:
    repository: Repository
    cache: Cache
    digest: str
    size: int

    def __call__(self) -> BinaryIO:
        if not self.cache.has_blob(self.digest):
            self.fetch(lambda _amount: None)
        return self.cache.blob_path(self.digest).open("rb")

    def fetch(self, advance: Advance) -> None:
        with self.cache.scratch() as folder:
            with (folder / "blob").open("wb") as output:
                chunks = download(self.repository, self.digest, self.size)
                actual = write_hashed(chunks, output, advance)
            self.repository.require_digest("a blob", self.digest, f"sha256:{actual}")
            self.cache.adopt_blob(folder / "blob", self.digest)


def pull(reference: Reference | str, cache: Cache, architecture: Architecture = AMD64) -> Image:
    """The image at a reference. By digest, what the cache has needs no network."""
    source = parse_reference(reference) if isinstance(reference, str) else reference
    repository = Repository(source, "pull")
    try:
        manifest, document = _image_manifest(repository, cache, str(architecture))
        blobs = [_remote(repository, cache, document["config"], CONFIG_LIMIT)]
        blobs += [_remote(repository, cache, entry, LAYER_LIMIT) for entry in document["layers"]]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{source}: not a valid image: {cause}", "Check the reference.") from error
    by_digest = {blob.digest: blob for blob in blobs}
    image = image_from_blobs(str(source), manifest, lambda digest: by_digest[digest]())
    if (platform := platform_name(image.config)) != str(architecture):
        raise InputError(f"{source} is for {platform}", f"Name an image for {architecture}.")
    BlobInfoCache(source, cache).record(image)
    layers = (replace(layer, open=by_digest[layer.digest]) for layer in image.layers)
    return replace(image, layers=tuple(layers))


def fetch_layers(image: Image, progress: Progress = SILENT) -> None:
    """Fetch, several at a time, the layers of a pulled image that the cache lacks."""
    remote = {layer.open for layer in image.layers if isinstance(layer.open, _RemoteBlob)}
    missing = [blob for blob in remote if not blob.cache.has_blob(blob.digest)]
    if missing:
        missing.sort(key=lambda blob: -blob.size)
        with progress.step(f"Pulling {image.origin}", sum(one.size for one in missing)) as advance:
            in_parallel(_RemoteBlob.fetch, missing, advance)


def _remote(repository: Repository, cache: Cache, entry: dict[str, Any], limit: int) -> _RemoteBlob:
    digest, size = checked_digest(entry["digest"]), entry["size"]
    if not isinstance(size, int) or not 0 <= size <= limit:
        raise ValueError(f"{digest} claims {size!r} bytes, and the limit is {format_size(limit)}")
    return _RemoteBlob(repository, cache, digest, size)


def _image_manifest(
    repository: Repository, cache: Cache, platform: str
) -> tuple[bytes, dict[str, Any]]:
    version = repository.reference.version
    for _ in range(_DEEPEST_INDEX):
        content = _manifest(repository, cache, version)
        document = json.loads(content)
        if document["schemaVersion"] != 2:
            raise ValueError(f"its manifest has the retired schema {document['schemaVersion']}")
        if "manifests" not in document:
            return content, document
        offered: dict[str, str] = {}
        # An entry that names no platform, such as a nested index, is the last resort.
        for entry in sorted(document["manifests"], key=lambda entry: "platform" not in entry):
            offered.setdefault(platform_name(entry.get("platform", {})), entry["digest"])
        if platform not in offered:
            others = ", ".join(sorted(offered.keys() - {"unknown/unknown"})) or "nothing"
            raise InputError(
                f"{repository.reference} is for {others}", f"Name an image for {platform}."
            )
        version = checked_digest(offered[platform])
    raise ValueError(f"its indexes nest more than {_DEEPEST_INDEX} deep")


def _manifest(repository: Repository, cache: Cache, version: str) -> bytes:
    if ":" in version and cache.has_blob(version):
        with cache.blob_path(version).open("rb") as stream:
            return stream.read(MANIFEST_LIMIT)
    content = repository.get_manifest(version)
    if content is None:
        raise InputError(
            f"{repository.reference}: the registry has no such image", "Check the name and the tag."
        )
    cache.put_blob(content)
    return content
