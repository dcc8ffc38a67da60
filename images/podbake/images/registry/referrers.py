"""Attaching an SBOM to an image as an OCI referrer."""

import json
from typing import Any

from podbake.images.image import INDEX_TYPE, MANIFEST_TYPE, Image, digest_of
from podbake.images.registry.errors import RegistryError
from podbake.images.registry.exchange import retrying
from podbake.images.registry.repository import MANIFEST_LIMIT, Repository
from podbake.images.registry.uploading import Blob, Outcome, send_blob

SBOM_TYPE = "application/vnd.cyclonedx+json"
_EMPTY_TYPE = "application/vnd.oci.empty.v1+json"
_EMPTY = b"{}"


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
    from_api = retrying(lambda: _ask_api(repository, image.digest))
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


def _ask_api(repository: Repository, digest: str) -> bytes | None:
    url = repository.url(f"referrers/{digest}")
    with repository.request("GET", url, (200, 400, 403, 404, 405, 406)) as response:
        if response.status == 200 and response.headers.get_content_type() == INDEX_TYPE:
            return response.read_all(MANIFEST_LIMIT)
    return None


def _entries(index: bytes | None, repository: Repository) -> list[dict[str, Any]]:
    try:
        return [dict(entry) for entry in json.loads(index)["manifests"] or ()] if index else []
    except (ValueError, KeyError, TypeError) as error:
        name = repository.reference.name
        raise RegistryError(f"{name}: the image's list of referrers is not an index") from error
