"""Images in OCI layouts: a folder of the user's, and the last build of each profile."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

from podbake.core.cache import Cache, key_of
from podbake.core.errors import InputError, PodbakeError
from podbake.core.files import (
    atomic_file,
    chunks_of,
    file_lock,
    sha256_of,
    write_atomic,
    write_hashed,
)
from podbake.core.platform import AMD64, Architecture, platform_name
from podbake.images.image import (
    INDEX_TYPE,
    Image,
    Layer,
    checked_digest,
    digest_of,
    image_from_blobs,
    index_of,
)
from podbake.resolver.profile import Profile

_MARKER = {"imageLayoutVersion": "1.0.0"}
_WRITER = {"podbake.layout": "1"}
_REFERENCE_NAME = "org.opencontainers.image.ref.name"
_REBUILD = "Give a folder that `podbake build --out` or skopeo wrote, or build the image again."


def default_tag(profile: Profile) -> str:
    name = re.sub(r"[^a-z0-9]+", "-", f"podbake-{profile.name}".lower()).strip("-")
    return f"{name}:latest"


def blob_name(digest: str) -> str:
    return f"blobs/{checked_digest(digest).replace(':', '/')}"


def _blob(folder: Path, digest: str) -> Path:
    return folder / blob_name(digest)


def _only_image(index: dict[str, Any], architecture: Architecture) -> str:
    wanted = str(architecture)
    digests = {
        entry["digest"]
        for entry in index["manifests"]
        if "artifactType" not in entry
        and ("platform" not in entry or platform_name(entry["platform"]) == wanted)
    }
    if len(digests) != 1:
        raise ValueError(f"it holds {len(digests)} images for {architecture.name}, not one")
    return str(digests.pop())


def read_layout(folder: Path, architecture: Architecture = AMD64) -> Image:
    def open_blob(digest: str) -> BinaryIO:
        try:
            return _blob(folder, digest).open("rb")
        except OSError as error:
            raise InputError(f"{folder}: blob {digest}: {error.strerror}", _REBUILD) from None

    try:
        content = (folder / "index.json").read_bytes()
        while "manifests" in (document := json.loads(content)):
            digest = _only_image(document, architecture)
            with open_blob(digest) as stream:
                content = stream.read(4 << 20)
            if digest_of(content) != digest:
                raise ValueError(f"the manifest {digest} is damaged")
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{folder}: not an OCI image layout: {error}", _REBUILD) from None
    return image_from_blobs(str(folder), content, open_blob)


def index_files(
    image: Image, tag: str, names: dict[str, str], nested: bytes | None = None
) -> dict[str, bytes]:
    """What makes blobs a layout. Before version 25, `docker load` goes by manifest.json."""
    top, kind = (nested, INDEX_TYPE) if nested else (image.manifest_bytes, image.media_type)
    entry = {"mediaType": kind, "digest": digest_of(top), "annotations": names}
    index = {
        "schemaVersion": 2,
        "mediaType": INDEX_TYPE,
        "manifests": [{**entry, "size": len(top)}],
        "annotations": _WRITER,
    }
    for_docker = {
        "Config": blob_name(image.config_digest),
        "RepoTags": [tag],
        "Layers": [blob_name(layer.digest) for layer in image.layers],
    }
    files = {"oci-layout": _MARKER, "manifest.json": [for_docker], "index.json": index}
    return {name: json.dumps(document).encode() for name, document in files.items()}


def _write_index(image: Image, folder: Path, tag: str, nested: bytes | None = None) -> None:
    for name, content in index_files(image, tag, {_REFERENCE_NAME: tag}, nested).items():
        write_atomic(folder / name, content)


def _copy_layer(layer: Layer, target: Path) -> None:
    if target.is_file() and f"sha256:{sha256_of(target)}" == layer.digest:
        return
    with layer.open() as source, atomic_file(target) as copy:
        if f"sha256:{write_hashed(chunks_of(source), copy)}" != layer.digest:
            raise PodbakeError(
                f"layer {layer.digest} is damaged", "Run `podbake cache prune --all`, then build."
            )


def refuse_foreign_folder(folder: Path) -> None:
    """An output folder is replaced, so it must be new, empty or podbake's own."""
    if not folder.exists():
        return
    try:
        names = {name for name in os.listdir(folder) if not name.endswith(".partial")}
        if "index.json" in names:
            ours = json.loads((folder / "index.json").read_bytes())["annotations"] == _WRITER
        else:
            ours = not names or "oci-layout" in names
    except (NotADirectoryError, ValueError, KeyError, TypeError):
        ours = False
    if not ours:
        raise InputError(
            f"{folder} holds something that podbake did not write", "Choose a new or empty folder."
        )


def write_layout(image: Image, folder: Path, tag: str, others: Sequence[Image] = ()) -> None:
    """The index is written last, so the folder holds the old image or the new, never a mix.

    `others` are the same image for other architectures.
    """
    refuse_foreign_folder(folder)
    folder.mkdir(parents=True, exist_ok=True)
    images = [image, *others]
    documents = [each for one in images for each in (one.config_bytes, one.manifest_bytes)]
    documents += [index_of(images)] if others else []
    layers = {layer.digest: layer for one in images for layer in one.layers}
    with file_lock(folder):
        write_atomic(folder / "oci-layout", json.dumps(_MARKER))
        for digest, layer in layers.items():
            _copy_layer(layer, _blob(folder, digest))
        for content in documents:
            write_atomic(_blob(folder, digest_of(content)), content)
        _write_index(image, folder, tag, documents[-1] if others else None)
        used = {_blob(folder, digest) for digest in (*layers, *map(digest_of, documents))}
        for unused in set((folder / "blobs/sha256").iterdir()) - used:
            unused.unlink()


def is_output(folder: Path) -> bool:
    """Whether podbake wrote this layout, or was writing it."""
    if not (folder / "oci-layout").is_file():
        return False
    try:
        refuse_foreign_folder(folder)
    except InputError:
        return False
    return True


def _last_build_folder(profile: Profile, cache: Cache) -> Path:
    suffix = profile.architecture.lock_suffix.removesuffix(".lock")
    return cache.root / "images" / f"{profile.name}-{key_of(str(profile.path))[:8]}{suffix}"


def record_build(image: Image, profile: Profile, cache: Cache, tag: str) -> Path:
    """Make a baked image the profile's last build: a layout that shares the cache's blobs."""
    folder = _last_build_folder(profile, cache)
    cache.put_blob(image.config_bytes)
    cache.put_blob(image.manifest_bytes)
    with cache.lock("last-build"):
        _write_index(image, folder, tag)
        if not (folder / "blobs").is_symlink():
            (folder / "blobs").symlink_to("../../blobs")
    return folder


def last_built(profile: Profile, cache: Cache) -> Image | None:
    folder = _last_build_folder(profile, cache)
    return read_layout(folder) if (folder / "index.json").exists() else None
