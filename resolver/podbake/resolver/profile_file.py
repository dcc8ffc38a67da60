"""The format of profile.toml: its keys, and what each may hold."""

import re
from datetime import date
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from podbake.core.checks import ALL_CHECKS
from podbake.core.errors import InputError
from podbake.core.platform import ARCHITECTURES, parse_architecture
from podbake.core.text import parse_size

PROFILE_VERSION = 2
FORMAT_2_HINT = "Put `format = 2` on the profile's first line."
if TYPE_CHECKING:
    WaivableCheck = str
else:
    WaivableCheck = Literal[*(check.name for check in ALL_CHECKS if check.waivable)]


def _matching(pattern: str, meaning: str) -> AfterValidator:
    def validate(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f'"{text}" is not {meaning}')
        return text

    return AfterValidator(validate)


def _size(text: str) -> str:
    parse_size(text)
    return text


def parse_duration(text: str) -> float:
    """In seconds, from Docker's form, such as "1m30s"."""
    part = r"(\d+(?:\.\d+)?)(ms|s|m|h)"
    if not re.fullmatch(f"(?:{part})+", text := text.lower()):
        raise ValueError(f'"{text}" is not a duration such as "30s" or "1m30s"')
    units = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
    return sum(float(number) * units[unit] for number, unit in re.findall(part, text))


def _duration(text: str) -> str:
    parse_duration(text)
    return text


def _port(port: int | str) -> str:
    match = re.fullmatch(r"(\d+)(?:/(tcp|udp|sctp))?", str(port).lower())
    if not match or not 0 < int(match[1]) < 65536:
        raise ValueError(f'"{port}" is not a port such as 8000 or "53/udp"')
    return f"{int(match[1])}/{match[2] or 'tcp'}"


def _platform(text: str) -> str:
    try:
        return str(parse_architecture(text))
    except InputError as error:
        raise ValueError(f"{error.message}; choose from {', '.join(ARCHITECTURES)}") from None


def _address(text: str) -> str:
    if "@" in urlsplit(text).netloc:
        raise ValueError("an address may hold no user or password; give those in the environment")
    _ = urlsplit(text).port  # raises unless it is a number
    return text


def _date(value: date | str) -> str:
    return str(value if isinstance(value, date) else date.fromisoformat(value))


def _inside(text: str) -> str:
    if ".." in PurePosixPath(text).parts:
        raise ValueError(f'"{text}" must not contain ".."')
    return text


Size = Annotated[str, AfterValidator(_size)]
Absolute = Annotated[str, _matching(r"/[^\0]*", "an absolute path"), AfterValidator(_inside)]
SiteGlob = Annotated[
    str, _matching(r"[^/].*", "relative to site-packages"), AfterValidator(_inside)
]
DebianName = Annotated[str, _matching(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+]", "a Debian package's name")]
PackageName = Annotated[str, _matching(r"[A-Za-z0-9][\w.-]*", "a package's name, with no version")]
ModuleName = Annotated[str, _matching(r"\w+(\.\w+)*", "a module's name")]
VenvName = Annotated[
    str, _matching(r"(?!base$)[a-z0-9][a-z0-9_-]*", 'a venv name (a-z, 0-9, - and _; not "base")')
]
Python = Annotated[str, _matching(r"3\.\d+", 'a version such as "3.11"')]
Duration = Annotated[str, AfterValidator(_duration)]
Variable = Annotated[str, _matching(r"[A-Za-z_]\w*", "a variable's name")]
Account = Annotated[str, _matching(r"[\w.-]+(:[\w.-]+)?", "USER or USER:GROUP, by name or number")]
Address = Annotated[
    str, _matching(r"(https?|file)://\S+", "an http or https address"), AfterValidator(_address)
]
Command = Annotated[str, Field(min_length=1)] | Annotated[list[str], Field(min_length=1)]
TorchBuild = Annotated[
    str, _matching(r"cpu|cuda|cu\d{3}", '"cpu", "cuda" or a flavour such as "cu129"')
]


def _since_2(default: Any, description: str) -> Any:
    return Field(default, description=description, json_schema_extra={"x-format": 2})


class Table(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        frozen=True,
        defer_build=True,
        alias_generator=lambda name: name.rstrip("_").replace("_", "-"),
    )


class WaiverTable(Table):
    """An exception to a check."""

    check: WaivableCheck = Field(description="The check that it relaxes")
    path: Absolute = Field(
        description="The paths in the image that it covers, as a glob in which `**` crosses folders"
    )
    reason: Annotated[str, _matching(r"(?s).*\S.*", "a reason")] = Field(
        description="Why this may ship"
    )
    library: str | None = Field(
        None, description="For `libraries`, only the missing libraries that match this glob"
    )


class BaseTable(Table):
    """What lies under the venvs."""

    debian: Literal["bookworm", "trixie"] | None = Field(
        None, description="The release of Debian. The default is `bookworm`"
    )
    image: str | None = Field(None, description="An image from a registry to use instead of Debian")
    packages: list[DebianName] = Field([], description="Debian packages to install")
    python: Python | None = Field(
        None,
        description="The image's Python, supplied if the base lacks it. The default is the "
        "base's own",
    )
    glibc: Annotated[str, _matching(r"2\.\d+", 'a version such as "2.36"')] | None = Field(
        None,
        description="The glibc to lock for. The default is that of `image`, or 2.36 in format 1",
    )


class IndexTable(Table):
    """A package index, which serves only the packages that a venv's `sources` bind to it."""

    url: Address = Field(description="Its address, never with a password")


class ProbeFile(Table):
    """A probe that is kept in a file."""

    file: str = Field(description="A Python file, relative to the profile")


class VenvTable(Table):
    """An isolated venv, locked in NAME.lock and baked at /opt/podbake/venvs/NAME."""

    from_: str | None = Field(None, description="Take that profile's venv of this name, whole")
    requirements: list[str] = Field(
        [], description="What to install, as requirements or as paths of local projects"
    )
    requirements_file: str | None = Field(
        None, description="A requirements file with more to install"
    )
    constraints: list[str] = Field(
        [], description="Limits on packages, which apply only if those are needed"
    )
    torch: TorchBuild | None = Field(
        None,
        description="The build of torch. `cpu` refuses all CUDA, `cuda` takes the default "
        "index's, and a flavour such as `cu129` takes that one from PyTorch's index",
    )
    exclude: list[PackageName] = Field([], description="Dependencies to leave out")
    prune: list[SiteGlob] = Field([], description="Globs under site-packages to leave out")
    imports: list[ModuleName] = Field([], description="Modules that must import in the image")
    probes: dict[str, str | ProbeFile] = Field(
        {},
        description="Python code that must run in the image, by name. Each is the code itself, "
        "or a table with `file`",
    )
    max_size: Size | None = Field(
        None, description="The most that this venv may take unpacked, such as `1.1 GB`"
    )
    packages: list[DebianName] = Field([], description="Debian packages that this venv needs")
    waiver: list[WaiverTable] = Field([], description="Waivers that travel with this venv")
    bake: bool = Field(
        True, description="With `false` only the lock is shipped, and the pod builds the venv"
    )
    python: Python | None = _since_2(None, "Its Python, where that is not the image's")
    project: str | None = _since_2(None, "The folder of a pyproject.toml, with its own lock if any")
    extras: list[str] = _since_2([], "The project's extras to install")
    groups: list[str] = _since_2([], "The project's dependency groups to install")
    build_packages: list[DebianName] = _since_2(
        [], "Debian packages for compiling sdists. They are not shipped"
    )
    sources: dict[PackageName, str] = _since_2(
        {}, "For each package, the name of the index that it must come from"
    )
    overrides: list[str] = _since_2([], "Requirements that replace what packages ask for")
    no_deps: list[PackageName] = _since_2([], "Packages whose own dependencies are left out")
    released_before: Annotated[date | str, AfterValidator(_date)] | None = _since_2(
        None, "Take no file that was published on or after this date"
    )


class FileTable(Table):
    """A file or a folder to copy into the image."""

    source: str = Field(
        "", description="A path relative to the profile, or with `from` a path in that image"
    )
    destination: Absolute = Field(
        description="Its path in the image. A final slash copies a file into that folder"
    )
    from_: str | None = _since_2(None, "Another profile, or an image, to copy from")
    url: Address | None = _since_2(None, "An address to download from, instead of `source`")
    sha256: Annotated[str, _matching(r"[0-9a-fA-F]{64}", "a sha256 hash")] | None = _since_2(
        None, "The hash of what `url` serves"
    )
    owner: Account | None = _since_2(
        None, "`USER` or `USER:GROUP`. The default is root, or the user in a writable folder"
    )
    mode: Annotated[str, _matching(r"0?[0-7]{3,4}", 'a mode such as "755"')] | None = _since_2(
        None, "The mode of each file. The default is 644, or 755 if it can be executed"
    )
    ignore: list[str] = _since_2([], "What to leave out of a folder, as in .dockerignore")


class StepTable(Table):
    """A command whose changes to the image become a layer."""

    run: Command = Field(description="A line for /bin/sh, or a program with its arguments")
    network: bool = Field(False, description="Let it reach the network")
    user: Account = Field("0:0", description="Who runs it")
    workdir: Absolute | None = Field(
        None, description="Where it runs. The default is the image's `workdir`"
    )
    secrets: list[Variable] = Field([], description="Variables of this host that it may read")
    before_venvs: bool = Field(False, description="Run it on the base, before venvs and files")


class HealthcheckTable(Table):
    """How an engine tells that the container is healthy."""

    cmd: Command = Field(description="A line for /bin/sh, or a program with its arguments")
    interval: Duration | None = Field(
        None, description="The time between two checks. The default is `30s`"
    )
    timeout: Duration | None = Field(
        None, description="The time that one check may take. The default is `30s`"
    )
    start_period: Duration | None = Field(None, description="Failures do not count for this long")
    retries: int | None = Field(None, ge=1, description="Failures in a row that make it unhealthy")


class ProfileFile(Table):
    """A podbake profile."""

    format: int = Field(1, ge=1, description="The version of this format")
    description: str = Field("", description="One line on what the image is for")
    extends: str | None = Field(None, description="Start with that profile's layers")
    runtime: bool | None = Field(
        None,
        description="Ship the OCR runtime and boot it. It needs a `main` venv such as `lite`'s",
    )
    max_size: Size | None = Field(
        None, description="The most that the whole image may take unpacked, such as `3 GB`"
    )
    find_links: list[str] = Field([], description="Folders or pages that hold wheels")
    no_index: bool = Field(False, description="Use no source but `find-links`")
    base: BaseTable | None = Field(None, description="What lies under the venvs")
    venv: dict[VenvName, VenvTable] = Field({}, description="The venvs, by name")
    waiver: list[WaiverTable] = Field([], description="Exceptions to checks")
    env: dict[Annotated[str, _matching(r"[^=\0]+", "a variable's name")], str] = Field(
        {}, description="Environment variables"
    )
    entrypoint: list[str] | None = Field(None, description="The program that the image starts")
    cmd: list[str] | None = Field(
        None,
        description="The entrypoint's default arguments, or the whole command if there is no "
        "entrypoint",
    )
    workdir: Absolute | None = Field(None, description="The folder that it starts in")
    user: str | None = Field(
        None,
        description="Who runs it, as `USER` or `USER:GROUP`, by name or number. The default is "
        "`10001:10001`",
    )
    labels: dict[str, str] = Field({}, description="Image labels")
    files: list[FileTable] = Field([], description="Files and folders to copy in")
    name: Annotated[str, _matching(r"\w[\w.-]*", "a name of letters, digits, - and _")] | None = (
        _since_2(None, "What the image is called. The default is the name of the profile's folder")
    )
    platforms: list[Annotated[str, AfterValidator(_platform)]] = _since_2(
        [], "`linux/amd64`, which is the default, `linux/arm64`, or both"
    )
    args: dict[Variable, str] = _since_2({}, "Build arguments, with their defaults")
    index: dict[Annotated[str, _matching(r"[\w.-]+", "a name")], IndexTable] = _since_2(
        {}, "Package indexes, by name"
    )
    writable: list[Absolute] = _since_2([], "Folders that the user owns, with all that they hold")
    expose: list[Annotated[int | str, AfterValidator(_port)]] = _since_2(
        [], 'Ports that it serves, such as `8000` or `"53/udp"`'
    )
    volumes: list[Absolute] = _since_2([], "Folders that get a volume. They are writable too")
    healthcheck: HealthcheckTable | None = _since_2(None, "How to tell that it is healthy")
    stop_signal: Annotated[str, _matching(r"SIG[A-Z0-9]+", 'a signal such as "SIGINT"')] | None = (
        _since_2(None, "The signal that stops it. The default is `SIGTERM`")
    )
    step: list[StepTable] = _since_2([], "Commands to run, in order")


TABLES: dict[str, type[Table]] = {
    "base": BaseTable,
    "venv": VenvTable,
    "waiver": WaiverTable,
    "files": FileTable,
    "index": IndexTable,
    "probes": ProbeFile,
    "healthcheck": HealthcheckTable,
    "step": StepTable,
}


def profile_schema() -> dict[str, Any]:
    """The JSON Schema that editors complete profile.toml from."""
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, **ProfileFile.model_json_schema(), "title": "podbake profile"}
