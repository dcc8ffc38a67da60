"""The steps from a profile with current locks to an image in the cache."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from podbake.core.cache import Cache, key_of
from podbake.core.errors import InputError
from podbake.core.manifest import ImageManifest, StepRecord, VenvRecord, WheelRecord
from podbake.core.progress import SILENT, Progress
from podbake.core.version import __version__
from podbake.images.bake.compiling import compiler_for
from podbake.images.bake.config import describe_image
from podbake.images.bake.plan import (
    MAX_LAYERS,
    LayerPlan,
    Placement,
    is_heavy,
    plan_layers,
    stage_budget,
)
from podbake.images.bake.top import top_layer, unbaked_lock_path
from podbake.images.bake.wheel_layers import BakedWheel, WheelLayer, growth, wheel_layers
from podbake.images.base import BaseImage, base_image
from podbake.images.base.locking import stored_locks
from podbake.images.base.pinned import pull_locked
from podbake.images.base.plan import image_keys
from podbake.images.base.prepare import settle_base_locks
from podbake.images.image import Image, Layer
from podbake.images.steps import described, step_record, title_of
from podbake.images.writer import Watch, recorded_layer
from podbake.resolver.fetch import wheels_of
from podbake.resolver.freshness import dependents, refuse_unshippable, requested, require_current
from podbake.resolver.lock import Lock
from podbake.resolver.profile import CopiedFile, Profile, Venv
from podbake.resolver.torch import refuse_wrong_packages
from podbake.resolver.wheels import Wheel

# For the base, its packages and Pythons, files, a few steps and the top. The number is fixed, so
# that one more of them moves no wheel to another layer.
_RESERVED_LAYERS = 10


def _current_lock(venv: Venv) -> Lock:
    lock = require_current(venv)
    refuse_wrong_packages(venv, lock)
    refuse_unshippable(venv, lock)
    return lock


def _plans(stage: Profile, wheels: Mapping[str, Sequence[Wheel]], left: int) -> list[LayerPlan]:
    """Each profile of the chain is planned alone, so a child starts with its parent's layers."""
    holders: dict[tuple[bool, str], dict[str, tuple[Wheel, list[Venv]]]] = {}
    for venv in stage.added_venvs:
        for wheel in wheels.get(venv.name, ()):
            alike = holders.setdefault((wheel.local, venv.target.python), {})
            alike.setdefault(wheel.sha256, (wheel, []))[1].append(venv)
    plans: list[LayerPlan] = []
    for (local, _), held in sorted(holders.items()):
        placements = [Placement(wheel, tuple(venvs)) for wheel, venvs in held.values()]
        budget = stage_budget(max(left - len(plans), 1))
        plans += [tuple(placements)] if local else plan_layers(placements, budget)
    return plans


def _wheel_layers(
    plans: Sequence[LayerPlan],
    base: BaseImage,
    cache: Cache,
    progress: Progress,
    watch: Watch | None,
) -> list[WheelLayer]:
    """Each Python compiles its own venvs' bytecode."""
    pythons = [plan[0].venvs[0].target.python for plan in plans]
    built = {
        python: iter(
            wheel_layers(
                [plan for plan, its in zip(plans, pythons, strict=True) if its == python],
                base.python(python).interpreter,
                cache,
                progress,
                watch,
            )
        )
        for python in dict.fromkeys(pythons)
    }
    return [next(built[python]) for python in pythons]


def _venv_record(
    venv: Venv,
    lock: Lock,
    wheels: Sequence[Wheel],
    baked: Mapping[tuple[str, str], BakedWheel],
    base: BaseImage,
) -> VenvRecord:
    python = None if venv.target.python == base.record.python else venv.target.python
    if not venv.bake:
        path, digest = unbaked_lock_path(venv), lock.pins_digest
        return VenvRecord(
            path=venv.path,
            owner=venv.owner,
            baked=False,
            lock=path,
            lock_sha256=digest,
            python=python,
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
            local=wheel.local,
            source=wheel.source,
        )
        for wheel in wheels
    )
    return VenvRecord(path=venv.path, owner=venv.owner, wheels=tuple(records), python=python)


@dataclass
class _Stack:
    """An image's layers as they are added. docs/layers.md gives the order and its reasons."""

    profile: Profile
    base: BaseImage
    cache: Cache
    progress: Progress
    locked: bool
    layers: list[Layer] = field(default_factory=list)
    baked: dict[tuple[str, str], BakedWheel] = field(default_factory=dict)  # by venv and hash
    steps: list[StepRecord] = field(default_factory=list)
    packages: dict[str, str] | None = None  # Debian's, once a step has changed them
    account: object = None  # the user and the folders that were made last

    def add_system_and_wheels(
        self, wheels: Mapping[str, Sequence[Wheel]], watch: Watch | None
    ) -> None:
        base, left = self.base, MAX_LAYERS - self.base.pulled - _RESERVED_LAYERS
        for stage, start, end in zip(
            self.profile.chain, (0, *base.stages), base.stages, strict=False
        ):
            plans = _plans(stage, wheels, left)
            built = _wheel_layers(plans, base, self.cache, self.progress, watch)
            left -= len(plans)
            lowest = not (stage.parent or base.pulled)
            heavy = [
                item.layer
                for item, plan in zip(built, plans, strict=True)
                if lowest and is_heavy(plan)
            ]
            light = [item.layer for item in built if item.layer not in heavy]
            self.layers += [*heavy, *base.layers[start:end], *light]
            for item in built:
                for sha256, facts in item.wheels.items():
                    self.baked |= {(venv, sha256): facts for venv in facts.sizes}

    def add_files_and_steps(self, locks: Mapping[str, Lock]) -> None:
        profile, cache, progress = self.profile, self.cache, self.progress
        if profile.venvs and any(not step.before_venvs for step in profile.steps):
            self.layers.append(top_layer(profile, self.base, locks, None, "", cache))
        first = len(self.layers)
        pending: list[tuple[Profile, CopiedFile]] = []
        for stage in profile.chain:
            pending += [(stage, entry) for entry in stage.added_files]
            steps = [step for step in stage.added_steps if not step.before_venvs]
            if steps or stage is profile:
                self._add_files(stage, pending, self.layers[first:])
                pending = []
            for step in steps:
                record = step_record(
                    step, stage, self.base.environment, self.layers, cache, progress
                )
                self.layers.append(recorded_layer(record, cache, f"step: {title_of(step)}"))
                self.steps.append(described(step, record))
                self.packages = record.get("packages", self.packages)

    def _add_files(
        self, profile: Profile, files: Sequence[tuple[Profile, CopiedFile]], above: Sequence[Layer]
    ) -> None:
        """With the account of that profile of the chain, whose steps come next."""
        entries, wanted = (
            [entry for _, entry in files],
            (profile.user, profile.workdir, profile.writable),
        )
        account = wanted != self.account and (profile.format > 1 or bool(profile.workdir))
        self.account = wanted
        if entries or account:
            from podbake.images.bake.copied import copied_layer

            images = {
                n: self._image(*pair)
                for n, pair in enumerate(files)
                if pair[1].stage or pair[1].image
            }
            below = [*self.base.layers, *above]
            self.layers.append(
                copied_layer(profile, entries, images, below, account, self.cache, self.progress)
            )

    def _image(self, stage: Profile, entry: CopiedFile) -> Image:
        if entry.stage:
            return bake(entry.stage, self.cache, self.progress, locked=self.locked)
        key = next(key for key, name in image_keys(stage).items() if name == entry.image)
        digest = stored_locks(stage, self.cache)[-1].images[key]
        return pull_locked(str(entry.image), digest, stage.architecture, self.cache, self.progress)

    def add_top(self, locks: Mapping[str, Lock], wheels: Mapping[str, Sequence[Wheel]]) -> None:
        profile, base = self.profile, self.base
        parents = tuple(stage.name for stage in reversed(profile.chain[:-1]))

        def manifest() -> ImageManifest:
            return ImageManifest(
                podbake=__version__,
                profile=profile.name,
                extends=parents,
                runtime=profile.runtime,
                base=base.record.model_copy(
                    update={"packages": self.packages or base.record.packages}
                ),
                venvs={
                    name: _venv_record(venv, locks[name], wheels.get(name, ()), self.baked, base)
                    for name, venv in profile.venvs.items()
                },
                pythons=dict(base.supplied),
                steps=(*base.steps, *self.steps),
                layers=tuple(layer.digest for layer in self.layers),
            )

        roots = {name: requested(venv, locks[name]) for name, venv in profile.venvs.items()}
        key = key_of(
            (profile.name, parents, profile.runtime, base.record.model_dump()),
            [layer.digest for layer in self.layers],
            [step.title for step in profile.steps],
            {
                name: [(w.filename, w.sha256, w.local, w.source) for w in held]
                for name, held in wheels.items()
            },
            {
                name: (
                    repr(replace(venv, profile_path=Path(venv.owner))),
                    sorted((n, sorted(e)) for n, e in roots[name].items()),
                )
                for name, venv in profile.venvs.items()
            },
        )
        self.layers.append(top_layer(profile, base, locks, manifest, key, self.cache))


def bake(
    profile: Profile,
    cache: Cache,
    progress: Progress = SILENT,
    *,
    refresh_base: bool = False,
    locked: bool = False,
    watch: Watch | None = None,
) -> Image:
    """The profile's image, its layers in the cache. Each venv's lock must be there and current."""
    locks = {name: _current_lock(venv) for name, venv in profile.venvs.items()}
    with cache.in_use():
        settle_base_locks(profile, cache, progress, refresh=refresh_base, locked=locked)
        wheels = {
            name: wheels_of(
                venv,
                locks[name],
                cache,
                progress,
                compiler=compiler_for(profile, venv, cache, progress, locked=locked),
                growth=1 + growth(watch),
            )
            for name, venv in profile.venvs.items()
            if venv.bake
        }
        base = base_image(profile, cache, progress, refresh=False, locked=locked)
        stack = _Stack(profile, base, cache, progress, locked)
        stack.add_system_and_wheels(wheels, watch)
        stack.add_files_and_steps(locks)
        stack.add_top(locks, wheels)
    if len(stack.layers) > MAX_LAYERS:
        raise InputError(
            f"{profile.path}: it has {len(stack.layers)} layers, and Docker runs {MAX_LAYERS}",
            "Join some steps, use `from` instead of `extends`, or use a base with fewer layers.",
        )
    return describe_image(profile, base, stack.layers)
