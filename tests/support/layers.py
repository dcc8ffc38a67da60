"""Layers and images made by hand, for what the builder would never make."""

import gzip
import io
import json
import tarfile
from dataclasses import dataclass
from pathlib import PurePosixPath

from podbake.images.image import CONFIG_TYPE, LAYER_TYPE, MANIFEST_TYPE, Image, Layer, digest_of


@dataclass
class Special:
    type: bytes
    link: str = ""
    mode: int = 0o755
    content: bytes = b""
    uid: int = 0


def symlink(target):
    return Special(tarfile.SYMTYPE, target, 0o777)


def hardlink(target):
    return Special(tarfile.LNKTYPE, target, 0o644)


def folder(mode=0o755):
    return Special(tarfile.DIRTYPE, mode=mode)


def file(content, mode):
    return Special(tarfile.REGTYPE, mode=mode, content=content)


def with_folders(entries):
    """With each folder listed before what it holds, as in a layer of wheels."""
    listed = {}
    for path, what in entries.items():
        for parent in PurePosixPath(path).parents[-2::-1]:
            listed.setdefault(str(parent), folder())
        listed[path] = what
    return listed


def tar_of(entries):
    """A tar of {path: bytes, text, or one of the above}, in that order."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", encoding="utf-8") as archive:
        for path, what in entries.items():
            if not isinstance(what, Special):
                what = file(what.encode() if isinstance(what, str) else what, 0o644)
            member = tarfile.TarInfo(path)
            member.type, member.linkname, member.mode = what.type, what.link, what.mode
            member.size, member.mtime, member.uid = len(what.content), 1000, what.uid
            archive.addfile(member, io.BytesIO(what.content))
    return buffer.getvalue()


def layer_of(content):
    tar = content if isinstance(content, bytes) else tar_of(content)
    blob = gzip.compress(tar, 1, mtime=0)
    return Layer(digest_of(blob), len(blob), digest_of(tar), lambda: io.BytesIO(blob))


def image_of(layers, config=None, **document):
    rootfs = {"type": "layers", "diff_ids": [layer.diff_id for layer in layers]}
    document = {"architecture": "amd64", "os": "linux", **document, "config": config or {}}
    config_bytes = json.dumps({**document, "rootfs": rootfs}).encode()
    manifest = {
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": {
            "mediaType": CONFIG_TYPE,
            "digest": digest_of(config_bytes),
            "size": len(config_bytes),
        },
        "layers": [
            {"mediaType": LAYER_TYPE, "digest": layer.digest, "size": layer.size}
            for layer in layers
        ],
    }
    return Image("test image", json.dumps(manifest).encode(), config_bytes, tuple(layers))
