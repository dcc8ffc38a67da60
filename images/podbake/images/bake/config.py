"""An image's OCI config and manifest."""

import json
from collections.abc import Sequence

from podbake.core.manifest import DATA_PATH
from podbake.core.version import __version__
from podbake.images.accounts import DEFAULT_USER
from podbake.images.base import BaseImage
from podbake.images.environment import environment_of
from podbake.images.image import (
    CONFIG_TYPE,
    CONTENT_ANNOTATION,
    MANIFEST_TYPE,
    Image,
    ImageConfig,
    Layer,
    digest_of,
)
from podbake.resolver.profile import Healthcheck, Profile

_OCI = "org.opencontainers.image"
_CREATED = "2000-01-01T00:00:00Z"


def _healthcheck(check: Healthcheck | None) -> dict[str, object]:
    if not check:
        return {}
    seconds = {
        "Interval": check.interval,
        "Timeout": check.timeout,
        "StartPeriod": check.start_period,
    }
    timing = {key: round(value * 1e9) for key, value in seconds.items() if value}
    return {
        "Test": ["CMD", *check.cmd],
        **timing,
        **({"Retries": check.retries} if check.retries else {}),
    }


def _settings(profile: Profile, base: BaseImage) -> ImageConfig:
    labels = {
        f"{_OCI}.title": profile.name,
        f"{_OCI}.description": profile.description,
        f"{_OCI}.base.name": base.record.source.partition("@")[0],
        f"{_OCI}.base.digest": base.digest,
        "podbake.version": __version__,
    }
    environment = environment_of(profile, base.environment)
    entrypoint, cmd = profile.entrypoint, profile.cmd
    if profile.runtime and entrypoint is None:
        entrypoint = (f"{profile.venvs['main'].path}/bin/python", "-m", "podbake.runtime.boot")
    elif entrypoint is None and cmd is None:
        cmd = ("/bin/sh",)
    return ImageConfig(
        user=profile.user or DEFAULT_USER,
        env=tuple(f"{name}={value}" for name, value in sorted(environment.items())),
        entrypoint=entrypoint or (),
        cmd=cmd or (),
        workdir=profile.workdir or "/",
        labels={**labels, **profile.labels},
        ports=("8000/tcp",) * profile.runtime + profile.expose,
        volumes=(DATA_PATH,) * profile.runtime + profile.volumes,
        healthcheck=_healthcheck(profile.healthcheck),
        stop_signal=profile.stop_signal or "",
    )


def _canonical(document: object) -> bytes:
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()


def describe_image(profile: Profile, base: BaseImage, layers: Sequence[Layer]) -> Image:
    config = _canonical(
        {
            "architecture": profile.base.target.architecture.name,
            "os": "linux",
            "created": _CREATED,
            "history": [
                {
                    "created": _CREATED,
                    "created_by": f"podbake: {layer.annotations.get(CONTENT_ANNOTATION)}",
                }
                for layer in layers
            ],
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
