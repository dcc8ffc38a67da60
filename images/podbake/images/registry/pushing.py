"""Pushing images: their blobs, each one's SBOM as an OCI referrer, and the tag last."""

import json
from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from podbake.core.cache import Cache
from podbake.core.errors import InputError
from podbake.core.platform import platform_name
from podbake.core.progress import SILENT, Advance, Progress
from podbake.images.image import (
    INDEX_TYPE,
    MANIFEST_TYPE,
    Image,
    Layer,
    checked_digest,
    digest_of,
    index_of,
)
from podbake.images.registry.blobs import Blob, Outcome, in_parallel, send_blob
from podbake.images.registry.reference import Reference, parse_reference
from podbake.images.registry.repository import BlobInfoCache, Repository
from podbake.images.registry.transport import Interrupted, RegistryError

SBOM_TYPE = "application/vnd.cyclonedx+json"
_EMPTY_TYPE = "application/vnd.oci.empty.v1+json"
_EMPTY = b"{}"
_NO_REFERRERS_API = (400, 403, 404, 405, 406)
_MISSING_BLOB = {"BLOB_UNKNOWN", "MANIFEST_BLOB_UNKNOWN"}


class _Unlisted(RegistryError):
    """An SBOM cannot be added to a list that the registry will not show."""


@dataclass(frozen=True)
class PushReport:
    reference: str  # with the digest
    digest: str
    uploaded: tuple[Layer, ...]
    mounted: tuple[Layer, ...]
    skipped: tuple[Layer, ...]
    uploaded_bytes: int  # the config, the manifest and the SBOM included
    sbom_attached: bool


def push(
    image: Image,
    reference: Reference | str,
    cache: Cache,
    progress: Progress = SILENT,
    sbom: bytes | None = None,
) -> PushReport:
    """Whoever pulls the tag gets the old image until all of the new one is there."""
    pusher = _Pusher(reference, image.digest, cache, progress)
    tag = pusher.target.tag
    current = pusher.read_hint(tag or image.digest)
    changed = current != image.manifest_bytes
    if changed:
        # With an SBOM to attach, the image goes in by digest first.
        pusher.store(image, tag if tag and not sbom else image.digest, current)
    attached = pusher.attach(image, sbom) if sbom else False
    if changed and sbom and tag:
        pusher.repository.put_manifest(tag, image.manifest_bytes, image.media_type)
    return pusher.finish([image], attached)


def push_index(
    images: Sequence[Image],
    reference: Reference | str,
    cache: Cache,
    progress: Progress = SILENT,
    sboms: Sequence[bytes | None] | None = None,
) -> PushReport:
    """Push an image for each architecture, with its SBOM, and tag an index of them last."""
    platforms = [platform_name(image.config) for image in images]
    if not images or len(set(platforms)) < len(images):
        given = ", ".join(platforms) or "none"
        raise InputError(f"an index needs one image for each platform, and got {given}")
    pairs = list(zip(images, sboms or [None] * len(images), strict=True))
    index = index_of(images)
    pusher = _Pusher(reference, digest_of(index), cache, progress)
    version = pusher.target.tag or digest_of(index)
    current = pusher.read_hint(version)
    attached = []
    for platform, (image, sbom) in zip(platforms, pairs, strict=True):
        if current != index:
            before = _digest_for(platform, current)
            pusher.store(image, image.digest, pusher.read_hint(before) if before else current)
        attached.append(pusher.attach(image, sbom) if sbom else False)
    if current != index:
        pusher.repository.put_manifest(version, index, INDEX_TYPE)
        pusher.sent_bytes += len(index)
    return pusher.finish(images, all(attached))


def _digest_for(platform: str, index: bytes | None) -> str | None:
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        for entry in json.loads(index or b"")["manifests"]:
            if platform_name(entry["platform"]) == platform:
                return checked_digest(entry["digest"])
    return None


def _is_refusal(error: RegistryError) -> bool:
    """The registry was reached and the login holds, but it will not show this."""
    return isinstance(error, Interrupted) or error.status not in (0, 401)


def _blobs_named_by(manifest: bytes | None) -> set[str]:
    try:
        document = json.loads(manifest or b"")
        entries = (document["config"], *document["layers"])
        return {entry["digest"] for entry in entries if not entry.get("urls")}
    except (ValueError, KeyError, TypeError, AttributeError):
        return set()


class _Pusher:
    def __init__(
        self, reference: Reference | str, digest: str, cache: Cache, progress: Progress
    ) -> None:
        self.target = parse_reference(reference) if isinstance(reference, str) else reference
        if self.target.digest not in (None, digest):
            raise InputError(f"{self.target}: the image's digest is {digest}", "Push it to a tag.")
        self._digest, self._progress = digest, progress
        self.repository = Repository(self.target, "pull,push")
        self.blob_info = BlobInfoCache(self.target, cache)
        self.outcomes: dict[str, Outcome] = {}  # of the blobs that were mounted or uploaded
        self.sent_bytes = 0

    def finish(self, images: Sequence[Image], sbom_attached: bool) -> PushReport:
        self.blob_info.record(*images)
        layers: dict[Outcome, list[Layer]] = {outcome: [] for outcome in Outcome}
        for layer in dict.fromkeys(layer for image in images for layer in image.layers):
            layers[self.outcomes.get(layer.digest, Outcome.SKIPPED)].append(layer)
        return PushReport(
            str(self.target.at(self._digest)),
            self._digest,
            tuple(layers[Outcome.UPLOADED]),
            tuple(layers[Outcome.MOUNTED]),
            tuple(layers[Outcome.SKIPPED]),
            self.sent_bytes,
            sbom_attached,
        )

    def read_hint(self, version: str) -> bytes | None:
        """A manifest that shows which blobs are there, which saves a request for each."""
        try:
            return self.repository.get_manifest(version, retry=False)
        except RegistryError as error:
            # Harbor withholds a vulnerable image, Docker Hub limits pulls, and some registries
            # deny a repository that the push is about to create. None of that bars a push.
            if _is_refusal(error):
                return None
            raise

    def store(self, image: Image, version: str, current: bytes | None) -> None:
        """Send the blobs that are missing, then the manifest."""
        if current is None and (last := self.blob_info.last_manifest()):
            current = self.read_hint(last)  # a new tag for each commit is common
        known = _blobs_named_by(current)
        try:
            self._store(image, version, known)
        except RegistryError as error:
            if not known or not _MISSING_BLOB.intersection(error.codes):
                raise
            self._store(image, version, set())  # blobs were deleted from under that manifest

    def _store(self, image: Image, version: str, known: Set[str]) -> None:
        blobs = {one.digest: Blob(one.digest, one.size, one.open) for one in image.layers}
        blobs[image.config_digest] = Blob.of(image.config_bytes)
        # The largest first, so that no long transfer is left to run alone at the end.
        wanted = sorted((blobs[key] for key in blobs.keys() - known), key=lambda blob: -blob.size)
        title = f"Pushing to {self.repository.reference.name}"
        with self._progress.step(title, sum(blob.size for blob in wanted)) as advance:
            for blob, outcome in zip(wanted, in_parallel(self._send, wanted, advance), strict=True):
                if outcome is not Outcome.SKIPPED:
                    self.outcomes[blob.digest] = outcome
                    self.sent_bytes += blob.size if outcome is Outcome.UPLOADED else 0
            self.repository.put_manifest(version, image.manifest_bytes, image.media_type)
        self.sent_bytes += len(image.manifest_bytes)

    def _send(self, blob: Blob, advance: Advance) -> Outcome:
        return send_blob(self.repository, blob, advance, self.blob_info.mount_source(blob.digest))

    def attach(self, image: Image, sbom: bytes) -> bool:
        try:
            self.sent_bytes += attach_sbom(self.repository, image, sbom)
        except RegistryError as error:
            # A registry that takes only images must still be able to take the image.
            if not isinstance(error, _Unlisted) and error.status not in (400, 405, 415, 422):
                raise
            self._progress.note(f"The registry does not take the SBOM: {error.message}")
            return False
        return True


def _descriptor(media_type: str, content: bytes) -> dict[str, Any]:
    return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}


def _encode(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()


def sbom_manifest(image: Image, sbom: bytes) -> bytes:
    title = {"org.opencontainers.image.title": "sbom.cdx.json"}
    return _encode(
        {
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "artifactType": SBOM_TYPE,
            "config": _descriptor(_EMPTY_TYPE, _EMPTY),
            "layers": [{**_descriptor(SBOM_TYPE, sbom), "annotations": title}],
            "subject": _descriptor(image.media_type, image.manifest_bytes),
        }
    )


def attach_sbom(repository: Repository, image: Image, sbom: bytes) -> int:
    """Attach it to an image that the repository holds. Gives the bytes that this took."""
    manifest = sbom_manifest(image, sbom)
    entry = {**_descriptor(MANIFEST_TYPE, manifest), "artifactType": SBOM_TYPE}
    # A registry without the referrers API keeps the list under a tag named after the digest.
    tag = image.digest.replace(":", "-")
    from_api, listing, withheld = None, None, None
    try:
        answer, body = repository.ask("GET", f"referrers/{image.digest}", (200, *_NO_REFERRERS_API))
        from_api = body if answer.headers.get_content_type() == INDEX_TYPE else None
        listing = from_api or repository.get_manifest(tag)
    except RegistryError as error:
        if not _is_refusal(error):
            raise
        withheld = error
    referrers = _entries(listing, repository)
    if any(referrer.get("digest") == entry["digest"] for referrer in referrers):
        return 0
    blobs = (Blob.of(_EMPTY), Blob.of(sbom))
    sent = sum(blob.size for blob in blobs if send_blob(repository, blob) is Outcome.UPLOADED)
    answer = repository.put_manifest(entry["digest"], manifest, MANIFEST_TYPE)
    if from_api or "OCI-Subject" in answer.headers:
        return sent + len(manifest)
    if withheld:  # a new list would drop the others' entries, such as signatures
        raise _Unlisted(withheld.message) from withheld
    index = _encode({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": [*referrers, entry]})
    repository.put_manifest(tag, index, INDEX_TYPE)
    return sent + len(manifest) + len(index)


def _entries(index: bytes | None, repository: Repository) -> list[dict[str, Any]]:
    try:
        return [dict(entry) for entry in json.loads(index)["manifests"] or ()] if index else []
    except (ValueError, KeyError, TypeError) as error:
        name = repository.reference.name
        raise RegistryError(f"{name}: the image's list of referrers is not an index") from error
