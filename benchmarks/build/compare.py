"""The main comparison: one profile through each builder, clean and after changes."""

import json
import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from benchmarks.build.contenders import Contender, Docker, Dockerfile, Podbake, wheel_server
from benchmarks.build.dockerfiles import Venvs
from benchmarks.build.measure import Cost, say
from benchmarks.build.workspace import Workspace
from podbake.core.progress import SILENT
from podbake.images.base import base_image
from podbake.images.image import CONFIG_TYPE, MANIFEST_TYPE, Image, Layer, digest_of
from podbake.images.registry import pull, push
from podbake.resolver.loader import load_profile
from podbake.resolver.profile import Profile
from tests.support.docker import docker_engine
from tests.support.registry import Registry, registry_server

Result = dict[str, Any]
_UNCHANGED_RUNS = 5


def choose_bumps(venvs: Venvs, profile: Profile) -> list[str]:
    """For each venv, the package of median size among those that first appear in it."""
    chosen, taken = [], set()
    for venv in profile.venvs.values():
        named = map(Requirement, venv.requirements)
        taken |= {canonicalize_name(one.name) for one in named if "==" in str(one.specifier)}
    for wheels in venvs.values():
        fresh = sorted((wheel.size, wheel.name) for wheel in wheels if wheel.name not in taken)
        chosen += [fresh[len(fresh) // 2][1]] if fresh else []
        taken |= {wheel.name for wheel in wheels}
    return chosen


def _base_alone(layers: Sequence[Layer]) -> Image:
    rootfs = {"type": "layers", "diff_ids": [layer.diff_id for layer in layers]}
    config = json.dumps({"architecture": "amd64", "os": "linux", "rootfs": rootfs}).encode()
    manifest = {
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": {"mediaType": CONFIG_TYPE, "digest": digest_of(config), "size": len(config)},
        "layers": [{"mediaType": x.media_type, "digest": x.digest, "size": x.size} for x in layers],
    }
    return Image("base", json.dumps(manifest).encode(), config, tuple(layers))


@dataclass
class _Track:
    """One builder's course through the same changes."""

    contender: Contender
    workspace: Workspace
    registry: Registry
    venvs: Venvs
    pod: Docker | None = None  # an engine that pulls each image

    def image(self) -> Image:
        return pull(_reference(self.registry), self.workspace.cache)

    def ship(self, title: str, **options: bool) -> Result:
        before = self.registry.stored_blobs()
        cost = self.contender.build_and_push(self.venvs, **options)
        after = self.registry.stored_blobs()
        result = {**asdict(cost), "pushed": sum(after[key] for key in after.keys() - before.keys())}
        if self.pod:
            served = self.registry.bytes_served()
            result["pull_wall"] = self.pod.run("pull", _reference(self.registry)).wall
            result["pulled"] = self.registry.bytes_served() - served
        say(f"  {title}: {cost.cpu:.2f} CPU s, {cost.wall:.2f} s, {result['pushed']} bytes pushed")
        return result

    def bump(self, package: str, **options: bool) -> Result:
        expected = self.contender.estimate(self.image())[package]
        self.venvs = {
            name: [self.workspace.bump(one) if one.name == package else one for one in wheels]
            for name, wheels in self.venvs.items()
        }
        result = self.ship(f"{package} bumped", **options)
        return {"package": package, **result, "expected": asdict(expected)}

    def unchanged(self, **options: bool) -> Result:
        runs = [
            self.contender.build_and_push(self.venvs, **options) for _ in range(_UNCHANGED_RUNS)
        ]
        median: Cost = sorted(runs, key=lambda cost: cost.wall)[len(runs) // 2]
        say(f"  nothing changed: {median.cpu:.2f} CPU s, {median.wall:.2f} s")
        return asdict(median)

    def run(self, bumps: Sequence[str], base: Image, runtime: bool) -> Result:
        result: Result = {"clean": self.ship("clean")}
        image = self.image()
        moved = self.contender.estimate(image)
        result |= {
            "layers": len(image.layers),
            "above_base": image.size - base.size,
            "median_pushed": statistics.median(one.pushed for one in moved.values()),
            "median_pulled": statistics.median(one.pulled for one in moved.values()),
            "every_pin": {name: asdict(one) for name, one in sorted(moved.items())},
            "bumps": [self.bump(package) for package in bumps],
        }
        if runtime:
            self.workspace.edit_runtime()
            result["runtime_change"] = self.ship("the runtime's code changed")
        return result


def _reference(registry: Registry) -> str:
    return f"{registry.address}/image:latest"


@contextmanager
def _registry_with(base: Image, workspace: Workspace, name: str) -> Iterator[Registry]:
    with registry_server(workspace.folder / f"registry-{name}") as registry:
        push(base, f"{registry.address}/image:base", workspace.cache)
        yield registry


@contextmanager
def _engine_with_base(registry: Registry, workspace: Workspace) -> Iterator[Docker]:
    """Pulled, not loaded: only then does Docker know that it need not push the base."""
    with docker_engine() as engine:
        docker = Docker(engine, workspace)
        docker.run("pull", f"{registry.address}/image:base")
        docker.run("tag", f"{registry.address}/image:base", "base")
        yield docker


def compare(folder: Path, profile: Profile, names: Sequence[str], styles: Sequence[str]) -> Result:
    workspace = Workspace(folder)
    # Unpruned, so that all builders ship the same files.
    copy = workspace.copy_profile(profile, names, prune=False)
    venvs = workspace.warm(copy)
    bumps = choose_bumps(venvs, profile)
    base = _base_alone(
        base_image(load_profile(copy), workspace.cache, SILENT, refresh=False).layers
    )
    result: Result = {
        "profile": profile.name,
        "venvs": {name: len(wheels) for name, wheels in venvs.items()},
        "base": base.size,
    }

    say("podbake")
    with _registry_with(base, workspace, "podbake") as registry:
        track = _Track(Podbake(workspace, copy, _reference(registry)), workspace, registry, venvs)
        with _engine_with_base(registry, workspace) as track.pod:
            result["docker"] = track.pod.version()
            ours = result["podbake"] = track.run(bumps, base, profile.runtime)
        track.pod = None
        # As it ships: pruned, and with its checks.
        workspace.copy_profile(profile, names, prune=True)
        track.ship("pruned")
        ours["pruned_above_base"] = track.image().size - base.size
        ours["first_checks"] = track.ship("first checks", checks=True)
        ours["unchanged"] = track.unchanged(checks=True)
        ours["checked_bump"] = track.bump(bumps[len(bumps) // 2], checks=True)

    for style in styles:
        say(f"The {style} Dockerfile")
        with (
            wheel_server(workspace.wheelhouse) as index,
            _registry_with(base, workspace, style) as registry,
            _engine_with_base(registry, workspace) as docker,
        ):
            builder = Dockerfile(style, workspace, copy, _reference(registry), docker, index)
            track = _Track(builder, workspace, registry, venvs)
            # The plain one's first bump would be a second clean build; the middle is the median.
            chosen = bumps if style == "tuned" else [bumps[len(bumps) // 2]]
            result[style] = track.run(chosen, base, profile.runtime)
            result[style] |= {"unchanged": track.unchanged(), "text": builder.recipe.dockerfile}
    return result
