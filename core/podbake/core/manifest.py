"""The image manifest: what an image says that it holds."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from podbake.core.errors import InputError

MANIFEST_VERSION = 1
MANIFEST_PATH = "/opt/podbake/manifest.json"
VENVS_PATH = "/opt/podbake/venvs"
LOCKS_PATH = "/opt/podbake/locks"
PYTHONS_PATH = "/opt/podbake/python"
RUNTIME_PATH = "/opt/podbake/runtime"
DATA_PATH = "/cache"
BOOT_COMMAND = (f"{VENVS_PATH}/main/bin/python", "-m", "podbake.runtime.boot")


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class WheelRecord(_Record):
    name: str  # normalised
    version: str
    filename: str
    sha256: str
    size: int  # bytes in this venv: after pruning, with bytecode
    download_size: int
    layer: str  # the digest of the layer that holds it
    licence: str = ""
    required_by: tuple[str, ...] = ()  # packages of this venv
    requested: bool = False  # named by the profile itself
    local: bool = False  # built from one of the user's own projects
    source: str | None = None  # the sha256 of what it was compiled from


class VenvRecord(_Record):
    path: str  # in the image; nothing lies there unless `baked`
    owner: str  # the profile that holds its lock
    baked: bool = True
    wheels: tuple[WheelRecord, ...] = ()
    lock: str | None = None  # where the lock of an unbaked venv lies in the image
    lock_sha256: str | None = None  # of that lock's pins: see `Lock.pins_digest`
    python: str | None = None  # where it is not the base's

    @property
    def size(self) -> int:
        return sum(wheel.size for wheel in self.wheels)


class BaseRecord(_Record):
    source: str  # "debian:bookworm", or a reference with its digest
    layers: tuple[str, ...]  # digests, with those of packages and Pythons; not always the lowest
    python: str  # "3.11"; empty in an image that has none
    interpreter: str  # its path in the image
    size: int = 0  # unpacked
    packages: dict[str, str] = {}  # Debian's, with versions
    diff_ids: tuple[str, ...] = ()  # of `layers`, which Docker hands back under other digests


class SuppliedRecord(_Record):
    """One of conda-forge's packages, in a Python that the base lacked."""

    name: str
    version: str
    sha256: str
    licence: str = ""


class StepRecord(_Record):
    layer: str  # its digest
    diff_id: str
    command: str
    before_venvs: bool = False


class ImageManifest(_Record):
    format: int = MANIFEST_VERSION
    podbake: str
    profile: str
    extends: tuple[str, ...] = ()  # the nearest parent first
    runtime: bool = False
    base: BaseRecord
    venvs: dict[str, VenvRecord]
    pythons: dict[str, tuple[SuppliedRecord, ...]] = {}  # by version, under PYTHONS_PATH
    steps: tuple[StepRecord, ...] = ()
    layers: tuple[str, ...] = ()  # the digests of all that lie below its own, in order

    @property
    def wheel_files(self) -> list[str]:
        """The sha256 of each wheel, and of what any was compiled from."""
        wheels = (wheel for venv in self.venvs.values() for wheel in venv.wheels)
        return [each for wheel in wheels for each in (wheel.sha256, wheel.source) if each]

    def pins(self) -> dict[str, dict[str, str]]:
        """For each venv, what tells its content apart: each package's version and hash."""
        return {
            name: {wheel.name: f"{wheel.version} sha256:{wheel.sha256}" for wheel in venv.wheels}
            if venv.baked
            else {"(lock)": f"sha256:{venv.lock_sha256}"}
            for name, venv in self.venvs.items()
        }


def parse_manifest(content: bytes | str, origin: str) -> ImageManifest:
    try:
        manifest = ImageManifest.model_validate_json(content)
    except ValidationError as error:
        raise InputError(
            f"{origin}: not a podbake manifest ({error.errors()[0]['msg']})",
            "Build the image again, or upgrade podbake.",
        ) from error
    if manifest.format > MANIFEST_VERSION:
        raise InputError(f"{origin}: manifest format {manifest.format}", "Upgrade podbake.")
    return manifest


def own_manifest() -> ImageManifest | None:
    """The manifest of the image that this process runs in; None on a host."""
    path = Path(MANIFEST_PATH)
    return parse_manifest(path.read_bytes(), MANIFEST_PATH) if path.exists() else None
