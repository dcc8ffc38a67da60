"""The packages of an image, or of a profile's locks, in one shape."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from podbake.core.cache import Cache
from podbake.core.files import decode_text
from podbake.core.manifest import ImageManifest, VenvRecord, WheelRecord
from podbake.core.platform import Architecture
from podbake.images.contents import manifest_layer, read_files, read_manifest
from podbake.images.explain.system import (
    System,
    system_changes,
    system_of_image,
    system_of_locks,
    system_of_profile,
)
from podbake.images.image import Image
from podbake.resolver.base_lock import read_base_lock
from podbake.resolver.freshness import requested, require_current
from podbake.resolver.lock import Lock, parse_lock, read_lock
from podbake.resolver.profile import Profile


@dataclass(frozen=True)
class Held:
    name: str
    version: str
    hashes: frozenset[str]  # the one that was baked, or all that a lock allows
    required_by: tuple[str, ...]
    requested: bool
    size: int | None = None  # known once it is baked

    def is_same(self, other: "Held") -> bool:
        if not (self.hashes and other.hashes):
            return True  # A local project has no pin; the pins check compares its code.
        return self.version == other.version and not self.hashes.isdisjoint(other.hashes)


@dataclass(frozen=True)
class Holdings:
    name: str
    venvs: Mapping[str, Mapping[str, Held]]
    image: Image | None = None
    manifest: ImageManifest | None = None
    system: System = field(default_factory=System)
    lists_all_venvs: bool = True  # a folder lacks the locks of other profiles, and of projects


def _locked(lock: Lock, named: frozenset[str] = frozenset()) -> dict[str, Held]:
    return {
        name: Held(name, pin.version, pin.hashes, pin.via, name in named or not pin.via)
        for name, pin in lock.pins.items()
    }


def _hashes(wheel: WheelRecord) -> frozenset[str]:
    """A lock knows a wheel that podbake built by its source."""
    return frozenset(filter(None, (wheel.sha256, wheel.source)))


def held_in(image: Image, venv: VenvRecord) -> dict[str, Held]:
    if venv.lock and not venv.baked:
        content = read_files(manifest_layer(image), {venv.lock}).get(venv.lock, b"")
        origin = f"{image.origin}: {venv.lock}"
        return _locked(parse_lock(decode_text(content, origin), origin))
    return {
        w.name: Held(w.name, w.version, _hashes(w), w.required_by, w.requested, w.size)
        for w in venv.wheels
    }


def of_image(name: str, image: Image) -> Holdings:
    manifest = read_manifest(image)
    venvs = {key: held_in(image, venv) for key, venv in manifest.venvs.items()}
    return Holdings(name, venvs, image, manifest, system_of_image(manifest))


def of_profile(
    name: str, profile: Profile, last_built: Image | None, cache: Cache | None = None
) -> Holdings:
    """The last build if it holds what the locks say now; otherwise the locks alone."""
    locks = {key: require_current(venv) for key, venv in profile.venvs.items()}
    locked = {
        key: _locked(lock, frozenset(requested(profile.venvs[key], lock)))
        for key, lock in locks.items()
    }
    system = system_of_profile(profile, cache or Cache.default())
    if last_built:
        built = of_image(name, last_built)
        same_system = not system_changes(built.system, system)
        if (
            same_system
            and built.venvs.keys() == locked.keys()
            and all(
                packages.keys() == locked[key].keys()
                and all(held.is_same(locked[key][held.name]) for held in packages.values())
                for key, packages in built.venvs.items()
            )
        ):
            return built
    return Holdings(name, locked, system=system)


def of_lock_folder(name: str, architecture: Architecture) -> Holdings | None:
    """A profile's locks without the profile. None if the folder has none."""
    paths = {
        path.name.removesuffix(architecture.lock_suffix): path
        for path in sorted(Path(name).glob(f"*{architecture.lock_suffix}"))
    }
    base = read_base_lock(paths.pop("base")) if "base" in paths else None
    venvs = {
        venv: _locked(read_lock(path))
        for venv, path in paths.items()
        if "." not in venv
        and venv not in ("", "uv", "poetry")  # another platform's, or a project's
    }
    if not (venvs or base):
        return None
    system = system_of_locks([base]) if base else System()
    return Holdings(name, venvs, system=system, lists_all_venvs=False)
