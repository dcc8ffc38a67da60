"""A model's files as Hugging Face lists them, and downloads that go on where they were cut."""

import hashlib
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx

from podbake.core.errors import PodbakeError
from podbake.core.files import chunks_of
from podbake.core.progress import Advance
from podbake.core.text import redact

_ATTEMPTS = 4  # in a row that bring nothing new
_FIRST_PAUSE_S = 0.5
_NOT_FOR_READING = (".gitattributes", ".png", ".jpg", ".jpeg", ".gif", ".pdf", ".mp4")
_OTHER_FORMATS = (".bin", ".pt", ".pth", ".h5", ".msgpack", ".onnx", ".gguf")
_AGAIN = "Check the network, then run it again: it goes on from where it stopped."


@dataclass(frozen=True)
class RemoteFile:
    name: str
    url: str
    size: int | None
    digest: str  # its sha256, or the start of it; or else its id in git
    in_git: bool = False

    def matches(self, path: Path) -> bool:
        header = b"blob %d\0" % path.stat().st_size
        digest = hashlib.sha1(header) if self.in_git else hashlib.sha256()
        with path.open("rb") as stream:
            for chunk in chunks_of(stream):
                digest.update(chunk)
        return digest.hexdigest().startswith(self.digest)


class Remote:
    """Heeds HF_ENDPOINT and HF_TOKEN, as Hugging Face's own client does."""

    def __init__(self) -> None:
        self._hub = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        self._token = os.environ.get("HF_TOKEN", "").strip()
        # httpx drops the token where a redirect leaves the hub.
        self._http = httpx.Client(follow_redirects=True, timeout=httpx.Timeout(120, connect=15))

    def close(self) -> None:
        self._http.close()

    def commit_of(self, model: str, revision: str) -> str:
        described = self._ask(model, f"revision/{quote(revision, safe='')}", revision)
        commit = described.get("sha") if isinstance(described, dict) else None
        if not re.fullmatch("[0-9a-f]{40}", str(commit)):
            raise self._misunderstood(model)
        return str(commit)

    def files_of(self, model: str, commit: str) -> list[RemoteFile]:
        """Those at its top, but for pictures and for copies of the weights in other formats."""
        try:
            files = [
                RemoteFile(
                    entry["path"],
                    f"{self._hub}/{model}/resolve/{commit}/{quote(entry['path'])}",
                    int(entry["size"]),
                    (entry.get("lfs") or entry)["oid"],
                    in_git=not entry.get("lfs"),
                )
                for entry in self._ask(model, f"tree/{commit}", commit)
                if entry["type"] == "file"
            ]
            if not files or any("/" in file.name or file.name in ("", ".", "..") for file in files):
                raise ValueError("not the files of one folder")
        except (KeyError, TypeError, ValueError):
            raise self._misunderstood(model) from None
        has_safetensors = any(file.name.endswith(".safetensors") for file in files)
        unwanted = _NOT_FOR_READING + (_OTHER_FORMATS if has_safetensors else ())
        return [file for file in files if not file.name.lower().endswith(unwanted)]

    def download(self, file: RemoteFile, path: Path, advance: Advance) -> None:
        """Complete whatever part of the file `path` holds, and verify the whole."""
        path.touch()
        advance(longest := path.stat().st_size)
        failures = 0
        while file.size is None or path.stat().st_size < file.size:
            try:
                self._append(file, path, advance)
                break
            except httpx.HTTPError as error:
                failures = 1 if path.stat().st_size > longest else failures + 1
                longest = max(longest, path.stat().st_size)
                if failures == _ATTEMPTS or not _may_pass(error):
                    raise _failure(file.url, error) from None
            time.sleep(_FIRST_PAUSE_S * 2 ** (failures - 1))
        if not file.matches(path):
            path.unlink()
            raise PodbakeError(
                f"{redact(file.url)} arrived with other contents than its hash promises",
                "Run it again. If it stays so, a proxy or mirror is changing the file.",
            )

    def _append(self, file: RemoteFile, path: Path, advance: Advance) -> None:
        held = path.stat().st_size
        headers = self._headers(file.url) | {"Accept-Encoding": "identity"}
        headers |= {"Range": f"bytes={held}-"} if held else {}
        with self._http.stream("GET", file.url, headers=headers) as reply:
            if held and reply.status_code == 416:  # nothing lies beyond what is here
                return
            resumed = reply.raise_for_status().status_code == 206
            advance(0 if resumed else -held)
            with path.open("ab" if resumed else "wb") as stream:
                for chunk in reply.iter_bytes():
                    advance(stream.write(chunk))

    def _headers(self, url: str) -> dict[str, str]:
        ours = self._token and url.startswith(f"{self._hub}/")
        return {"Authorization": f"Bearer {self._token}"} if ours else {}

    def _ask(self, model: str, route: str, revision: str) -> Any:
        url = f"{self._hub}/api/models/{model}/{route}"
        try:
            return self._http.get(url, headers=self._headers(url)).raise_for_status().json()
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise _failure(f"{model} at {revision}, from {self._hub}", error) from None
        except ValueError:
            raise self._misunderstood(model) from None

    def _misunderstood(self, model: str) -> PodbakeError:
        message = f"What {redact(self._hub)} says of {model} cannot be understood"
        return PodbakeError(message, "Check HF_ENDPOINT, and any proxy.")


def _may_pass(error: Exception) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.is_server_error or error.response.status_code == 429
    return True


def _failure(what: str, error: Exception) -> PodbakeError:
    if isinstance(error, httpx.HTTPStatusError):
        cause = f"HTTP {error.response.status_code}"
    else:  # the text of a refused header would hold the token
        cause = type(error).__name__ if isinstance(error, httpx.LocalProtocolError) else str(error)
    hint = "Check the model's name and revision. A gated or private one needs HF_TOKEN."
    return PodbakeError(redact(f"{what}: {cause}"), _AGAIN if _may_pass(error) else hint)
