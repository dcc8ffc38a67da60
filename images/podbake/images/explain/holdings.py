"""The packages of an image, or of a profile's locks, in one shape."""

from collections.abc import Mapping
from dataclasses import dataclass

from podbake.core.files import decode_text
from podbake.core.manifest import ImageManifest, VenvRecord
from podbake.images.contents import read_files, read_manifest
from podbake.images.image import Image
from podbake.resolver.freshness import require_current
from podbake.resolver.lock import Lock, parse_lock
from podbake.resolver.profile import Profile
from podbake.resolver.requirements import requirements_of


@dataclass(frozen=True)
class Held:
    name: str
    version: str
    hashes: frozenset[str]  # the one that was baked, or all that a lock allows
    required_by: tuple[str, ...]
    requested: bool
    size: int | None = None  # known once it is baked

    def is_same(self, other: "Held") -> bool:
        return self.version == other.version and not self.hashes.isdisjoint(other.hashes)


@dataclass(frozen=True)
class Holdings:
    name: str
    venvs: Mapping[str, Mapping[str, Held]]
    image: Image | None = None
    manifest: ImageManifest | None = None


def _locked(lock: Lock, requested: frozenset[str] = frozenset()) -> dict[str, Held]:
    return {
        name: Held(name, pin.version, pin.hashes, pin.via, name in requested or not pin.via)
        for name, pin in lock.pins.items()
    }


def held_in(image: Image, venv: VenvRecord) -> dict[str, Held]:
    if venv.lock and not venv.baked:
        content = read_files(image.layers[-1], {venv.lock}).get(venv.lock, b"")
        origin = f"{image.origin}: {venv.lock}"
        return _locked(parse_lock(decode_text(content, origin), origin))
    return {
        w.name: Held(w.name, w.version, frozenset([w.sha256]), w.required_by, w.requested, w.size)
        for w in venv.wheels
    }


def of_image(name: str, image: Image) -> Holdings:
    manifest = read_manifest(image)
    venvs = {key: held_in(image, venv) for key, venv in manifest.venvs.items()}
    return Holdings(name, venvs, image, manifest)


def of_profile(name: str, profile: Profile, last_built: Image | None) -> Holdings:
    """The last build if it holds what the locks say now; otherwise the locks alone."""
    locked = {
        key: _locked(
            require_current(venv), frozenset(entry.name for entry in requirements_of(venv).wanted)
        )
        for key, venv in profile.venvs.items()
    }
    if last_built:
        built = of_image(name, last_built)
        if built.venvs.keys() == locked.keys() and all(
            packages.keys() == locked[key].keys()
            and all(held.is_same(locked[key][held.name]) for held in packages.values())
            for key, packages in built.venvs.items()
        ):
            return built
    return Holdings(name, locked)
