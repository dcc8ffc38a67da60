"""An image under test: what rules share, each part read when it is first needed."""

from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING

from podbake.checks.report import CannotRun
from podbake.core.cache import Cache
from podbake.core.errors import PodbakeError
from podbake.core.manifest import ImageManifest
from podbake.core.progress import Progress
from podbake.images.contents import LayerError, read_manifest
from podbake.images.image import Image
from podbake.resolver.profile import Profile, Venv

if TYPE_CHECKING:
    from podbake.checks.files import Files
    from podbake.checks.installed import InstalledVenv
    from podbake.checks.runner import Runner


class Subject(ExitStack):
    def __init__(
        self, profile: Profile, image: Image, cache: Cache, progress: Progress, runs_code: bool
    ) -> None:
        super().__init__()
        self.profile, self.image, self.cache = profile, image, cache
        self.progress, self.runs_code = progress, runs_code
        self._refusal: LayerError | None = None

    @property
    def baked(self) -> list[Venv]:
        return [venv for venv in self.profile.venvs.values() if venv.bake]

    @cached_property
    def manifest(self) -> ImageManifest:
        return read_manifest(self.image)

    @cached_property
    def files(self) -> "Files":
        from podbake.checks.files import Files
        from podbake.checks.scan.index import layer_indexes
        from podbake.images.sandbox import why_unavailable

        if self._refusal:
            raise self._refusal
        unpack = self.runs_code and not why_unavailable()
        try:
            return Files(layer_indexes(self.image.layers, self.cache, self.progress, unpack))
        except LayerError as error:
            self._refusal = error
            raise

    @cached_property
    def venvs(self) -> "dict[str, InstalledVenv]":
        from podbake.checks.installed import read_venv

        return {
            name: read_venv(self.files, venv.path, self.manifest.base.python)
            for name, venv in self.manifest.venvs.items()
            if venv.baked
        }

    def venv(self, name: str) -> "InstalledVenv":
        if name not in self.venvs:
            raise PodbakeError(f"the image has no baked venv {name}", "Build the image again.")
        return self.venvs[name]

    @cached_property
    def runner(self) -> "Runner":
        from podbake.checks.runner import Runner

        if not self.runs_code:
            raise CannotRun("it runs code in the image", "Run it without --static.")
        return Runner(self)
