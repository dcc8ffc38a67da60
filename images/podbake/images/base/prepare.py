"""Getting a profile's base, and holding it to what the locks assume."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from podbake.core.cache import Cache, key_of
from podbake.core.errors import InputError
from podbake.core.manifest import BaseRecord
from podbake.core.platform import Platform
from podbake.core.progress import Progress
from podbake.images.base.debian import debian_layer
from podbake.images.base.interpreter import Interpreter
from podbake.images.base.pinned import lock_base, pull_base
from podbake.images.image import CONTENT_ANNOTATION, LAYER_TYPE, Layer
from podbake.resolver.profile import Profile

if TYPE_CHECKING:
    from podbake.images.tree import Tree


@dataclass(frozen=True)
class BaseImage:
    digest: str
    layers: tuple[Layer, ...]
    environment: Mapping[str, str]
    record: BaseRecord
    python_version: str
    interpreter: Interpreter

    def tree(self) -> "Tree":
        from podbake.images.base.survey import tree_of

        return tree_of(self.layers)


def _as_oci(layer: Layer) -> Layer:
    """Docker's layer types name the same bytes, but an OCI manifest may not hold them."""
    media_type = LAYER_TYPE if layer.media_type.endswith("gzip") else LAYER_TYPE.partition("+")[0]
    return replace(layer, media_type=media_type, annotations={CONTENT_ANNOTATION: "base"})


def _refuse_mismatch(profile: Profile, record: BaseRecord, found: Platform) -> None:
    wanted, path = profile.base.target, profile.chain[0].path
    if not found.runs(wanted):
        raise InputError(
            f"{path}: the base {record.source} has {found}, and the locks are for {wanted}",
            f'Choose another base, or set python = "{found.python}" and glibc = "{found.glibc}" '
            "under [base] and lock again.",
        )
    missing = [name for name in profile.base.packages if name not in record.packages]
    if profile.base.image and missing:
        raise InputError(
            f"{path}: the base {record.source} lacks the Debian packages {', '.join(missing)}",
            "podbake adds no packages to a pulled base. Choose one that has them.",
        )


def base_image(profile: Profile, cache: Cache, progress: Progress, *, refresh: bool) -> BaseImage:
    base, environment = profile.base, {}
    if base.debian:
        layers: tuple[Layer, ...] = (
            debian_layer(base.debian, base.packages, cache, progress, refresh=refresh),
        )
        source, digest = f"debian:{base.debian}", layers[0].digest
    else:
        if refresh:
            lock_base(base, cache, progress, upgrade=True)
        image = pull_base(base, cache, progress)
        layers, digest = tuple(map(_as_oci, image.layers)), image.digest
        source = f"{str(base.image).partition('@')[0]}@{digest}"
        environment = image.settings.environment
    search_path, foreign = environment.get("PATH", ""), not base.debian
    key = key_of(2, [layer.digest for layer in layers], search_path, base.target.python)
    if not (facts := cache.recall("base-facts", key)):
        from podbake.images.base.survey import survey

        facts = survey(
            source,
            layers,
            search_path,
            base.target.python,
            cache,
            foreign,
            base.target.architecture,
        )
        cache.remember("base-facts", key, facts)
    python = facts["version"].rpartition(".")[0]
    record = BaseRecord(
        source=source,
        layers=tuple(layer.digest for layer in layers),
        python=python,
        interpreter=facts["interpreter"],
        size=facts["size"],
        packages=facts["packages"],
    )
    _refuse_mismatch(profile, record, replace(base.target, python=python, glibc=facts["glibc"]))
    interpreter = Interpreter(
        facts["identity"],
        facts["interpreter"],
        facts["loader"],
        facts["library_folders"],
        layers,
        cache,
        foreign,
    )
    return BaseImage(digest, layers, environment, record, facts["version"], interpreter)
