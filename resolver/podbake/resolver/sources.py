"""Where the user has told pip or uv to find packages, and whom to trust."""

import configparser
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from podbake.core.errors import InputError
from podbake.core.files import read_text, read_toml


@dataclass(frozen=True)
class Index:
    url: str = field(repr=False)  # it may hold a password
    name: str | None = None
    default: bool = False
    explicit: bool = False  # it serves only the packages that are bound to it
    flat: bool = False  # one page or folder of files


@dataclass(frozen=True)
class Sources:
    find_links: tuple[str, ...] = field(default=(), repr=False)
    no_index: bool = False
    uv_indexes: tuple[Index, ...] = ()  # uv reads these itself
    pip_indexes: tuple[Index, ...] = ()  # uv has to be told
    certificates: tuple[str, ...] = ()
    client_certificate: str | None = None
    insecure_hosts: tuple[str, ...] = ()
    proxy: str | None = field(default=None, repr=False)
    keyring: bool = False
    offline: bool = False
    project_indexes: tuple[Index, ...] = ()  # from files beside the profile or in its project
    bound: Mapping[str, Index] = field(default_factory=dict, hash=False)  # by package

    def with_links(self, find_links: Sequence[str], *, only: bool = False) -> "Sources":
        if only:
            return replace(self, find_links=tuple(find_links), no_index=True)
        return replace(self, find_links=tuple(dict.fromkeys((*find_links, *self.find_links))))

    def local_wheels(self) -> list[Path]:
        folders = (Path(link) for link in self.find_links if "://" not in link)
        return [wheel for folder in folders for wheel in sorted(folder.glob("*.whl"))]

    def local_wheels_by_name(self) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for wheel in self.local_wheels():
            name = wheel.name.partition("-")[0].lower().replace("_", "-").replace(".", "-")
            found.setdefault(name, []).append(wheel)
        return found


def _is_true(value: object) -> bool:
    return str(value).lower() in ("1", "true", "yes", "on")


def _config_folders() -> tuple[list[Path], Path]:
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    user = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return [Path(folder) for folder in system], user


def _pip_files() -> list[Path]:
    """In the order that pip reads them: the last wins."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    system, user = _config_folders()
    files = [*(folder / "pip/pip.conf" for folder in system), Path("/etc/pip.conf")]
    if not (chosen and Path(chosen).exists()):
        files += [Path.home() / ".pip/pip.conf", user / "pip/pip.conf"]
    return [*files, Path(sys.prefix, "pip.conf"), *([Path(chosen)] if chosen else [])]


def _pip_settings() -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    for path in filter(Path.is_file, _pip_files()):
        try:
            parser.read_string(read_text(path))
        except configparser.Error:
            # The parser's own message quotes the line, which may hold a password.
            raise InputError(f"{path}: not a valid pip configuration", "Fix its syntax.") from None
    sections = (name for name in ("global", "download", "install") if parser.has_section(name))
    pairs = [pair for section in sections for pair in parser.items(section)]
    pairs += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {key.lower().replace("_", "-"): value for key, value in pairs if value}


def _uv_files() -> Iterator[tuple[Path, dict[str, Any]]]:
    """uv's settings files with their folders: the first wins."""
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        yield Path(chosen).parent, read_toml(Path(chosen))
        return
    if _is_true(os.environ.get("UV_NO_CONFIG")):
        return
    system, user = _config_folders()
    for folder in (user, *system, Path("/etc")):
        if (folder / "uv/uv.toml").is_file():
            yield folder / "uv", read_toml(folder / "uv/uv.toml")


def _project_files(folders: Sequence[Path]) -> Iterator[tuple[Path, dict[str, Any]]]:
    if os.environ.get("UV_CONFIG_FILE") or _is_true(os.environ.get("UV_NO_CONFIG")):
        return
    for folder in dict.fromkeys(folders):
        if (folder / "uv.toml").is_file():
            yield folder, read_toml(folder / "uv.toml")
        elif (folder / "pyproject.toml").is_file():
            yield folder, read_toml(folder / "pyproject.toml").get("tool", {}).get("uv", {})


def _location(link: str, folder: Path) -> str:
    if link.startswith("file:"):
        return unquote(urlsplit(link).path)
    return link if "://" in link else str((folder / Path(link).expanduser()).absolute())


def _uv_environment_indexes() -> Iterator[Index]:
    for variable in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL"):
        for value in os.environ.get(variable, "").split():
            name, _, url = (
                value.partition("=") if "=" in value.partition(":")[0] else ("", "", value)
            )
            yield Index(url, name or None, variable in ("UV_DEFAULT_INDEX", "UV_INDEX_URL"))


def _indexes_in(settings: dict[str, Any], folder: Path) -> Iterator[Index]:
    entries = settings.get("index", [])
    if not isinstance(entries, list) or not all(isinstance(each, dict) for each in entries):
        raise InputError(
            f"{folder}: `index` in uv's settings is not a list of tables",
            "Write [[tool.uv.index]], or in uv.toml [[index]], with double brackets.",
        )
    for entry in entries:
        url = entry.get("url", "")
        yield Index(
            url if "://" in url else Path(_location(url, folder)).as_uri(),
            entry.get("name"),
            entry.get("default", False),
            entry.get("explicit", False),
            entry.get("format") == "flat",
        )
    yield from map(Index, settings.get("extra-index-url", []))
    if "index-url" in settings:
        yield Index(settings["index-url"], default=True)


def user_sources(projects: Sequence[Path] = ()) -> Sources:
    """uv's settings and pip's together. Where both choose the default index, uv's wins.

    The uv settings of the folders `projects` count too; those of the working folder do not.
    """
    environ, pip = os.environ, _pip_settings()
    indexes = list(_uv_environment_indexes())
    links = [
        _location(link, Path()) for link in environ.get("UV_FIND_LINKS", "").split(",") if link
    ]
    insecure = [*environ.get("UV_INSECURE_HOST", "").split(), *pip.get("trusted-host", "").split()]
    uv: dict[str, Any] = {}
    near, project_indexes = list(_project_files(projects)), list[Index]()
    for folder, table in (*near, *_uv_files()):
        settings = {**table, **table.get("pip", {})}
        uv = {**settings, **uv}
        links += [_location(link, folder) for link in settings.get("find-links", [])]
        insecure += settings.get("allow-insecure-host", [])
        (project_indexes if (folder, table) in near else indexes).extend(
            _indexes_in(settings, folder)
        )
    links += [_location(link, Path()) for link in pip.get("find-links", "").split()]
    pip_indexes = [Index(url) for url in pip.get("extra-index-url", "").split()]
    if "index-url" in pip and not any(index.default for index in (*indexes, *project_indexes)):
        pip_indexes.append(Index(pip["index-url"], default=True))
    bundles = (pip.get("cert"), *map(environ.get, ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")))
    keyring = (environ.get("UV_KEYRING_PROVIDER"), uv.get("keyring-provider"))
    return Sources(
        find_links=tuple(dict.fromkeys(links)),
        no_index=_is_true(pip.get("no-index")) or _is_true(uv.get("no-index")),
        uv_indexes=tuple(indexes),
        pip_indexes=tuple(pip_indexes),
        certificates=tuple(dict.fromkeys(os.path.expanduser(path) for path in bundles if path)),
        client_certificate=environ.get("SSL_CLIENT_CERT") or pip.get("client-cert"),
        insecure_hosts=tuple(insecure),
        proxy=pip.get("proxy"),
        keyring=bool({*keyring, pip.get("keyring-provider")} & {"subprocess", "import"}),
        offline=_is_true(environ.get("UV_OFFLINE", uv.get("offline"))),
        project_indexes=tuple(project_indexes),
    )
