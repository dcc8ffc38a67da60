"""What a bump of any one package would move, from the sizes of a real image's layers."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

from benchmarks.build.dockerfiles import Step
from podbake.core.manifest import ImageManifest
from podbake.images.image import Image


@dataclass(frozen=True)
class Moved:
    pushed: int
    pulled: int


def _moved(sizes: Sequence[int], changed: Set[int], documents: int, sbom: int = 0) -> Moved:
    """A push sends the changed layers; Docker pulls every layer from the lowest of them up."""
    pushed = sum(sizes[position] for position in changed) + documents + sbom
    return Moved(pushed, sum(sizes[min(changed) :]) + documents)


def _documents(image: Image) -> int:
    return len(image.manifest_bytes) + len(image.config_bytes)


def for_podbake(image: Image, manifest: ImageManifest, sbom: int) -> Mapping[str, Moved]:
    """The layers that hold the package change, and the top one."""
    positions = {layer.digest: position for position, layer in enumerate(image.layers)}
    changed: dict[str, set[int]] = {}
    for venv in manifest.venvs.values():
        for wheel in venv.wheels:
            changed.setdefault(wheel.name, {len(image.layers) - 1}).add(positions[wheel.layer])
    sizes = [layer.size for layer in image.layers]
    return {name: _moved(sizes, at, _documents(image), sbom) for name, at in changed.items()}


def pulled_after_base_update(image: Image, manifest: ImageManifest) -> int:
    """The lowest layer of the base changes, as it holds glibc and OpenSSL."""
    lowest = [layer.digest for layer in image.layers].index(manifest.base.layers[0])
    return _moved([layer.size for layer in image.layers], {lowest}, _documents(image)).pulled


def for_dockerfile(image: Image, steps: Sequence[Step]) -> Mapping[str, Moved]:
    """The first step that names the package runs again, and all after it."""
    sizes = [layer.size for layer in image.layers[-len(steps) :]]
    moved: dict[str, Moved] = {}
    for position, step in enumerate(steps):
        for name in step.installs:
            rerun = set(range(position, len(steps)))
            moved.setdefault(name, _moved(sizes, rerun, _documents(image)))
    return moved
