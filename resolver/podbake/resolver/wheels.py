"""Verified wheels in the cache."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

from podbake.core.cache import Cache, key_of
from podbake.core.errors import InputError
from podbake.core.platform import Platform
from podbake.resolver.lock import Pin


@dataclass(frozen=True)
class Wheel:
    name: str
    version: str
    filename: str
    sha256: str
    size: int
    path: Path
    local: bool = False  # built from a folder that the user edits, so it gets a layer of its own
    source: str | None = None  # the sha256 of what it was built from, where a lock pins that

    def open(self) -> zipfile.ZipFile:
        try:
            return zipfile.ZipFile(self.path)
        except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
            raise self.refuse(f"it is not a zip archive ({error})") from error

    def refuse(self, reason: str) -> InputError:
        return InputError(f"{self.filename}: {reason}", "Pin another version, or mend the wheel.")


class WheelStore:
    def __init__(self, cache: Cache, growth: float = 1) -> None:
        self.growth = growth  # how many times its size a new wheel will come to take on that disk
        self.main = cache  # holds the wheels that are built here
        self.cache = Cache(cache.root / "wheels")

    def _wheel(self, pin: Pin, filename: str, sha256: str) -> Wheel:
        path = self.cache.blob_path(sha256)
        return Wheel(pin.name, pin.version, filename, sha256, path.stat().st_size, path)

    def _key(self, pin: Pin, target: Platform) -> str:
        return key_of(str(pin), sorted(pin.hashes), str(target))

    def get(self, pin: Pin, target: Platform, *, sdist: bool = False) -> Wheel | None:
        chosen = self.cache.recall("sdists" if sdist else "pins", self._key(pin, target))
        return self._wheel(pin, *chosen) if chosen and self.cache.has_blob(chosen[1]) else None

    def choose(self, pin: Pin, target: Platform, filename: str, sha256: str) -> Wheel:
        """Record which of the blobs, a wheel or an sdist, serves this pin."""
        kind = "pins" if filename.endswith(".whl") else "sdists"
        self.cache.remember(kind, self._key(pin, target), [filename, sha256])
        return self._wheel(pin, filename, sha256)
