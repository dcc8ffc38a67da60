"""The steps from a profile with current locks to an image in the cache."""

from collections.abc import Mapping, Sequence

from podbake.core.cache import Cache, key_of
from podbake.core.errors import InputError
from podbake.core.manifest import ImageManifest, VenvRecord, WheelRecord
from podbake.core.progress import SILENT, Progress
from podbake.core.version import __version__
from podbake.images.bake.config import describe_image
from podbake.images.bake.plan import MAX_LAYERS, LayerPlan, Placement, plan_layers, stage_budget
from podbake.images.bake.top import top_layer, unbaked_lock_path
from podbake.images.bake.wheel_layers import BakedWheel, wheel_layers
from podbake.images.base import BaseImage, base_image
from podbake.images.image import Image
from podbake.resolver.fetch import wheels_of
from podbake.resolver.freshness import dependents, requested, require_current
from podbake.resolver.lock import Lock
from podbake.resolver.profile import Profile, Venv
from podbake.resolver.torch import refuse_wrong_packages
from podbake.resolver.wheels import Wheel

_LAYERS_ON_TOP = 2  # copied files, and the top layer


def _current_lock(venv: Venv) -> Lock:
    lock = require_current(venv)
    refuse_wrong_packages(venv, lock)
    if lock.projects and not venv.bake:
        raise InputError(
            f"{venv.profile_path}: venv {venv.name} has bake = false and a local project",
            "A pod cannot reach the project. Bake the venv, or publish the project to an index.",
        )
    return lock


def _plans(profile: Profile, wheels: Mapping[str, Sequence[Wheel]], left: int) -> list[LayerPlan]:
    """Each profile of the chain is planned alone, so a child starts with its parent's layers."""
    plans: list[LayerPlan] = []
    for stage in profile.chain:
        holders: dict[str, tuple[Wheel, list[Venv]]] = {}
        for venv in stage.added_venvs:
            for wheel in wheels.get(venv.name, ()):
                holders.setdefault(wheel.sha256, (wheel, []))[1].append(venv)
        if holders and left <= len(plans):
            raise InputError(
                f"{stage.path}: its base and parents leave none of Docker's {MAX_LAYERS} layers",
                "Take venvs with `from` instead of `extends`, or use a base with fewer layers.",
            )
        placements = [Placement(wheel, tuple(venvs)) for wheel, venvs in holders.values()]
        plans += plan_layers(placements, stage_budget(left - len(plans)))
    return plans


def _venv_record(
    venv: Venv, lock: Lock, wheels: Sequence[Wheel], baked: Mapping[tuple[str, str], BakedWheel]
) -> VenvRecord:
    if not venv.bake:
        path, digest = unbaked_lock_path(venv), lock.pins_digest
        return VenvRecord(
            path=venv.path, owner=venv.owner, baked=False, lock=path, lock_sha256=digest
        )
    facts = {wheel.name: baked[venv.name, wheel.sha256] for wheel in wheels}
    roots = requested(venv, lock)
    needed_by = dependents(venv, lock, {name: fact.requires for name, fact in facts.items()}, roots)
    records = (
        WheelRecord(
            name=wheel.name,
            version=wheel.version,
            filename=wheel.filename,
            sha256=wheel.sha256,
            size=facts[wheel.name].sizes[venv.name],
            download_size=wheel.size,
            layer=facts[wheel.name].layer,
            licence=facts[wheel.name].licence,
            required_by=tuple(sorted(needed_by[wheel.name])),
            requested=wheel.name in roots,
        )
        for wheel in wheels
    )
    return VenvRecord(path=venv.path, owner=venv.owner, wheels=tuple(records))


def _assemble(
    profile: Profile,
    base: BaseImage,
    locks: Mapping[str, Lock],
    wheels: Mapping[str, Sequence[Wheel]],
    cache: Cache,
    progress: Progress,
) -> Image:
    plans = _plans(profile, wheels, MAX_LAYERS - len(base.layers) - _LAYERS_ON_TOP)
    built = wheel_layers(plans, base.interpreter, cache, progress)
    layers = [*base.layers, *(item.layer for item in built)]
    baked = {
        (venv, sha256): facts
        for item in built
        for sha256, facts in item.wheels.items()
        for venv in facts.sizes
    }
    parents = tuple(stage.name for stage in reversed(profile.chain[:-1]))

    def manifest() -> ImageManifest:
        return ImageManifest(
            podbake=__version__,
            profile=profile.name,
            extends=parents,
            runtime=profile.runtime,
            base=base.record,
            venvs={
                name: _venv_record(venv, locks[name], wheels.get(name, ()), baked)
                for name, venv in profile.venvs.items()
            },
        )

    manifest_key = key_of(
        (profile.name, parents, profile.runtime, base.record.model_dump()),
        [layer.digest for layer in layers],
        {name: [(w.filename, w.version, w.sha256) for w in held] for name, held in wheels.items()},
        {
            name: (
                venv.owner,
                venv.exclude,
                {n: sorted(e) for n, e in requested(venv, locks[name]).items()},
            )
            for name, venv in profile.venvs.items()
        },
    )
    if profile.files:
        from podbake.images.bake.copied import files_layer

        layers.append(files_layer(profile, base, cache))
    layers.append(top_layer(profile, base, locks, manifest, manifest_key, cache))
    return describe_image(profile, base, layers)


def bake(
    profile: Profile, cache: Cache, progress: Progress = SILENT, *, refresh_base: bool = False
) -> Image:
    """The profile's image, its layers in the cache. Every lock must be there and current."""
    locks = {name: _current_lock(venv) for name, venv in profile.venvs.items()}
    with cache.in_use():
        wheels = {
            name: wheels_of(venv, locks[name], cache, progress)
            for name, venv in profile.venvs.items()
            if venv.bake
        }
        base = base_image(profile, cache, progress, refresh=refresh_base)
        return _assemble(profile, base, locks, wheels, cache, progress)
