"""Pushing an image: its blobs, its SBOM as an OCI referrer, and the tag last."""

import json
from collections.abc import Set
from dataclasses import dataclass
from typing import Any

from podbake.core.cache import Cache
from podbake.core.errors import InputError
from podbake.core.progress import SILENT, Advance, Progress
from podbake.images.image import INDEX_TYPE, MANIFEST_TYPE, Image, Layer, digest_of
from podbake.images.registry.blobs import Blob, Outcome, in_parallel, send_blob
from podbake.images.registry.reference import Reference, parse_reference
from podbake.images.registry.repository import BlobInfoCache, Repository
from podbake.images.registry.transport import Interrupted, RegistryError

SBOM_TYPE = "application/vnd.cyclonedx+json"
_EMPTY_TYPE = "application/vnd.oci.empty.v1+json"
_EMPTY = b"{}"
_NO_REFERRERS_API = (400, 403, 404, 405, 406)
_MISSING_BLOB = {"BLOB_UNKNOWN", "MANIFEST_BLOB_UNKNOWN"}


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
    target = parse_reference(reference) if isinstance(reference, str) else reference
    if target.digest not in (None, image.digest):
        raise InputError(f"{target}: the image's digest is {image.digest}", "Push it to a tag.")
    pusher = _Pusher(image, target, cache, progress)
    repository, version = pusher.repository, target.tag or image.digest

    current = pusher.read_hint(version)
    changed = current != image.manifest_bytes
    if changed:
        # With an SBOM to attach, the image goes in by digest first.
        pusher.store(image.digest if sbom else version, current)
    attached = pusher.attach(sbom) if sbom else False
    if changed and sbom and target.tag:
        repository.put_manifest(target.tag, image.manifest_bytes, image.media_type)
    pusher.blob_info.record(image)

    def layers(outcome: Outcome) -> tuple[Layer, ...]:
        found = pusher.outcomes
        return tuple(
            one for one in image.layers if found.get(one.digest, Outcome.SKIPPED) is outcome
        )

    return PushReport(
        str(target.at(image.digest)),
        image.digest,
        layers(Outcome.UPLOADED),
        layers(Outcome.MOUNTED),
        layers(Outcome.SKIPPED),
        pusher.sent_bytes,
        attached,
    )


def _blobs_named_by(manifest: bytes | None) -> set[str]:
    try:
        document = json.loads(manifest or b"")
        entries = (document["config"], *document["layers"])
        return {entry["digest"] for entry in entries if not entry.get("urls")}
    except (ValueError, KeyError, TypeError, AttributeError):
        return set()


class _Pusher:
    def __init__(self, image: Image, target: Reference, cache: Cache, progress: Progress) -> None:
        self._image, self._progress = image, progress
        self.repository = Repository(target, "pull,push")
        self.blob_info = BlobInfoCache(target, cache)
        self.outcomes: dict[str, Outcome] = {}  # of the blobs that were mounted or uploaded
        self.sent_bytes = 0

    def read_hint(self, version: str) -> bytes | None:
        """A manifest that shows which blobs are there, which saves a request for each."""
        try:
            return self.repository.get_manifest(version)
        except RegistryError as error:
            # Some registries deny a repository that the push is about to create.
            if error.status in (400, 403):
                return None
            raise

    def store(self, version: str, current: bytes | None) -> None:
        """Send the blobs that are missing, then the manifest."""
        if current is None and (last := self.blob_info.last_manifest()):
            current = self.read_hint(last)  # a new tag for each commit is common
        known = _blobs_named_by(current)
        try:
            self._store(version, known)
        except RegistryError as error:
            if not known or not _MISSING_BLOB.intersection(error.codes):
                raise
            self._store(version, set())  # blobs were deleted from under that manifest

    def _store(self, version: str, known: Set[str]) -> None:
        image = self._image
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

    def attach(self, sbom: bytes) -> bool:
        try:
            self.sent_bytes += attach_sbom(self.repository, self._image, sbom)
        except RegistryError as error:
            # A registry that takes only images must still be able to take the image.
            if isinstance(error, Interrupted) or error.status not in (400, 405, 415, 422):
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
    answer, body = repository.ask("GET", f"referrers/{image.digest}", (200, *_NO_REFERRERS_API))
    from_api = body if answer.headers.get_content_type() == INDEX_TYPE else None
    referrers = _entries(from_api or repository.get_manifest(tag), repository)
    if any(referrer.get("digest") == entry["digest"] for referrer in referrers):
        return 0
    blobs = (Blob.of(_EMPTY), Blob.of(sbom))
    sent = sum(blob.size for blob in blobs if send_blob(repository, blob) is Outcome.UPLOADED)
    answer = repository.put_manifest(entry["digest"], manifest, MANIFEST_TYPE)
    if from_api or "OCI-Subject" in answer.headers:
        return sent + len(manifest)
    index = _encode({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": [*referrers, entry]})
    repository.put_manifest(tag, index, INDEX_TYPE)
    return sent + len(manifest) + len(index)


def _entries(index: bytes | None, repository: Repository) -> list[dict[str, Any]]:
    try:
        return [dict(entry) for entry in json.loads(index)["manifests"] or ()] if index else []
    except (ValueError, KeyError, TypeError) as error:
        name = repository.reference.name
        raise RegistryError(f"{name}: the image's list of referrers is not an index") from error
