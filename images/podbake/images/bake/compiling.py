"""The root in which a venv's sdists are compiled: its image's base, with `build-packages`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from podbake.core.cache import Cache, key_of
from podbake.core.progress import Progress
from podbake.images.base import BaseImage, base_image
from podbake.images.base.locking import stored_locks
from podbake.images.base.prepare import moving_gone_pins, packages_record
from podbake.images.environment import environment_of
from podbake.images.image import Layer
from podbake.images.launch import Mount
from podbake.images.writer import MTIME, recorded_layer
from podbake.resolver.base_lock import PinSet
from podbake.resolver.compiler import WORK, Compiler
from podbake.resolver.profile import Profile, Venv


@dataclass(frozen=True)
class _BaseCompiler:
    stage: Profile
    venv: Venv
    cache: Cache
    progress: Progress
    locked: bool

    @cached_property
    def _base(self) -> BaseImage:
        return base_image(self.stage, self.cache, self.progress, refresh=False, locked=self.locked)

    @property
    def _pins(self) -> PinSet:
        return stored_locks(self.stage, self.cache)[-1].sets.get(
            f"build-{self.venv.name}", PinSet("")
        )

    @property
    def _environment(self) -> dict[str, str]:
        return environment_of(self.stage, self._base.environment, venvs=False)

    @property
    def identity(self) -> str:
        layers = [layer.diff_id for layer in self._base.layers]
        return key_of(layers, self._pins.digest, self.python, self._environment)

    @property
    def python(self) -> str:
        return self._base.python(self.venv.target.python).interpreter.path

    @cached_property
    def _layers(self) -> Sequence[Layer]:
        def with_tools() -> Sequence[Layer]:
            below = base_image(self.stage, self.cache, self.progress, refresh=False).layers
            if not self._pins.pins:
                return below
            record = packages_record(self.stage, self._pins, below, self.cache, self.progress)
            return [*below, recorded_layer(record, self.cache, "build-packages")]

        return moving_gone_pins(with_tools, self.stage, self.cache, self.progress, self.locked)

    def run(self, command: Sequence[str], work: Path, env: Mapping[str, str]) -> tuple[int, str]:
        from podbake.images import sandbox
        from podbake.images.rootfs import held_rootfs

        sandbox.require("compile a package")
        steady = {"SOURCE_DATE_EPOCH": str(MTIME), "PYTHONHASHSEED": "0"}
        job = sandbox.Job(
            command,
            {**steady, **self._environment, "HOME": "/tmp", **env},
            workdir=WORK,
            mounts=[Mount(work, WORK, writable=True)],
            architecture=self.stage.architecture,
            as_caller=True,
        )
        with held_rootfs(self._layers, self.cache, self.progress) as root:
            outcome = sandbox.run(root, job)
        return outcome.status or 0, outcome.output


def compiler_for(
    profile: Profile, venv: Venv, cache: Cache, progress: Progress, *, locked: bool = False
) -> Compiler:
    """That of the profile which added the venv, so that its children get the same wheels."""
    stage = next(stage for stage in profile.chain if venv.name in stage.venvs)
    return _BaseCompiler(stage, venv, cache, progress, locked)
