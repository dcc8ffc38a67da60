"""An image under test: what rules share, each part read when it is first needed."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Literal, TypeVar

from podbake.checks.report import CannotRun
from podbake.core.cache import Cache
from podbake.core.errors import PodbakeError
from podbake.core.manifest import ImageManifest
from podbake.core.progress import Progress
from podbake.images.contents import LayerError, manifest_position, read_manifest
from podbake.images.image import Image, Layer
from podbake.images.tree import Folded
from podbake.resolver.profile import Profile, Venv

if TYPE_CHECKING:
    from podbake.checks.files import Files
    from podbake.checks.installed import InstalledVenv
    from podbake.checks.runner import Runner
    from podbake.checks.scan.facts import LayerIndex

# "added" layers lie above the manifest's, as a Dockerfile's do.
Origin = Literal["base", "wheels", "step", "files", "top", "added"]
_Answer = TypeVar("_Answer")
_MAX_UNFOLDINGS = 6  # each makes the tree anew


def _origins(digests: list[str], top: int, manifest: ImageManifest) -> list[Origin]:
    wheels = {wheel.layer for venv in manifest.venvs.values() for wheel in venv.wheels}
    known: dict[str, Origin] = {step.layer: "step" for step in manifest.steps}
    known.update(dict.fromkeys(wheels, "wheels"))
    known.update(dict.fromkeys(manifest.base.layers, "base"))
    # Docker gives layers back under other digests, so the manifest's own list goes first.
    baked = list(manifest.layers) if len(manifest.layers) == top else digests[:top]
    if known.keys().isdisjoint(baked):  # 0.1.0 kept no such list, and had one order
        baked = [*manifest.base.layers, *wheels, *baked[len(manifest.base.layers) + len(wheels) :]]
    below: list[Origin] = [known.get(digest, "files") for digest in baked[:top]]
    added: list[Origin] = ["added"] * (len(digests) - top - 1)
    return [*below, "top", *added]


class Subject(ExitStack):
    """With `folding`, ordinary files are left out until a rule needs them: see `unfolding`."""

    def __init__(
        self,
        profile: Profile,
        image: Image,
        cache: Cache,
        progress: Progress,
        runs_code: bool,
        folding: bool = False,
    ) -> None:
        super().__init__()
        self.profile, self.image, self.cache = profile, image, cache
        self.progress, self.runs_code = progress, runs_code
        self._refusal: LayerError | None = None
        self._folded = set(image.layers if folding else ())
        self._indexes: dict[Layer, LayerIndex] = {}

    def unfolding(self, rule: "Callable[[Subject], _Answer]") -> _Answer:
        """Apply a rule, and again with more layers whole for as long as it asks for them."""
        for _ in range(_MAX_UNFOLDINGS):
            try:
                return rule(self)
            except Folded as needed:
                self._unfold({self.image.layers[position] for position in needed.layers})
        self._unfold(set(self._folded))
        return rule(self)

    def _unfold(self, layers: set[Layer]) -> None:
        self._folded -= layers
        self._indexes = {key: it for key, it in self._indexes.items() if key not in layers}
        for name in ("files", "venvs"):
            vars(self).pop(name, None)

    @property
    def baked(self) -> list[Venv]:
        return [venv for venv in self.profile.venvs.values() if venv.bake]

    @cached_property
    def manifest(self) -> ImageManifest:
        return read_manifest(self.image, self.cache)

    @cached_property
    def origins(self) -> list[Origin]:
        """Who put each layer there."""
        top = manifest_position(self.image, self.cache)
        return _origins([layer.digest for layer in self.image.layers], top, self.manifest)

    @cached_property
    def files(self) -> "Files":
        from podbake.checks.files import Files
        from podbake.checks.scan.index import layer_indexes

        if self._refusal:
            raise self._refusal
        new = [layer for layer in self.image.layers if layer not in self._indexes]
        unpack = self.runs_code and self.runner.has_sandbox
        try:
            indexes = layer_indexes(new, self.cache, self.progress, unpack, self._folded)
            self._indexes.update(zip(new, indexes, strict=True))
            return Files([self._indexes[layer] for layer in self.image.layers])
        except LayerError as error:
            self._refusal = error
            raise

    @cached_property
    def venvs(self) -> "dict[str, InstalledVenv]":
        from podbake.checks.installed import read_venv

        return {
            name: read_venv(self.files, venv.path, venv.python or self.manifest.base.python)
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
