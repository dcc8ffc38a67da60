"""The credentials that pip or uv would send to an index's host."""

import base64
import json
import netrc
import os
import posixpath
import re
import subprocess
from contextlib import suppress
from pathlib import PurePosixPath
from urllib.parse import SplitResult, unquote, urlsplit

from podbake.resolver.sources import Index, Sources
from podbake.resolver.uvtool import UvError, run_uv


def origin_of(url: SplitResult) -> tuple[str, str | None, int]:
    return url.scheme, url.hostname, url.port or (443 if url.scheme == "https" else 80)


def login_prefix(index_name: str | None) -> str:
    """Of the variables that hold an index's user and password."""
    return "UV_INDEX_" + re.sub(r"\W", "_", index_name or "").upper()


def _basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def _shared_folders(one: str, other: str) -> int:
    return len(PurePosixPath(posixpath.commonpath([one or "/", other or "/"])).parts)


def _configured(url: SplitResult, sources: Sources) -> tuple[str, str]:
    """From an index on the same host, the one with the most path in common first."""
    indexes = [*sources.uv_indexes, *sources.pip_indexes, *map(Index, sources.find_links)]
    indexes += [*sources.bound.values(), *sources.project_indexes]
    alike = [index for index in indexes if origin_of(urlsplit(index.url)) == origin_of(url)]
    alike.sort(key=lambda index: -_shared_folders(urlsplit(index.url).path, url.path))
    for index in (Index(url.geturl()), *alike):
        address = urlsplit(index.url)
        prefix = login_prefix(index.name)
        user = os.environ.get(f"{prefix}_USERNAME") or unquote(address.username or "")
        password = os.environ.get(f"{prefix}_PASSWORD") or unquote(address.password or "")
        if user or password:
            return user, password
    return "", ""


def _from_netrc(url: SplitResult) -> str | None:
    with suppress(OSError, netrc.NetrcParseError):
        if entry := netrc.netrc(os.environ.get("NETRC")).authenticators(url.hostname or ""):
            return _basic(entry[0], entry[2])
    return None


def _from_uv_store(url: SplitResult, sources: Sources) -> str | None:
    command = ["auth", "helper", "--protocol", "bazel", "get"]
    with suppress(UvError, ValueError, LookupError):
        reply = json.loads(run_uv(command, sources, stdin=json.dumps({"uri": url.geturl()})))
        return str(reply["headers"]["Authorization"][0])
    return None


def _from_keyring(url: SplitResult, user: str) -> str | None:
    for service in (url.geturl(), url.netloc.rpartition("@")[2]):
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["keyring", "get", "--", service, user]
            reply = subprocess.run(command, capture_output=True, text=True, check=True)
            return _basic(user, reply.stdout.rstrip("\n"))
    return None


def authorization(address: str, sources: Sources, *, challenged: bool) -> str | None:
    """The Authorization header for an address. Slow stores are asked only once challenged."""
    url = urlsplit(address)
    user, password = _configured(url, sources)
    if password:
        return _basic(user, password)
    found = _from_netrc(url)
    if not found and challenged:
        found = _from_keyring(url, user) if sources.keyring and user else None
        found = found or _from_uv_store(url, sources)
    return found or (_basic(user, "") if user else None)
