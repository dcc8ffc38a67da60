"""A profile with `extends` and `from` worked out: what everything else builds on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from podbake.core.manifest import VENVS_PATH
from podbake.core.platform import Platform


@dataclass(frozen=True)
class Waiver:
    check: str
    path: str  # an absolute glob in the image
    reason: str
    library: str | None = None  # for `libraries`: only missing libraries that match this glob


@dataclass(frozen=True)
class Base:
    debian: str | None = "bookworm"
    image: str | None = None
    packages: tuple[str, ...] = ()  # its own and its venvs', sorted
    target: Platform = Platform()
    lock_path: Path | None = None  # where the digest of `image` is recorded


@dataclass(frozen=True)
class Venv:
    name: str
    profile_path: Path  # the profile.toml that declares it
    target: Platform = Platform()
    requirements: tuple[str, ...] = ()
    requirements_file: Path | None = None
    constraints: tuple[str, ...] = ()
    torch: str | None = None
    exclude: tuple[str, ...] = ()
    prune: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    probes: Mapping[str, str] = field(default_factory=dict)
    max_size: int | None = None
    packages: tuple[str, ...] = ()
    waivers: tuple[Waiver, ...] = ()
    bake: bool = True
    find_links: tuple[str, ...] = ()
    no_index: bool = False

    @property
    def owner(self) -> str:
        return self.profile_path.parent.name

    @property
    def lock_path(self) -> Path:
        return self.profile_path.with_name(f"{self.name}.lock")

    @property
    def path(self) -> str:
        return f"{VENVS_PATH}/{self.name}"

    @property
    def site_packages(self) -> str:
        return f"{self.path}/lib/python{self.target.python}/site-packages"


@dataclass(frozen=True)
class CopiedFile:
    source: Path
    destination: str


@dataclass(frozen=True)
class Profile:
    """Every field includes what is inherited from `parent`."""

    path: Path  # its profile.toml
    description: str = ""
    parent: "Profile | None" = None
    base: Base = Base()
    venvs: Mapping[str, Venv] = field(default_factory=dict)  # sorted by name
    max_size: int | None = None
    waivers: tuple[Waiver, ...] = ()  # its own, its parents' and its venvs'
    runtime: bool = False
    env: Mapping[str, str] = field(default_factory=dict)
    entrypoint: tuple[str, ...] | None = None
    cmd: tuple[str, ...] | None = None
    workdir: str | None = None
    user: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    files: tuple[CopiedFile, ...] = ()

    @property
    def name(self) -> str:
        return self.path.parent.name

    @property
    def chain(self) -> tuple["Profile", ...]:
        """The oldest ancestor first, this profile last."""
        return (*self.parent.chain, self) if self.parent else (self,)

    @property
    def added_venvs(self) -> tuple[Venv, ...]:
        inherited = self.parent.venvs if self.parent else {}
        return tuple(venv for name, venv in self.venvs.items() if name not in inherited)
