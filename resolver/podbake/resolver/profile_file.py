"""The format of profile.toml, and its validation."""

import re
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from podbake.core.checks import ALL_CHECKS
from podbake.core.errors import InputError
from podbake.core.files import read_toml
from podbake.core.text import closest, parse_size, redact

PROFILE_VERSION = 1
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


class _Table(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        frozen=True,
        defer_build=True,
        alias_generator=lambda name: name.rstrip("_").replace("_", "-"),
    )


class WaiverTable(_Table):
    """An exception to a check."""

    check: WaivableCheck = Field(description="The check that it relaxes")
    path: Absolute = Field(description="A glob in the image; ** crosses folders")
    reason: Annotated[str, _matching(r"(?s).*\S.*", "a reason")] = Field(description="Why")
    library: str | None = Field(None, description="For `libraries`: a glob of missing libraries")


class BaseTable(_Table):
    """What lies under the venvs."""

    debian: Literal["bookworm", "trixie"] | None = Field(None, description="Default: bookworm")
    image: str | None = Field(None, description="An OCI or Docker image to use instead of Debian")
    packages: list[DebianName] = Field([], description="Debian packages")
    python: Annotated[str, _matching(r"3\.\d+", 'a version such as "3.11"')] | None = Field(
        None, description='The Python that `image` holds; default "3.11"'
    )
    glibc: Annotated[str, _matching(r"2\.\d+", 'a version such as "2.36"')] | None = Field(
        None, description='The glibc that `image` holds; default "2.36"'
    )


class VenvTable(_Table):
    """An isolated venv, locked in NAME.lock and baked at /opt/podbake/venvs/NAME."""

    from_: str | None = Field(None, description="Take that profile's venv of this name, whole")
    requirements: list[str] = Field([], description="Requirements, or paths of local projects")
    requirements_file: str | None = Field(None, description="A requirements file")
    constraints: list[str] = Field([], description="Limits on packages, if they are needed")
    torch: Literal["cpu", "cuda"] | None = Field(None, description="The build of torch to allow")
    exclude: list[PackageName] = Field([], description="Dependencies to leave out")
    prune: list[SiteGlob] = Field([], description="Globs under site-packages to leave out")
    imports: list[ModuleName] = Field([], description="Modules that must import in the image")
    probes: dict[str, str] = Field({}, description="Python code that must run in the image")
    max_size: Size | None = Field(None, description='Unpacked, such as "1.1 GB"')
    packages: list[DebianName] = Field([], description="Debian packages that this venv needs")
    waiver: list[WaiverTable] = Field([], description="Waivers that travel with this venv")
    bake: bool = Field(True, description="false ships only the lock, to be built on the pod")


class FileTable(_Table):
    """A file or a folder to copy into the image."""

    source: str = Field(description="Relative to the profile")
    destination: Absolute = Field(description="Its path in the image")


class ProfileFile(_Table):
    """A podbake profile."""

    format: int = Field(PROFILE_VERSION, ge=1, description="The version of this format")
    description: str = Field("", description="One line on what the image is for")
    extends: str | None = Field(None, description="Start with that profile's layers")
    runtime: bool | None = Field(None, description="Ship the OCR runtime; needs a `main` venv")
    max_size: Size | None = Field(None, description='The whole image, unpacked, such as "3 GB"')
    find_links: list[str] = Field([], description="Folders or pages that hold wheels")
    no_index: bool = Field(False, description="Use no source but `find-links`")
    base: BaseTable | None = Field(None, description="What lies under the venvs")
    venv: dict[VenvName, VenvTable] = Field({}, description="The venvs, by name")
    waiver: list[WaiverTable] = Field([], description="Exceptions to checks")
    env: dict[Annotated[str, _matching(r"[^=\0]+", "a variable's name")], str] = Field(
        {}, description="Environment variables"
    )
    entrypoint: list[str] | None = Field(None, description="The program that the image starts")
    cmd: list[str] | None = Field(None, description="Its default arguments")
    workdir: Absolute | None = Field(None, description="Its working folder")
    user: str | None = Field(None, description='UID[:GID] or a name; default "10001:10001"')
    labels: dict[str, str] = Field({}, description="Image labels")
    files: list[FileTable] = Field([], description="Files and folders to copy in")


_TABLES: dict[str, type[_Table]] = {
    "base": BaseTable,
    "venv": VenvTable,
    "waiver": WaiverTable,
    "files": FileTable,
}


def did_you_mean(word: str, choices: list[str]) -> str:
    close = closest(word.replace("_", "-"), choices)
    return f'did you mean "{close}"?' if close else f"choose from {', '.join(choices)}"


def _describe(problem: Any) -> str:
    location = [part for part in problem["loc"] if part != "[key]"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)[1:]
    if problem["type"] != "extra_forbidden":
        return f"{key}: {problem['msg'].removeprefix('Value error, ')}"
    in_waiver = len(location) > 3
    table = WaiverTable if in_waiver else _TABLES[location[0]] if location[1:] else ProfileFile
    keys = [str(field.alias) for field in table.model_fields.values()]
    return f"unknown key {key}; {did_you_mean(location[-1], keys)}"


def read_profile_file(path: Path) -> ProfileFile:
    document = read_toml(path)
    if not document:
        raise InputError(f"{path}: the profile is empty", "Declare a venv, or a [base].")
    version = document.get("format")
    if isinstance(version, int) and version > PROFILE_VERSION:
        raise InputError(f"{path}: profile format {version} is too new", "Upgrade podbake.")
    try:
        return ProfileFile.model_validate(document)
    except ValidationError as error:
        problems = "\n".join(f"{path}: {_describe(problem)}" for problem in error.errors())
        raise InputError(redact(problems), "`podbake schema` lists every key.") from None


def profile_schema() -> dict[str, Any]:
    """The JSON Schema that editors complete profile.toml from."""
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, **ProfileFile.model_json_schema(), "title": "podbake profile"}
