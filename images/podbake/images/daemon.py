"""A Docker engine as a target and as a source of images."""

import io
import json
import posixpath
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from podbake.core.cache import Cache, Record
from podbake.core.errors import InputError, PodbakeError
from podbake.core.files import chunks_of, write_hashed
from podbake.core.progress import SILENT, Advance, Progress
from podbake.images.image import (
    CONFIG_TYPE,
    LAYER_TYPE,
    MANIFEST_TYPE,
    Image,
    Layer,
    image_from_blobs,
)
from podbake.images.layout import blob_name, index_files
from podbake.images.registry.reference import parse_reference

if TYPE_CHECKING:
    from docker import DockerClient

_CHUNK = 1 << 20
# The engine is silent while it unpacks a layer, or gathers an image to save.
_TIMEOUT = 3600
_TAR_TYPE = "application/vnd.oci.image.layer.v1.tar"
_TYPE_BY_MAGIC = {b"\x1f\x8b": LAYER_TYPE, b"\x28\xb5": f"{_TAR_TYPE}+zstd"}


@dataclass(frozen=True)
class LoadReport:
    tag: str
    sent: tuple[Layer, ...]

    @property
    def sent_bytes(self) -> int:
        return sum(layer.size for layer in self.sent)


class _Refused(PodbakeError):
    """The engine read the archive and would not take it."""


def connect() -> "DockerClient | None":
    """The engine that the `docker` command would use, or None if it does not answer."""
    import docker

    try:
        return docker.from_env(timeout=_TIMEOUT)
    except (docker.errors.DockerException, OSError):
        return None


@contextmanager
def explained(kind: type[PodbakeError] = PodbakeError) -> Iterator[None]:
    """Turns the SDK's errors into what the engine said."""
    from docker.errors import DockerException
    from requests import RequestException
    from urllib3.exceptions import HTTPError

    try:
        yield
    except (DockerException, HTTPError, RequestException) as error:
        raise kind(f"Docker: {getattr(error, 'explanation', None) or error}") from error


@contextmanager
def _engine() -> Iterator["DockerClient"]:
    if (client := connect()) is None:
        raise PodbakeError(
            "no Docker engine answers", "Start Docker, or set DOCKER_HOST to one that runs."
        )
    with explained(), closing(client):
        yield client


def load(image: Image, tag: str, progress: Progress = SILENT) -> LoadReport:
    """Hand the image to Docker under `tag`, leaving out the layers that it has."""
    reference = parse_reference(tag)
    if reference.digest:
        raise InputError(f"{tag}: Docker loads an image under a tag", "Leave the digest out.")
    name = f"{reference.name}:{reference.tag}"
    with _engine() as client:
        lacking = image.layers[_held_layers(client, image) :]
        try:
            _send(client, image, name, lacking, progress)
        except _Refused:
            if lacking == image.layers:
                raise
            # Podman wants every layer, and an image may have been removed meanwhile.
            lacking = image.layers
            _send(client, image, name, lacking, progress)
    return LoadReport(tag, lacking)


def _held_layers(client: "DockerClient", image: Image) -> int:
    """How many of the lowest layers Docker has. It reuses nothing above a difference."""
    from docker.errors import NotFound

    # containerd's store goes by blobs, which its images don't list, and takes an archive
    # without them only to fail when the image runs.
    if "io.containerd.snapshotter" in str(client.api.info().get("DriverStatus")):
        return 0
    wanted = [layer.diff_id for layer in image.layers]
    longest = 0
    for held_id in client.api.images(quiet=True):
        try:
            held = client.images.get(str(held_id)).attrs["RootFS"].get("Layers") or []
        except NotFound:
            continue
        shared = takewhile(lambda pair: pair[0] == pair[1], zip(wanted, held, strict=False))
        longest = max(longest, len(list(shared)))
        if longest == len(wanted):
            break
    return longest


def _send(
    client: "DockerClient", image: Image, name: str, layers: Sequence[Layer], progress: Progress
) -> None:
    from docker.errors import APIError

    title = f"Loading {len(layers)} of {len(image.layers)} layers into Docker"
    with progress.step(title, sum(layer.size for layer in layers)) as advance:
        try:
            api: Any = client.api  # its stubs leave this method untyped
            events = api.load_image(_archive(image, name, layers, advance), quiet=True)
            errors = [event["error"] for event in events if "error" in event]
        except APIError as error:
            errors = [error.explanation]
        if errors:
            raise _Refused(f"Docker refused {image.origin}: {errors[0]}")


def _archive(image: Image, name: str, layers: Sequence[Layer], advance: Advance) -> Iterator[bytes]:
    """An OCI layout as a tar stream, with the manifest.json that older engines go by."""
    documents = {
        **index_files(image, name, {"io.containerd.image.name": name}),
        blob_name(image.digest): image.manifest_bytes,
        blob_name(image.config_digest): image.config_bytes,
    }
    for path, content in documents.items():
        yield from _member(path, len(content), io.BytesIO(content), lambda _amount: None)
    for digest, layer in {layer.digest: layer for layer in layers}.items():
        # Docker itself verifies each layer against the config.
        with layer.open() as stream:
            yield from _member(blob_name(digest), layer.size, stream, advance)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _member(path: str, size: int, stream: BinaryIO, advance: Advance) -> Iterator[bytes]:
    header = tarfile.TarInfo(path)
    header.size = size
    yield header.tobuf()
    left = size
    while left:
        if not (chunk := stream.read(min(left, _CHUNK))):
            raise PodbakeError(f"{path} lacks its last {left} bytes", "Build the image again.")
        left -= len(chunk)
        advance(len(chunk))
        yield chunk
    if size % tarfile.BLOCKSIZE:
        yield bytes(-size % tarfile.BLOCKSIZE)


def image_id(name: str) -> str | None:
    """None unless an engine answers and holds an image of this name."""
    from docker.errors import APIError

    if (client := connect()) is None:
        return None
    with closing(client):
        try:
            return client.images.get(name).id
        except APIError:
            return None


def read_image(name: str, cache: Cache) -> Image:
    """An image that Docker holds, copied into the cache. Its layers are often plain tars."""
    from docker.errors import NotFound

    with _engine() as client:
        try:
            found = client.images.get(name).attrs["Id"]
        except NotFound as error:
            raise InputError(f"Docker has no image {name}", "See `docker images`.") from error

        def copy_out() -> Record:
            with cache.scratch() as folder:
                manifest, *blobs = _keep(_unpack(client.api.get_image(found), folder), cache)
            return {"digest": manifest, "blobs": blobs}

        record = cache.recall_or_build("saved-images", found.removeprefix("sha256:"), copy_out)
    manifest = cache.blob_path(record["digest"]).read_bytes()
    return image_from_blobs(name, manifest, lambda digest: cache.blob_path(digest).open("rb"))


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def _unpack(chunks: Iterator[bytes], folder: Path) -> dict[str, Path]:
    """Store each file of a saved image under its digest, never under the archive's own names."""
    files: dict[str, Path] = {}
    links: dict[str, str] = {}
    with tarfile.open(fileobj=_Chunks(chunks), mode="r|", bufsize=_CHUNK) as archive:
        for member in archive:
            if member.issym():  # how Docker saves a layer that an image holds twice
                target = posixpath.join(posixpath.dirname(member.name), member.linkname)
                links[member.name] = posixpath.normpath(target)
            elif member.isfile() and (source := archive.extractfile(member)):
                with (folder / "partial").open("wb") as output:
                    sha256 = write_hashed(chunks_of(source), output)
                files[member.name] = (folder / "partial").replace(folder / sha256)
    return files | {name: files[target] for name, target in links.items() if target in files}


def _keep(files: dict[str, Path], cache: Cache) -> list[str]:
    """Move a saved image into the cache. Gives the digests of its blobs, the manifest's first."""

    def describe(name: str, media_type: str | None = None) -> dict[str, Any]:
        with files[name].open("rb") as stream:
            return {
                "mediaType": media_type or _TYPE_BY_MAGIC.get(stream.read(2), _TAR_TYPE),
                "digest": f"sha256:{files[name].name}",
                "size": files[name].stat().st_size,
            }

    try:
        listing = json.loads(files["manifest.json"].read_bytes())[0]
        config = describe(listing["Config"], CONFIG_TYPE)
        layers = [describe(name) for name in listing["Layers"]]
    except (LookupError, ValueError, TypeError) as error:
        raise PodbakeError(f"Docker saved an incomplete image (no {error})") from error
    paths = {f"sha256:{files[name].name}": files[name] for name in files}
    digests = list(dict.fromkeys(entry["digest"] for entry in (config, *layers)))
    for digest in digests:
        cache.adopt_blob(paths[digest], digest)
    manifest = {"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": layers}
    return [cache.put_blob(json.dumps(manifest).encode()), *digests]
