"""A profile with `extends` and `from` worked out: what everything else builds on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from podbake.core.manifest import VENVS_PATH
from podbake.core.platform import AMD64, Architecture, Platform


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
    target: Platform = Platform()  # with the image's Python
    lock_path: Path | None = None  # where the digest of `image` is recorded
    # The Pythons that it has, as {"3.11": "3.11.2"}. Those of an image are known once it is locked.
    pythons: Mapping[str, str] = field(default_factory=dict, compare=False)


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
    project: Path | None = None  # the folder of a pyproject.toml
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    build_packages: tuple[str, ...] = ()
    indexes: Mapping[str, str] = field(default_factory=dict, repr=False)  # addresses, by name
    sources: Mapping[str, str] = field(default_factory=dict)  # for a package, its index's name
    overrides: tuple[str, ...] = ()
    no_deps: tuple[str, ...] = ()
    released_before: str | None = None  # a date
    # A borrowed venv's own platform, where this image's C library is older.
    locked_for: Platform | None = None
    owner_name: str | None = None  # the `name` of the profile that declares it

    @property
    def owner(self) -> str:
        return self.owner_name or self.profile_path.parent.name

    @property
    def lock_path(self) -> Path:
        return self.profile_path.with_name(self.name + self.target.architecture.lock_suffix)

    @property
    def path(self) -> str:
        return f"{VENVS_PATH}/{self.name}"

    @property
    def site_packages(self) -> str:
        return f"{self.path}/lib/python{self.target.python}/site-packages"


@dataclass(frozen=True)
class CopiedFile:
    source: Path  # on this host; in `stage` or `image`; or just the name of what `url` serves
    destination: str
    owner: str | None = None
    mode: int | None = None
    ignore: tuple[str, ...] | None = None  # None in format 1, which reads no .dockerignore
    stage: "Profile | None" = None
    image: str | None = None
    url: str | None = field(default=None, repr=False)
    sha256: str | None = None


@dataclass(frozen=True)
class Step:
    command: tuple[str, ...]
    title: str  # as the profile gives it
    network: bool = False
    user: str = "0:0"
    workdir: str | None = None
    secrets: tuple[str, ...] = ()  # names of this host's variables
    before_venvs: bool = False
    args: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Healthcheck:
    cmd: tuple[str, ...]
    # In seconds; None leaves the engine's default.
    interval: float | None = None
    timeout: float | None = None
    start_period: float | None = None
    retries: int | None = None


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
    format: int = 1  # the highest of its chain
    platforms: tuple[Architecture, ...] = (AMD64,)  # all that it lists; `base.target` has one
    args: Mapping[str, str] = field(default_factory=dict)
    # Each `env` entry of the chain in order, as a template in which only ${NAME} is special.
    env_templates: tuple[tuple[str, str], ...] = ()
    pythons: tuple[str, ...] = ()  # the versions that the image must have
    writable: tuple[str, ...] = ()
    expose: tuple[str, ...] = ()  # as "8000/tcp"
    volumes: tuple[str, ...] = ()
    healthcheck: Healthcheck | None = None
    stop_signal: str | None = None
    steps: tuple[Step, ...] = ()
    given_name: str | None = None  # never inherited
    # What the caller set. Each profile that this one names has its own defaults for the rest.
    given_args: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def name(self) -> str:
        return self.given_name or self.path.parent.name

    @property
    def architecture(self) -> Architecture:
        return self.base.target.architecture

    @property
    def base_lock_path(self) -> Path:
        """Each profile of a chain has its own, for what it adds."""
        return self.path.with_name(f"base{self.architecture.lock_suffix}")

    @property
    def chain(self) -> tuple["Profile", ...]:
        """The oldest ancestor first, this profile last."""
        return (*self.parent.chain, self) if self.parent else (self,)

    @property
    def added_venvs(self) -> tuple[Venv, ...]:
        inherited = self.parent.venvs if self.parent else {}
        return tuple(venv for name, venv in self.venvs.items() if name not in inherited)

    @property
    def added_files(self) -> tuple[CopiedFile, ...]:
        return self.files[len(self.parent.files) if self.parent else 0 :]

    @property
    def added_steps(self) -> tuple[Step, ...]:
        return self.steps[len(self.parent.steps) if self.parent else 0 :]
