"""An image at a glance: its venvs, layers and packages."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from textwrap import shorten

from podbake.core.manifest import ImageManifest
from podbake.images.contents import base_layers, read_manifest
from podbake.images.explain.chains import chain_to
from podbake.images.explain.holdings import held_in
from podbake.images.image import CONTENT_ANNOTATION, Image

DEBIAN_NOTE = "Debian: "  # and then the packages that the profile asks for


@dataclass(frozen=True)
class VenvSummary:
    name: str
    baked: bool
    packages: int
    size: int
    python: str = ""


@dataclass(frozen=True)
class LayerSummary:
    digest: str
    size: int  # as stored
    content: str


@dataclass(frozen=True)
class PackageSummary:
    name: str
    version: str
    size: int
    venvs: list[str]  # all that share this one stored copy
    chain: list[str]
    licence: str


@dataclass(frozen=True)
class Overview:
    profile: str
    image: str
    digest: str
    base: str
    base_size: int
    stored_size: int
    unpacked_size: int  # the base, and each stored copy of a package; not files and later steps
    venvs: list[VenvSummary]
    layers: list[LayerSummary]
    packages: list[PackageSummary]  # the largest first


def layer_contents(image: Image, manifest: ImageManifest) -> Iterator[str]:
    """What each layer holds. Docker hands layers back under other digests, and with no notes."""
    sizes: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for venv in manifest.venvs.values():
        for wheel in venv.wheels:
            sizes[wheel.layer][wheel.name, wheel.version] = wheel.size
    base = base_layers(image, manifest)
    steps = {step.diff_id: step.command for step in manifest.steps}
    as_built = dict(enumerate(manifest.layers))
    history = dict(enumerate(image.config.get("history") or ()))
    for number, layer in enumerate(image.layers):
        wheels = [wheel for wheel, _ in sizes[as_built.get(number, layer.digest)].most_common()]
        told = str(history.get(number, {}).get("created_by", "")).removeprefix("podbake: ")
        note = told or str(layer.annotations.get(CONTENT_ANNOTATION, ""))
        if layer in base:
            yield note if note.startswith((DEBIAN_NOTE, "Python ")) else "the base"
        elif layer.diff_id in steps:
            yield f"step: {shorten(steps[layer.diff_id], 60, placeholder=' ...')}"
        elif number == len(image.layers) - 1:
            yield "the manifest and the runtime" if manifest.runtime else "the manifest"
        elif wheels:
            yield " ".join(wheels[0]) if len(wheels) == 1 else ", ".join(n for n, _ in wheels)
        else:
            yield "the venvs' own files" if note == "venvs" else note


def overview(image: Image) -> Overview:
    manifest = read_manifest(image)
    copies: dict[tuple[str, str], PackageSummary] = {}
    for name, venv in manifest.venvs.items():
        for wheel in venv.wheels:
            known = copies.get((wheel.sha256, wheel.layer))
            copies[wheel.sha256, wheel.layer] = PackageSummary(
                wheel.name,
                wheel.version,
                max(wheel.size, known.size) if known else wheel.size,
                [*known.venvs, name] if known else [name],
                known.chain if known else chain_to(venv.wheels, wheel.name),
                wheel.licence,
            )
    packages = sorted(copies.values(), key=lambda package: (-package.size, package.name))
    return Overview(
        profile=manifest.profile,
        image=image.origin,
        digest=image.digest,
        base=manifest.base.source,
        base_size=manifest.base.size,
        stored_size=image.size,
        unpacked_size=manifest.base.size + sum(package.size for package in packages),
        venvs=[
            VenvSummary(
                name,
                venv.baked,
                len(held_in(image, venv)),
                venv.size,
                venv.python or manifest.base.python,
            )
            for name, venv in manifest.venvs.items()
        ],
        layers=[
            LayerSummary(layer.digest, layer.size, content)
            for layer, content in zip(image.layers, layer_contents(image, manifest), strict=True)
        ],
        packages=packages,
    )
