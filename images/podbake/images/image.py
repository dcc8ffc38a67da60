"""One read-only image type, whether it lies in a layout, a registry or Docker."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, BinaryIO

from podbake.core.errors import InputError
from podbake.core.platform import ARCHITECTURES, Architecture, platform_name

INDEX_TYPE = "application/vnd.oci.image.index.v1+json"
MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
CONFIG_TYPE = "application/vnd.oci.image.config.v1+json"
LAYER_TYPE = "application/vnd.oci.image.layer.v1.tar+gzip"
# What a layer holds, for people: "base", "files", "top", or its packages' names.
CONTENT_ANNOTATION = "podbake.content"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_EMPTY: dict[str, str] = {}  # Docker writes a set as keys with empty objects
_CONFIG_KEYS = {name: name.title() for name in ("user", "env", "entrypoint", "cmd", "labels")}
_CONFIG_KEYS |= {"workdir": "WorkingDir", "ports": "ExposedPorts", "volumes": "Volumes"}
_CONFIG_KEYS |= {"healthcheck": "Healthcheck", "stop_signal": "StopSignal"}


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def checked_digest(digest: object) -> str:
    """A digest from outside, which is about to become part of a path or an address."""
    text = str(digest)
    hexadecimal = text.removeprefix("sha256:")
    if hexadecimal == text or len(hexadecimal) != 64 or hexadecimal.strip("0123456789abcdef"):
        raise ValueError(f"{text!r} is not a sha256 digest")
    return text


@dataclass(frozen=True)
class Layer:
    digest: str
    size: int
    diff_id: str
    # The blob as stored. Whoever reads it verifies it.
    open: Callable[[], BinaryIO] = field(compare=False, repr=False)
    media_type: str = LAYER_TYPE
    annotations: Mapping[str, str] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class ImageConfig:
    """How a container of an image is started."""

    user: str = ""
    env: tuple[str, ...] = ()  # NAME=VALUE
    entrypoint: tuple[str, ...] = ()
    cmd: tuple[str, ...] = ()
    workdir: str = "/"
    labels: Mapping[str, str] = field(default_factory=dict)
    ports: tuple[str, ...] = ()  # as "8000/tcp"
    volumes: tuple[str, ...] = ()
    healthcheck: Mapping[str, Any] = field(default_factory=dict)  # in Docker's words
    stop_signal: str = ""

    @property
    def environment(self) -> dict[str, str]:
        return {"PATH": SYSTEM_PATH, **dict(pair.partition("=")[::2] for pair in self.env)}

    def command(self, cmd: Sequence[str], entrypoint: Sequence[str] | None = None) -> list[str]:
        """What starts. As in Docker, another entrypoint drops the image's `cmd` too."""
        if entrypoint is None:
            return [*self.entrypoint, *(cmd or self.cmd)]
        return [*entrypoint, *cmd]

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "ImageConfig":
        given = {name: document[key] for name, key in _CONFIG_KEYS.items() if document.get(key)}
        return cls(**{name: type(getattr(cls(), name))(value) for name, value in given.items()})

    def as_json(self) -> dict[str, Any]:
        sets = {name: dict.fromkeys(getattr(self, name), _EMPTY) for name in ("ports", "volumes")}
        return {_CONFIG_KEYS[name]: value for name, value in (vars(self) | sets).items() if value}


@dataclass(frozen=True)
class Image:
    origin: str  # where it was found, for messages
    manifest_bytes: bytes = field(repr=False)
    config_bytes: bytes = field(repr=False)
    layers: tuple[Layer, ...] = field(repr=False)

    @property
    def digest(self) -> str:
        return digest_of(self.manifest_bytes)

    @property
    def config_digest(self) -> str:
        return digest_of(self.config_bytes)

    @property
    def media_type(self) -> str:
        return str(json.loads(self.manifest_bytes).get("mediaType", MANIFEST_TYPE))

    @cached_property
    def config(self) -> dict[str, Any]:
        """The whole config document; `settings` is its main part, typed."""
        document: dict[str, Any] = json.loads(self.config_bytes)
        return document

    @cached_property
    def settings(self) -> ImageConfig:
        return ImageConfig.from_json(self.config.get("config") or {})

    @property
    def architecture(self) -> Architecture:
        if (name := platform_name(self.config)) not in ARCHITECTURES:
            raise InputError(f"{self.origin} is for {name}", f"Use {' or '.join(ARCHITECTURES)}.")
        return ARCHITECTURES[name]

    @property
    def size(self) -> int:
        return sum(layer.size for layer in self.layers)


def image_from_blobs(origin: str, manifest: bytes, open_blob: Callable[[str], BinaryIO]) -> Image:
    """The image that an OCI or Docker manifest describes, its blobs opened by digest."""

    def layer(entry: dict[str, Any], diff_id: str) -> Layer:
        digest = checked_digest(entry["digest"])
        return Layer(
            digest,
            int(entry["size"]),
            checked_digest(diff_id),
            lambda: open_blob(digest),
            entry["mediaType"],
            entry.get("annotations") or {},
        )

    try:
        document = json.loads(manifest)
        config_digest = checked_digest(document["config"]["digest"])
        with open_blob(config_digest) as stream:
            config = stream.read(16 << 20)
        if digest_of(config) != config_digest:
            raise ValueError(f"its config is {digest_of(config)}, not {config_digest}")
        pairs = zip(document["layers"], json.loads(config)["rootfs"]["diff_ids"], strict=True)
        return Image(origin, manifest, config, tuple(layer(*pair) for pair in pairs))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{origin}: not a valid image: {error}", "Build or fetch the image again."
        ) from error


def index_of(images: Sequence[Image]) -> bytes:
    """The OCI index that offers each image for its architecture."""
    entries = [
        {
            "mediaType": image.media_type,
            "digest": image.digest,
            "size": len(image.manifest_bytes),
            "platform": {"architecture": image.architecture.name, "os": "linux"},
        }
        for image in sorted(images, key=lambda image: image.architecture.name)
    ]
    index = {"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": entries}
    return json.dumps(index, sort_keys=True, separators=(",", ":")).encode()
