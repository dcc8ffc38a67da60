"""A private copy of a profile, of podbake and of its cache, for one benchmark to change."""

import compileall
import os
import shutil
import sys
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomli_w
from packaging.version import Version

import podbake
from benchmarks.build import wheels as made
from benchmarks.build.measure import Cost, measure
from podbake.cli.console import TerminalProgress
from podbake.core.cache import Cache
from podbake.core.checks import ALL_CHECKS
from podbake.core.files import sha256_of
from podbake.core.progress import SILENT
from podbake.images.base import base_image
from podbake.images.downloads import downloaded
from podbake.images.explain.debian import debian_licences
from podbake.images.image import Image
from podbake.images.layout import last_built
from podbake.images.rootfs import held_rootfs
from podbake.resolver.base_lock import SystemPin, read_base_lock
from podbake.resolver.fetch import wheels_of
from podbake.resolver.freshness import require_current
from podbake.resolver.loader import BUILT_IN, FILE_NAME, load_profile
from podbake.resolver.lock import Lock, Pin, read_lock
from podbake.resolver.profile import Profile, Venv
from podbake.resolver.wheels import Wheel, WheelStore
from tests.support.profiles import lock_base_as_lite


def declaration(venv: Venv) -> dict[str, Any]:
    """The venv's table in the profile that owns it."""
    return tomllib.loads(venv.profile_path.read_text(encoding="utf-8"))["venv"][venv.name]


def _waivers(profile: Profile) -> list[dict[str, str]]:
    return [{key: value for key, value in vars(one).items() if value} for one in profile.waivers]


def _waivers_for_pruned(venv: Venv) -> list[dict[str, str]]:
    return [
        {
            "check": check.name,
            "path": f"{venv.site_packages}/{glob}",
            "reason": "Pruned when shipped",
        }
        for glob in venv.prune
        for check in ALL_CHECKS
        if check.prunable
    ]


def debian_pins(folder: Path) -> set[SystemPin]:
    lock = read_base_lock(folder / "base.lock")
    assert lock
    return {pin for each in lock.sets.values() for pin in each.pins.values()}


class Workspace:
    """Starts with a cache that holds nothing; the user's own cache only lends wheels and bases."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.cache = folder, Cache(folder / "cache")
        self.wheelhouse, self.source = folder / "wheelhouse", folder / "source"
        for path in (self.wheelhouse, folder / "docker"):
            path.mkdir(parents=True)
        for part in (Path(root) for root in podbake.__path__):
            shutil.copytree(part, self.source / "podbake", dirs_exist_ok=True)
        compileall.compile_dir(self.source, quiet=1)  # as an installer would
        self.env = {
            **os.environ,
            "PYTHONPATH": str(self.source),
            "PODBAKE_CACHE": str(self.cache.root),
            "DOCKER_CONFIG": str(folder / "docker"),
            "PIP_FIND_LINKS": str(self.wheelhouse),
        }

    def write_profile(self, name: str, document: Mapping[str, Any]) -> Path:
        (folder := self.folder / "profiles" / name).mkdir(parents=True, exist_ok=True)
        document = {**document, "find-links": [str(self.wheelhouse)], "no-index": True}
        (folder / FILE_NAME).write_text(tomli_w.dumps(document), encoding="utf-8")
        return folder

    def generated_profile(
        self, count: int, venvs: int = 1, packages: Sequence[str] | None = None
    ) -> Path:
        """Of `count` generated wheels, dealt out among the venvs, on `lite`'s base."""
        pins = [
            Pin(path.name.partition("-")[0], "1.0", frozenset([sha256_of(path)]))
            for path in made.generate(count, self.wheelhouse)
        ]
        locks = {f"venv{n}": Lock({pin.name: pin for pin in pins[n::venvs]}) for n in range(venvs)}
        lite = load_profile(BUILT_IN / "lite")
        document = {
            "base": {"packages": list(lite.base.packages if packages is None else packages)},
            "venv": {
                name: {"requirements": list(lock.pins), "imports": list(lock.pins)[:1]}
                for name, lock in locks.items()
            },
            "waiver": _waivers(lite),
        }
        folder = self.write_profile(f"generated-{count}", document)
        for name, lock in locks.items():
            (folder / f"{name}.lock").write_text(lock.render(), encoding="utf-8")
        lock_base_as_lite(folder)
        return folder

    def copy_profile(self, profile: Profile, venvs: Sequence[str]) -> Path:
        """These venvs as a profile that stands alone; unpruned, so that all ship the same files."""
        tables, waivers = {}, _waivers(profile)
        for venv in (profile.venvs[name] for name in venvs):
            kept = declaration(venv).items()
            tables[venv.name] = {key: it for key, it in kept if key not in ("prune", "max-size")}
            waivers += _waivers_for_pruned(venv)
        # Only its own: a venv's table still names those that the venv needs.
        left_out = {each for venv in profile.venvs.values() for each in venv.packages}
        packages = [each for each in profile.base.packages if each not in left_out]
        base = {"debian": profile.base.debian, "packages": packages}
        document = {"runtime": profile.runtime, "base": base, "venv": tables, "waiver": waivers}
        folder = self.write_profile(profile.name, document)
        lock_base_as_lite(folder)
        for name in venvs:
            shutil.copy(profile.venvs[name].lock_path, folder)
            self.borrow_wheels(profile.venvs[name])
        return folder

    def add_debian_package(self, folder: Path, name: str) -> None:
        document = tomllib.loads((folder / FILE_NAME).read_text(encoding="utf-8"))
        document["base"]["packages"].append(name)
        self.write_profile(folder.name, document)

    def borrow_debs(self, folder: Path) -> None:
        """Those of its lock that the user's cache has, so that no download is timed."""
        for pin in debian_pins(folder):
            if (source := downloaded(pin.sha256, Cache.default())).exists():
                WheelStore(self.cache).cache.put_blob(source.read_bytes())

    def borrow_wheels(self, venv: Venv) -> None:
        for wheel in wheels_of(venv, require_current(venv), Cache.default(), TerminalProgress()):
            if not (self.wheelhouse / wheel.filename).exists():
                (self.wheelhouse / wheel.filename).symlink_to(wheel.path)

    def warm(self, folder: Path) -> dict[str, list[Wheel]]:
        """Put the profile's base and wheels in the cache. Gives the wheels, largest venv first."""
        profile, lender = load_profile(folder), Cache.default()
        if not (self.cache.root / "records" / "systems").exists():
            for layer in base_image(profile, lender, TerminalProgress(), refresh=False).layers:
                self.cache.blob_path(layer.digest).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(lender.blob_path(layer.digest), self.cache.blob_path(layer.digest))
            for kind in ("systems", "base-facts"):
                shutil.copytree(lender.root / "records" / kind, self.cache.root / "records" / kind)
        # Docker starts with its base unpacked too.
        layers = base_image(profile, self.cache, SILENT, refresh=False).layers
        with held_rootfs(layers, self.cache):
            debian_licences(layers, (), self.cache)
        venvs = {
            venv.name: wheels_of(venv, require_current(venv), self.cache, SILENT)
            for venv in profile.venvs.values()
            if venv.bake
        }
        return dict(sorted(venvs.items(), key=lambda item: -sum(one.size for one in item[1])))

    def podbake(self, *arguments: str | Path) -> Cost:
        return measure([sys.executable, "-m", "podbake.cli", *arguments], self.env)

    def last_built(self, folder: Path) -> Image:
        image = last_built(load_profile(folder), self.cache)
        assert image
        return image

    def bump(self, wheel: Wheel) -> Wheel:
        """Its next version, put in the wheelhouse."""
        old = Version(wheel.version)
        version = f"{old.base_version}.post{(old.post or 0) + 1}"
        path = made.next_version(wheel, version, self.wheelhouse)
        return Wheel(wheel.name, version, path.name, sha256_of(path), path.stat().st_size, path)

    def edit_runtime(self) -> None:
        path = self.source / "podbake" / "runtime" / "errors.py"
        with path.open("a", encoding="utf-8") as stream:
            stream.write("EDITED = True\n")


def write_pins(folder: Path, venvs: Mapping[str, Sequence[Wheel]]) -> None:
    """Bring the locks in line with these wheels, as `podbake lock --upgrade-package` would."""
    for name, wheels in venvs.items():
        lock = read_lock(folder / f"{name}.lock")
        pins = dict(lock.pins)
        for wheel in wheels:
            if pins[wheel.name].version != wheel.version:
                hashes = frozenset([wheel.sha256])
                pins[wheel.name] = replace(pins[wheel.name], version=wheel.version, hashes=hashes)
        (folder / f"{name}.lock").write_text(replace(lock, pins=pins).render(), encoding="utf-8")
