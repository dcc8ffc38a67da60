"""Running a profile's last build: in Docker, or in the sandbox where no engine answers."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import IO

from podbake.core.cache import Cache
from podbake.core.errors import InputError, PodbakeError
from podbake.core.manifest import DATA_PATH
from podbake.core.platform import ARCHITECTURES, runs_natively
from podbake.core.progress import SILENT, Progress
from podbake.images.launch import Mount, Outcome, RunOptions, split_volume
from podbake.images.layout import default_tag, last_built
from podbake.pipeline._profiles import for_platforms
from podbake.resolver.loader import load_profile
from podbake.resolver.profile import Profile

_TOKEN = "PODBAKE_API_TOKEN"


def run(
    profile: str | Path,
    command: Sequence[str] = (),
    *,
    env: Mapping[str, str] | None = None,
    volumes: Sequence[str] = (),
    port: int | None = None,
    gpus: bool = False,
    entrypoint: Sequence[str] | None = None,
    interactive: bool = False,
    platform: str | None = None,
    capture: bool = True,
    cache: Cache | None = None,
    progress: Progress = SILENT,
) -> Outcome:
    """Run the image last built, and wait for it to end."""
    cache = cache or Cache.default()
    loaded = _built_platform(for_platforms(profile, platform)[0], bool(platform), cache)
    variables = {**({_TOKEN: os.environ[_TOKEN]} if _TOKEN in os.environ else {}), **(env or {})}
    if not port and loaded.runtime and not command and entrypoint is None:
        port = int(chosen) if (chosen := variables.get("PODBAKE_PORT", "")).isdecimal() else 8000
    elif not port and loaded.expose and not command and entrypoint is None:
        port = int(loaded.expose[0].partition("/")[0])
    options = RunOptions(
        command, variables, [*map(_mount, volumes)], port, gpus, entrypoint, interactive
    )
    if loaded.expose and not loaded.runtime:
        options = replace(options, image_port=loaded.expose[0])
    with tempfile.TemporaryFile() as log:
        status = _start(str(profile), loaded, options, log if capture else None, cache, progress)
        log.seek(0)
        return Outcome(status, log.read().decode(errors="replace"))


def _built_platform(profile: Profile, picked: bool, cache: Cache) -> Profile:
    """Unless one is picked: this host's if that has been built, or else any that has."""
    if picked or (runs_natively(profile.architecture) and last_built(profile, cache)):
        return profile
    architectures = sorted(ARCHITECTURES.values(), key=runs_natively, reverse=True)
    choices = (load_profile(profile.path, architecture) for architecture in architectures)
    return next((each for each in choices if last_built(each, cache)), profile)


def _mount(text: str) -> Mount:
    source, target, access = split_volume(text)
    if access not in ("", "ro", "rw"):
        raise InputError(
            f"--volume {text} ends in neither :ro nor :rw", "Use :rw to allow writing."
        )
    if not Path(source).exists():
        raise InputError(f"--volume: {source} does not exist", "Check the path.")
    writable = access == "rw" or (target == DATA_PATH and not access)
    return Mount(Path(source).resolve(), target, writable)


def _start(
    named: str,
    profile: Profile,
    options: RunOptions,
    output: IO[bytes] | None,
    cache: Cache,
    progress: Progress,
) -> int:
    from podbake.images import attached, container, daemon

    name = default_tag(profile).partition(":")[0]
    with cache.in_use():
        image = last_built(profile, cache)
        if not image or not all(cache.has_blob(layer.digest) for layer in image.layers):
            raise PodbakeError(
                f"{profile.name} has not been built", f"Run `podbake build {named}`."
            )
        if not (client := daemon.connect()):
            if options.gpus:
                raise InputError("--gpus needs Docker, and no engine answers", "Start Docker.")
            given = [mount.source for mount in options.mounts if mount.target == DATA_PATH]
            return attached.run_attached(
                image,
                cache,
                options.command,
                data=given[0] if given else Path.home() / ".podbake" / "data" / profile.name,
                env=options.on_host_network,
                mounts=[mount for mount in options.mounts if mount.target != DATA_PATH],
                progress=progress,
                output=output,
                entrypoint=options.entrypoint,
                interactive=options.interactive,
            )
        # Its own tag: the image may have failed its checks, and `latest` stands for a pass.
        daemon.load(image, f"{name}:run", progress)
    with closing(client):
        return container.run_container(client, f"{name}:run", options, f"{name}-data", output)
