"""The wheels of a lock, verified, in the cache."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

from podbake.core.cache import Cache, key_of
from podbake.core.errors import InputError
from podbake.core.progress import Progress
from podbake.resolver.cuda import TORCH_FAMILY, refuse_cuda_build, refuse_wrong_packages
from podbake.resolver.lock import Lock, Pin
from podbake.resolver.profile import Target, Venv


@dataclass(frozen=True)
class Wheel:
    name: str
    version: str
    filename: str
    sha256: str
    size: int
    path: Path

    def open(self) -> zipfile.ZipFile:
        try:
            return zipfile.ZipFile(self.path)
        except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
            raise self.refuse(f"it is not a zip archive ({error})") from error

    def refuse(self, reason: str) -> InputError:
        return InputError(f"{self.filename}: {reason}", "Pin another version, or mend the wheel.")


class WheelStore:
    def __init__(self, cache: Cache) -> None:
        self.cache = Cache(cache.root / "wheels")

    def _wheel(self, pin: Pin, filename: str, sha256: str) -> Wheel:
        path = self.cache.blob_path(sha256)
        return Wheel(pin.name, pin.version, filename, sha256, path.stat().st_size, path)

    def _key(self, pin: Pin, target: Target) -> str:
        return key_of(str(pin), sorted(pin.hashes), str(target))

    def get(self, pin: Pin, target: Target) -> Wheel | None:
        chosen = self.cache.recall("pins", self._key(pin, target))
        return self._wheel(pin, *chosen) if chosen and self.cache.has_blob(chosen[1]) else None

    def choose(self, pin: Pin, target: Target, filename: str, sha256: str) -> Wheel:
        """Record which of the blobs serves this pin."""
        self.cache.remember("pins", self._key(pin, target), [filename, sha256])
        return self._wheel(pin, filename, sha256)


def obtain(
    venv: Venv, lock: Lock, pins: list[Pin], store: WheelStore, progress: Progress
) -> dict[str, Wheel]:
    cached = {pin.name: store.get(pin, venv.target) for pin in pins}
    wheels = {name: wheel for name, wheel in cached.items() if wheel}
    if missing := [pin for pin in pins if pin.name not in wheels]:
        from podbake.resolver.fetch import fetch_wheels  # A warm build never pays for this import.

        wheels |= fetch_wheels(venv, lock, missing, store, progress)
    return wheels


def cpu_torch_wheels(venv: Venv, lock: Lock, cache: Cache, progress: Progress) -> dict[str, Wheel]:
    """Holds a venv to `torch = "cpu"` having fetched nothing but torch's own family."""
    refuse_wrong_packages(venv, lock)
    pins = [lock.pins[name] for name in TORCH_FAMILY if name in lock.pins]
    pins = pins if venv.torch == "cpu" else []
    store = WheelStore(cache)
    wheels = obtain(venv, lock, pins, store, progress)
    for name, wheel in wheels.items():
        if not store.cache.recall("cpu-builds", wheel.sha256):
            refuse_cuda_build(venv, name, wheel.filename, wheel.path)
            store.cache.remember("cpu-builds", wheel.sha256, True)
    return wheels


def wheels_of(venv: Venv, lock: Lock, cache: Cache, progress: Progress) -> list[Wheel]:
    """One wheel for each pin, by name. Only what the cache lacks is looked for."""
    wheels = cpu_torch_wheels(venv, lock, cache, progress)
    others = [pin for name, pin in lock.pins.items() if name not in wheels]
    wheels |= obtain(venv, lock, others, WheelStore(cache), progress)
    return [wheels[name] for name in sorted(wheels)]
