"""The main comparison: one profile through each builder, clean and after changes."""

import json
import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from benchmarks.build.bases import update_base
from benchmarks.build.contenders import Contender, Docker, Dockerfile, Podbake, wheel_server
from benchmarks.build.dockerfiles import Venvs
from benchmarks.build.estimates import pulled_after_base_update
from benchmarks.build.measure import Cost, say
from benchmarks.build.workspace import Workspace, write_pins
from podbake.core.progress import SILENT
from podbake.images.base import base_image
from podbake.images.contents import read_manifest
from podbake.images.image import CONFIG_TYPE, MANIFEST_TYPE, Image, Layer, digest_of
from podbake.images.registry import pull, push
from podbake.resolver.loader import load_profile
from podbake.resolver.profile import Profile
from tests.support.docker import docker_engine
from tests.support.registry import Registry, registry_server

Result = dict[str, Any]
_UNCHANGED_RUNS = 5
_ADDED_PACKAGE = "jq"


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

    name: str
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
        say(f"{self.name}, {title}: {cost.cpu:.2f} CPU s, {result['pushed']} bytes pushed")
        return result

    def bump(self, package: str) -> Result:
        expected = self.contender.estimate(self.image())[package]
        self.venvs = _bumped(self.venvs, package, self.workspace)
        return {"package": package, **self.ship(f"{package} bumped"), "expected": asdict(expected)}

    def unchanged(self) -> Result:
        runs = [self.contender.build_and_push(self.venvs) for _ in range(_UNCHANGED_RUNS)]
        median: Cost = sorted(runs, key=lambda cost: cost.cpu)[len(runs) // 2]
        say(f"{self.name}, nothing changed: {median.cpu:.2f} CPU s")
        return asdict(median)

    def add_debian_package(self) -> Result:
        self.contender.add_debian_package(_ADDED_PACKAGE)
        return self.ship(f"{_ADDED_PACKAGE} added", checks=False)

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
        return {**result, "unchanged": self.unchanged()}


def _bumped(venvs: Venvs, package: str, workspace: Workspace) -> Venvs:
    return {
        name: [workspace.bump(one) if one.name == package else one for one in wheels]
        for name, wheels in venvs.items()
    }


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


@dataclass(frozen=True)
class _Start:
    """What each builder begins with, in a workspace of its own."""

    workspace: Workspace
    copy: Path
    venvs: Venvs
    bumps: list[str]
    base: Image

    @classmethod
    def of(cls, folder: Path, profile: Profile, names: Sequence[str]) -> "_Start":
        workspace = Workspace(folder)
        venvs = workspace.warm(copy := workspace.copy_profile(profile, names))
        layers = base_image(load_profile(copy), workspace.cache, SILENT, refresh=False).layers
        return cls(workspace, copy, venvs, choose_bumps(venvs, profile), _base_alone(layers))

    @property
    def middle_bump(self) -> str:
        return self.bumps[len(self.bumps) // 2]


def _apart(start: _Start, option: str) -> Result:
    """A build with no checks or with those that run no code, and then `check --static`."""
    workspace, copy, result = start.workspace, start.copy, {}
    bumped = _bumped(start.venvs, start.middle_bump, workspace)
    for title, pins in (("clean", start.venvs), ("bump", bumped)):
        write_pins(copy, pins)
        build = workspace.podbake("build", copy, option).cpu
        result[title] = {"build": build, "check": workspace.podbake("check", copy, "--static").cpu}
        say(f"podbake, {title}, {option}: {result[title]}")
    return {option: result}


def _update_base(track: _Track, copy: Path) -> Result:
    expected = pulled_after_base_update(track.image(), read_manifest(track.image()))
    update_base(copy, track.workspace)
    return {**track.ship("the base updated", checks=False), "expected": expected}


def _ours(start: _Start, debian: bool) -> Result:
    workspace, copy = start.workspace, start.copy
    with _registry_with(start.base, workspace, "podbake") as registry:
        builder = Podbake(workspace, copy, _reference(registry))
        track = _Track("podbake", builder, workspace, registry, start.venvs)
        with _engine_with_base(registry, workspace) as track.pod:
            result = track.run(start.bumps, start.base, load_profile(copy).runtime)
            if debian:
                workspace.borrow_debs(copy)
                result["debian_package"] = track.add_debian_package()
                result["base_update"] = _update_base(track, copy)
    venvs = {name: len(wheels) for name, wheels in start.venvs.items()}
    return {"venvs": venvs, "base": start.base.size, "podbake": result}


def _theirs(start: _Start, style: str, debian: bool) -> Result:
    workspace, copy = start.workspace, start.copy
    with (
        wheel_server(workspace.wheelhouse) as index,
        _registry_with(start.base, workspace, style) as registry,
        _engine_with_base(registry, workspace) as docker,
    ):
        builder = Dockerfile(style, workspace, copy, _reference(registry), docker, index)
        track = _Track(style, builder, workspace, registry, start.venvs)
        # The plain one's first bump would be a second clean build; the middle is the median.
        bumps = start.bumps if style == "tuned" else [start.middle_bump]
        result = track.run(bumps, start.base, load_profile(copy).runtime)
        result["text"] = builder.recipe.dockerfile
        if debian and style == "tuned":
            result["debian_package"] = track.add_debian_package()
        return {"docker": docker.version(), style: result}


def _from_the_start(
    folder: Path, profile: Path, names: Sequence[str], job: Callable[[_Start], Result]
) -> Result:
    with tempfile.TemporaryDirectory(dir=folder) as place:
        return job(_Start.of(Path(place), load_profile(profile), names))


def compare(
    folder: Path,
    profile: Profile,
    names: Sequence[str],
    styles: Sequence[str],
    debian: bool = True,
    together: bool = False,
) -> Result:
    """`together`, the builders run at the same time, and so under the same load."""
    jobs: list[Callable[[_Start], Result]] = [partial(_ours, debian=debian)]
    jobs += [partial(_apart, option=option) for option in ("--no-check", "--static")]
    jobs += [partial(_theirs, style=style, debian=debian) for style in styles]
    with ProcessPoolExecutor(len(jobs) if together else 1) as pool:
        parts = list(pool.map(partial(_from_the_start, folder, profile.path, names), jobs))
    result = {key: value for part in parts for key, value in part.items()}
    return {"profile": profile.name, **result}
