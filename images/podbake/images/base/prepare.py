"""Getting a profile's base, with its locked packages and Pythons."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypeVar

from podbake.core.cache import Cache, Record, key_of
from podbake.core.errors import InputError, PodbakeError
from podbake.core.manifest import PYTHONS_PATH, BaseRecord, StepRecord, SuppliedRecord
from podbake.core.progress import Progress
from podbake.core.text import counted
from podbake.images.base.interpreter import Interpreter
from podbake.images.base.locking import (
    archives_of,
    lock_stage,
    require_current_base,
    stored_lock,
    stored_locks,
)
from podbake.images.base.pinned import pull_locked
from podbake.images.base.plan import SetPlan, needs_lock, planned_sets
from podbake.images.downloads import keep_with
from podbake.images.image import CONTENT_ANNOTATION, LAYER_TYPE, Layer
from podbake.images.steps import described, step_record, title_of
from podbake.images.writer import LAYER_FORMAT, new_layer, recorded_layer
from podbake.resolver.base_lock import BaseLock, PinSet, SystemPin, read_base_lock
from podbake.resolver.profile import Profile

if TYPE_CHECKING:
    from podbake.images.tree import Tree

# Part of the key of each layer of packages. Raise it when their bytes change.
_INSTALLATION = 1
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Python:
    version: str  # in full
    interpreter: Interpreter


@dataclass(frozen=True)
class BaseImage:
    digest: str
    layers: tuple[Layer, ...]  # of the system: with packages, Pythons and steps before the venvs
    environment: Mapping[str, str]
    record: BaseRecord
    python_version: str
    interpreter: Interpreter | None  # the image's own
    pythons: Mapping[str, Python] = field(default_factory=dict)
    stages: tuple[int, ...] = ()  # how many of the layers each profile of the chain ends with
    pulled: int = 0  # how many come from a registry
    supplied: Mapping[str, tuple[SuppliedRecord, ...]] = field(default_factory=dict)
    steps: tuple[StepRecord, ...] = ()

    def tree(self) -> "Tree":
        from podbake.images.base.survey import tree_of

        return tree_of(self.layers)

    def python(self, version: str) -> Python:
        if version not in self.pythons and self.interpreter:
            return Python(self.python_version, self.interpreter)
        return self.pythons[version]


class _Gone(PodbakeError):
    """Locked packages that can no longer be had."""

    def __init__(self, stage: Profile, causes: Mapping[SystemPin, Sequence[str]]) -> None:
        (pin, tried), *others = causes.items()
        more = f" (and {counted(len(others), 'more package')})" if others else ""
        super().__init__(
            f"{stage.base_lock_path}: {pin}{more} is in neither the cache, the mirror nor, if that "
            "can be reached, the snapshot service" + "".join(f"\n  {cause}" for cause in tried),
            f"Check the network. If Debian has replaced it, `podbake lock {stage.path.parent} "
            f"-P {pin.name}` moves the pin, as a build without --locked does.",
        )
        self.stage, self.names = stage, {pin.name for pin in causes}


def _as_oci(layer: Layer) -> Layer:
    """Docker's layer types name the same bytes, but an OCI manifest may not hold them."""
    packing = next((f"+{name}" for name in ("gzip", "zstd") if layer.media_type.endswith(name)), "")
    media_type = LAYER_TYPE.partition("+")[0] + packing
    return replace(layer, media_type=media_type, annotations={CONTENT_ANNOTATION: "base"})


def packages_record(
    stage: Profile, pinned: PinSet, below: Sequence[Layer], cache: Cache, progress: Progress
) -> Record:
    """The layer of a set of Debian's packages."""

    def build() -> Record:
        from podbake.images.base.debian import install_packages

        with archives_of(stage, stored_locks(stage, cache)[0], cache, progress) as archives:
            if gone := archives.fetch(pinned.pins.values()):
                raise _Gone(stage, gone)
        return install_packages(pinned.pins.values(), below, stage.architecture, cache, progress)

    return _system_record((pinned.digest, [layer.diff_id for layer in below]), pinned, build, cache)


def _system_record(
    inputs: object, pinned: PinSet, build: Callable[[], Record], cache: Cache
) -> Record:
    def build_and_keep() -> Record:
        layer = recorded_layer(record := build(), cache, "")
        keep_with(layer, (pin.sha256 for pin in pinned.pins.values()), cache)
        return record

    key = key_of(LAYER_FORMAT, _INSTALLATION, inputs)
    with cache.lock(f"base-{key}"):
        return cache.recall_or_build("systems", key, build_and_keep)


class _System:
    """The layers of a chain's base, as they are added."""

    def __init__(self, profile: Profile, cache: Cache, progress: Progress) -> None:
        self.profile, self.cache, self.progress = profile, cache, progress
        self.layers: list[Layer] = []
        self.environment: Mapping[str, str] = {}
        self.packages: dict[str, str] = {}
        self.size = 0
        self.supplied: dict[str, tuple[SuppliedRecord, ...]] = {}
        self.steps: list[StepRecord] = []
        self.holders: dict[str, list[Layer]] = {}  # the fewest layers that each Python runs on
        self.source, self.digest = f"debian:{profile.base.debian}", ""

    def pull(self, name: str, lock: BaseLock) -> None:
        from podbake.images.base.survey import inventory

        architecture = self.profile.architecture
        image = pull_locked(name, str(lock.digest), architecture, self.cache, self.progress)
        facts = inventory(image, self.cache, self.progress)
        self.layers = [*map(_as_oci, image.layers)]
        self.environment, self.packages, self.size = (
            image.settings.environment,
            facts["packages"],
            facts["size"],
        )
        self.source, self.digest = f"{name.partition('@')[0]}@{image.digest}", image.digest
        self.holders = dict.fromkeys(self.profile.base.pythons, self.layers[:])
        if self.profile.pythons and self.profile.format > 1 and not facts["glibc"]:
            raise InputError(
                f"{self.profile.path}: the base {name} has no glibc, which a venv's wheels need",
                "Choose its Debian or Ubuntu variant.",
            )

    def _add(self, record: Record, content: str) -> None:
        self.layers.append(recorded_layer(record, self.cache, content))
        self.packages = record.get("packages", self.packages)
        self.size += record["unpacked"]
        self.digest = self.digest or record["digest"]

    def install(self, stage: Profile, plan: SetPlan, pinned: PinSet) -> None:
        if plan.supplies:
            self._supply(plan, pinned)
        elif plan.is_shipped_debian and pinned.pins:
            record = packages_record(stage, pinned, self.layers, self.cache, self.progress)
            self._add(record, "base" if plan.name == "base" else f"Debian: {', '.join(plan.asked)}")
        if plan.name == "python3":
            self.holders |= dict.fromkeys(stage.base.pythons, self.layers[:])

    def _supply(self, plan: SetPlan, pinned: PinSet) -> None:
        platform, pins = plan.supplies or self.profile.base.target, pinned.pins.values()

        def build() -> Record:
            from podbake.images.base.conda import write_python
            from podbake.images.rootfs import held_rootfs

            with held_rootfs(self.layers, self.cache) as root, new_layer(self.cache) as writer:
                licences = write_python(writer, platform, pins, root, self.cache, self.progress)
            return {**vars(writer.stored), "unpacked": writer.file_bytes, "licences": licences}

        record = _system_record(pinned.digest, pinned, build, self.cache)
        self._add(record, f"Python {platform.python}")
        self.holders[platform.python] = self.layers[:]
        self.supplied[platform.python] = tuple(
            SuppliedRecord(
                name=pin.name,
                version=pin.version,
                sha256=pin.sha256,
                licence=record["licences"][pin.name],
            )
            for pin in sorted(pins, key=str)
        )

    def run_steps(self, stage: Profile) -> None:
        for step in (each for each in stage.added_steps if each.before_venvs):
            record = step_record(
                step, stage, self.environment, self.layers, self.cache, self.progress
            )
            self._add(record, f"step: {title_of(step)}")
            self.steps.append(described(step, record))

    def python(self, version: str) -> Python:
        layers, target, pulled = (
            self.holders[version],
            self.profile.base.target,
            bool(self.profile.base.image),
        )
        own = f"{PYTHONS_PATH}/{version}/bin" if version in self.supplied else None
        search_path = own or self.environment.get("PATH", "")
        key = key_of(3, [layer.digest for layer in layers], search_path, version)
        if not (facts := self.cache.recall("base-facts", key)):
            from podbake.images.base.survey import survey

            facts = survey(
                self.source, layers, search_path, version, self.cache, pulled, target.architecture
            )
            self.cache.remember("base-facts", key, facts)
        found = replace(target, python=facts["version"].rpartition(".")[0], glibc=facts["glibc"])
        if not found.runs(wanted := replace(target, python=version)):
            raise InputError(
                f"{self.profile.chain[0].path}: the base {self.source} has {found}, and the locks "
                f"are for {wanted}",
                "With `format = 2`, podbake reads both from the image, and supplies any other "
                f'Python. Or set [base] python = "{found.python}" and glibc = "{found.glibc}".',
            )
        place = (facts["interpreter"], facts["loader"], facts["library_folders"])
        interpreter = Interpreter(
            facts["identity"], *place, layers, self.cache, pulled, target.architecture
        )
        return Python(facts["version"], interpreter)


def _prepare(profile: Profile, cache: Cache, progress: Progress) -> BaseImage:
    system, locks = _System(profile, cache, progress), stored_locks(profile, cache)
    if profile.base.image:
        system.pull(profile.base.image, locks[0])
    pulled, stages = len(system.layers), []
    for stage, lock in zip(profile.chain, locks, strict=True):
        for plan in planned_sets(stage):
            system.install(stage, plan, lock.sets.get(plan.name, PinSet("")))
        system.run_steps(stage)
        stages.append(len(system.layers))
    pythons = {version: system.python(version) for version in profile.pythons}
    own = pythons.get(profile.base.target.python) or next(iter(pythons.values()), None)
    by_steps = {step.layer for step in system.steps}
    locked = [layer for layer in system.layers if layer.digest not in by_steps]
    record = BaseRecord(
        source=system.source,
        layers=tuple(layer.digest for layer in locked),
        diff_ids=tuple(layer.diff_id for layer in locked),
        python=own.version.rpartition(".")[0] if own else "",
        interpreter=own.interpreter.path if own else "",
        size=system.size,
        packages=system.packages,
    )
    return BaseImage(
        system.digest,
        tuple(system.layers),
        system.environment,
        record,
        own.version if own else "",
        own.interpreter if own else None,
        pythons,
        tuple(stages),
        pulled,
        system.supplied,
        tuple(system.steps),
    )


def settle_base_locks(
    profile: Profile,
    cache: Cache,
    progress: Progress,
    *,
    refresh: bool = False,
    locked: bool = False,
) -> bool:
    """Write those that are missing, and refuse one that is outdated. Says if any was written.

    In format 1 an outdated list of packages is mended too, as a build never asked for a lock.
    """
    written = False
    for stage in filter(needs_lock, profile.chain):
        path, lock = stage.base_lock_path, stored_lock(stage, cache)
        if locked and not path.exists():
            raise InputError(f"{path}: the base has no lock", f"Run `podbake lock {path.parent}`.")
        if locked and lock != read_base_lock(path):
            raise InputError(
                f"{path} is read-only, and pins of it have moved in this machine's cache",
                f"Copy {path.parent} under ./profiles, and lock it there.",
            )
        moved_image = (
            lock
            and not stage.parent
            and stage.base.image
            and lock.inputs != key_of(stage.base.image)
        )
        if lock and not (refresh or written) and (stage.format > 1 or locked or moved_image):
            require_current_base(stage, cache)
        if changes := lock_stage(stage, cache, progress, upgrade=refresh, write=not locked):
            if locked:
                raise InputError(
                    f"{path} is out of date: {changes[0]}", f"Run `podbake lock {path.parent}`."
                )
            written = True
            progress.note(
                "\n  ".join([f"Updated {path}:", *changes])
                if lock
                else f"Wrote {path}; keep it with the profile"
            )
    return written


def moving_gone_pins(
    build: Callable[[], _Result], profile: Profile, cache: Cache, progress: Progress, locked: bool
) -> _Result:
    """Where Debian has dropped a locked version, take the one that replaced it, and say so."""
    while True:
        try:
            return build()
        except _Gone as gone:
            if locked:
                raise
            changes = lock_stage(gone.stage, cache, progress, moving=gone.names, debian_only=True)
            if not changes:
                raise
            title = f"{gone.stage.base_lock_path}: Debian has dropped a version, so pins moved:"
            progress.note("\n  ".join([title, *changes]))
            for child in profile.chain[len(gone.stage.chain) :]:
                lock_stage(child, cache, progress)


def base_image(
    profile: Profile, cache: Cache, progress: Progress, *, refresh: bool, locked: bool = False
) -> BaseImage:
    settle_base_locks(profile, cache, progress, refresh=refresh, locked=locked)
    return moving_gone_pins(
        lambda: _prepare(profile, cache, progress), profile, cache, progress, locked
    )
