"""Small images that no other test shares a layer with."""

import gzip
import io
import json
import os
import tarfile

from podbake.images.image import (
    CONFIG_TYPE,
    LAYER_TYPE,
    MANIFEST_TYPE,
    digest_of,
    image_from_blobs,
)


def new_tar(size=100):
    """A layer with one file of random bytes."""
    content = os.urandom(size)
    header = tarfile.TarInfo(content[:8].hex())
    header.size = size
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        archive.addfile(header, io.BytesIO(content))
    return stream.getvalue()


def new_tars(count):
    return [new_tar() for _ in range(count)]


def image_of(tars, architecture="amd64"):
    blobs = {}

    def describe(media_type, content):
        blobs[digest_of(content)] = content
        return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}

    config = {
        "architecture": architecture,
        "os": "linux",
        "config": {"Cmd": ["none"]},
        "rootfs": {"type": "layers", "diff_ids": [digest_of(tar) for tar in tars]},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": describe(CONFIG_TYPE, json.dumps(config).encode()),
        "layers": [describe(LAYER_TYPE, gzip.compress(tar, 1, mtime=0)) for tar in tars],
    }
    return image_from_blobs(
        "sample", json.dumps(manifest).encode(), lambda digest: io.BytesIO(blobs[digest])
    )


def tars_of(image):
    """What each layer holds, compressed or not."""
    contents = []
    for layer in image.layers:
        with layer.open() as stream:
            blob = stream.read()
        contents.append(gzip.decompress(blob) if blob.startswith(b"\x1f\x8b") else blob)
    return contents


def new_name():
    return f"sample-{os.urandom(4).hex()}"


def keep_blobs(image, cache):
    """As a build leaves it."""
    for layer in image.layers:
        cache.put_blob(layer.open().read())
    return image
