"""Recognising secrets. What is found is described, never quoted."""

import codecs
import re
from collections.abc import Iterator

from podbake.checks.scan._passwords import NAMED, Setting, is_secret, passwords_in
from podbake.checks.scan._values import is_placeholder
from podbake.checks.scan.configs import config_kind
from podbake.core.manifest import PYTHONS_PATH, VENVS_PATH

Shapes = list[tuple[str, re.Pattern[bytes]]]

_KEY = "a private key"
# Keys and tokens that are unmistakable. These are searched for in every text file.
_SHAPES: Shapes = [
    (kind, re.compile(pattern))
    for kind, pattern in (
        (
            _KEY,
            rb"PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn]|[\"',]|[\w-]+: [^\n\\]{1,80}[\n\\]n?){0,40}+"
            rb"([A-Za-z0-9+/]{60})",
        ),
        ("a Hugging Face token", rb"hf_(?<!\whf_)([A-Za-z0-9]{34,40})\b"),
        ("an AWS access key", rb"AKIA(?<![\w+/]AKIA)([A-Z2-7]{16})(?![\w+/])"),
        ("a GitHub token", rb"gh(?<!\wgh)[pousr]_([A-Za-z0-9]{36})\b"),
        ("a GitHub token", rb"github_pat_([A-Za-z0-9]{22}\w{60})\b"),
        ("a GitLab token", rb"glpat-([\w-]{20,})"),
        ("an API key", rb"sk-(?<![\w-]sk-)(?:proj-|ant-|svcacct-|(?=\w{20}T3BlbkFJ))([\w-]{40,})"),
        ("a PyPI token", rb"pypi-AgE([\w-]{50,})"),
        ("a RunPod key", rb"rpa_(?<!\wrpa_)([A-Za-z0-9]{40,})\b"),
        ("a Slack token", rb"xox[abprs]-(\d{8,}-[\w-]{20,})"),
    )
]
# Every shape holds one of these, and three passes over all of an image's text cost less than ten.
_SIGNS = [
    re.compile(pattern)
    for pattern in (
        rb"_(?<=[afoprstu]_)[A-Za-z0-9]{22}",
        rb"-(?<=[KYabikprst]-)(?:----|[\w-]{20})",
        rb"KIA",
    )
]
# Where packages install their files.
_LIBRARY = re.compile(
    rf"/(?:site-packages|dist-packages|node_modules)/|^{PYTHONS_PATH}/"
    rf"|^{VENVS_PATH}/[^/]+/(?!bin/(?:activate|podbake)$)[^/]+/"
    r"|^/usr/(?!local/|src/)|^/usr/local/(?:lib|include|share|cuda[^/]*)/|^/var/lib/dpkg/"
    r"|/lib/python3\.\d+/"
)
_DER_KEY = re.compile(rb"\x30\x82..\x02\x01(?:\0(?:\x30.\x06|\x02\x82)|\x03\x30\x82)", re.DOTALL)
_UTF16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_OVERLAP = 4096


def is_library_path(path: str) -> bool:
    return bool(_LIBRARY.search(path))


def is_unmistakable(found: str) -> bool:
    """Whether a search found a key or a token by its shape, and not by its surroundings."""
    return found.partition(",")[0] in dict(_SHAPES)


def _shapes_in(text: bytes) -> Iterator[tuple[str, int]]:
    if any(sign.search(text) for sign in _SIGNS):
        for kind, pattern in _SHAPES:
            for match in pattern.finditer(text):
                if not is_placeholder(match[1].decode()):
                    yield kind, match.start()


def secret_in_setting(name: str, value: str, *, in_use: bool = True) -> str | None:
    """What kind of secret a variable, a label or an argument holds.

    One that is not `in_use` by the container is often a stand-in, so only its look counts.
    """
    text = value.encode(errors="replace")
    found = next(_shapes_in(text), None) or next(
        passwords_in(text.decode("latin-1"), Setting()), None
    )
    if found:
        return found[0]
    return NAMED if is_secret(name, value, Setting(environment=in_use)) else None


class SecretSearch:
    """Searches a text file chunk by chunk; a binary one only for being a key.

    Among libraries it looks only for what is unmistakable, unless the file is the user's `own`.
    """

    def __init__(self, path: str, head: bytes, own: bool = False) -> None:
        self.found = _KEY if _DER_KEY.match(head) else None
        self._encoding = _UTF16.get(head[:2])
        self._tail, self._lines = b"", 1
        self.done = bool(self.found) or (b"\0" in head[:1024] and not self._encoding)
        searched_whole = not self.done and (own or not is_library_path(path) or config_kind(path))
        self._setting = Setting.of(path) if searched_whole else None

    def feed(self, chunk: bytes) -> None:
        if self.done:
            return
        if self._encoding:
            chunk = chunk.decode(self._encoding, errors="replace").encode()
        # Lines are counted only now, as most files have no second chunk.
        kept = self._tail[-_OVERLAP:]
        self._lines += self._tail.count(b"\n", 0, len(self._tail) - len(kept))
        self._tail = text = kept + chunk.removeprefix(codecs.BOM_UTF8)
        found = next(_shapes_in(text), None)
        self.done = found is not None
        if self._setting and not (found or self.found):
            found = next(passwords_in(text.decode("latin-1"), self._setting), None)
        if found:
            line = self._lines + text.count(b"\n", 0, found[1])
            self.found = f"{found[0]}, on line {line}"
