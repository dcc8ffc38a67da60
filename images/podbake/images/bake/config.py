"""An image's OCI config and manifest."""

import json
from collections.abc import Sequence

from podbake.core.manifest import DATA_PATH
from podbake.core.version import __version__
from podbake.images.base import BaseImage
from podbake.images.image import (
    CONFIG_TYPE,
    MANIFEST_TYPE,
    SYSTEM_PATH,
    Image,
    ImageConfig,
    Layer,
    digest_of,
)
from podbake.resolver.profile import Profile

DEFAULT_USER = "10001:10001"
_OCI = "org.opencontainers.image"


def _environment(profile: Profile, base: BaseImage) -> dict[str, str]:
    environment = {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8", **base.environment}
    baked = [venv for venv in profile.venvs.values() if venv.bake]
    first = [venv for venv in baked if venv.name == "main" or len(baked) == 1]
    environment["PATH"] = ":".join([*(f"{venv.path}/bin" for venv in first), environment["PATH"]])
    # Libraries ask for a user's name and home, and the user has no passwd entry.
    if not profile.user or profile.user[0].isdigit():
        environment |= {"USER": "podbake", "HOME": "/tmp"}
    if profile.runtime:
        environment |= {"PODBAKE_DATA": DATA_PATH, "HOME": f"{DATA_PATH}/home"}
    return environment | dict(profile.env)


def _settings(profile: Profile, base: BaseImage) -> ImageConfig:
    labels = {
        f"{_OCI}.title": profile.name,
        f"{_OCI}.description": profile.description,
        f"{_OCI}.base.name": base.record.source.partition("@")[0],
        f"{_OCI}.base.digest": base.digest,
        "podbake.version": __version__,
    }
    entrypoint, cmd = profile.entrypoint, profile.cmd
    if profile.runtime and entrypoint is None:
        entrypoint = (f"{profile.venvs['main'].path}/bin/python", "-m", "podbake.runtime.boot")
    elif entrypoint is None and cmd is None:
        cmd = ("/bin/sh",)
    return ImageConfig(
        user=profile.user or DEFAULT_USER,
        env=tuple(f"{name}={value}" for name, value in sorted(_environment(profile, base).items())),
        entrypoint=entrypoint or (),
        cmd=cmd or (),
        workdir=profile.workdir or "/",
        labels={**labels, **profile.labels},
        ports=("8000/tcp",) * profile.runtime,
        volumes=(DATA_PATH,) * profile.runtime,
    )


def _canonical(document: object) -> bytes:
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()


def describe_image(profile: Profile, base: BaseImage, layers: Sequence[Layer]) -> Image:
    config = _canonical(
        {
            "architecture": profile.base.target.architecture.name,
            "os": "linux",
            "created": "2000-01-01T00:00:00Z",
            "config": _settings(profile, base).as_json(),
            "rootfs": {"type": "layers", "diff_ids": [layer.diff_id for layer in layers]},
        }
    )
    descriptors = [
        {
            "mediaType": layer.media_type,
            "digest": layer.digest,
            "size": layer.size,
            "annotations": dict(layer.annotations),
        }
        for layer in layers
    ]
    manifest = {
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": {"mediaType": CONFIG_TYPE, "digest": digest_of(config), "size": len(config)},
        "layers": descriptors,
    }
    return Image(profile.name, _canonical(manifest), config, tuple(layers))
