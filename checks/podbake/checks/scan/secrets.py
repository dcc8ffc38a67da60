"""Recognising secrets by their shape. What is found is described, never quoted."""

import codecs
import re

from podbake.checks.scan.configs import config_kind

# Each starts with a literal, which `re` finds fast. These are searched for in every text file.
_SHAPES = [
    (kind, re.compile(pattern))
    for kind, pattern in (
        (
            "a private key",
            rb"PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn]|[\"',]|[\w-]+: [^\n\\]{1,80}[\n\\]n?){0,40}+"
            rb"([A-Za-z0-9+/]{60})",
        ),
        ("a Hugging Face token", rb"hf_(?<!\whf_)([A-Za-z0-9]{34,40})\b"),
        ("an AWS access key", rb"AKIA(?<![\w+/]AKIA)([A-Z2-7]{16})(?![\w+/])"),
        ("a GitHub token", rb"gh(?<!\wgh)[pousr]_([A-Za-z0-9]{36})\b"),
        ("a GitHub token", rb"github_pat_(\w{82})\b"),
        ("a GitLab token", rb"glpat-([\w-]{20,})"),
        ("an API key", rb"sk-(?<![\w-]sk-)(?:proj-|ant-|svcacct-|(?=\w{20}T3BlbkFJ))([\w-]{40,})"),
        ("a PyPI token", rb"pypi-AgE([\w-]{50,})"),
        ("a RunPod key", rb"rpa_(?<!\wrpa_)([A-Za-z0-9]{40,})\b"),
        ("a Slack token", rb"xox[abprs]-(\d{8,}-[\w-]{20,})"),
    )
]
_NAME = r"(?:password|passwd|secret|token|api[_-]?key|(?:access|secret|private)[_-]?key)"
_SECRET_NAME = re.compile(rf"(?:.*[_.-])?(?:pg)?{_NAME}|.*[_.-](?:pass|auth)", re.IGNORECASE)
_ASSIGNED = rf"""(?im)^[ \t]*(?:export )?["']?[\w.-]{{0,60}}{_NAME}["']?[ \t]*[=:][ \t]*"""
# Not a variable, a path, or the version of a package such as Debian's passwd.
_VALUE = r"""(?!\d+[:.]\d+\.)([^\s"'$<%{(\[/][^\s"'(]{7,200})"""
_ADDRESS = ("a password in an address", re.compile(rb"://[^\s/:@\"']{0,99}:([^\s/@\"']{3,200})@\w"))
# Libraries are full of examples of these, so they are searched for only in what is no library.
_IN_SETTINGS = [
    ("a password or token", re.compile(rf"""{_ASSIGNED}["']?{_VALUE}["']?,?\s*$""".encode())),
    _ADDRESS,
    ("a password", re.compile(rb"\bmachine\s+\S+\s+login\s+\S+\s+password\s+(\S+)")),
    ("a registry login", re.compile(rb'"auth"\s*:\s*"([A-Za-z0-9+/=]{8,})"')),
    ("a password hash", re.compile(rb"(?m)^[\w.-]+:\$\w{1,2}\$([^:\s]{20,})")),
]
# In code it must be a string, and not one that only names another setting.
_LITERAL = rf"""["'](?![a-z_.]*{_NAME}["']){_VALUE}["'],?\s*$"""
_IN_CODE = [("a password or token", re.compile(f"{_ASSIGNED}{_LITERAL}".encode())), _ADDRESS]
_LIBRARY = re.compile(r"/(?:site|dist)-packages/|^/usr/(?!local/(?:etc|bin)/|src/)|^/var/lib/dpkg/")
_PLACEHOLDER = re.compile(
    rb"(?i)example|x{6}|\*{3}|\.\.\.|^[$<%{]|^your|^changeme$|^(?:pass(?:word)?|secret|token)$"
)
_DER_KEY = re.compile(rb"\x30\x82..\x02\x01(?:\0(?:\x30.\x06|\x02\x82)|\x03\x30\x82)", re.DOTALL)
_UTF16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_OVERLAP = 4096

Shapes = list[tuple[str, re.Pattern[bytes]]]


def _first(text: bytes, shapes: Shapes) -> tuple[str, int] | None:
    for kind, pattern in shapes:
        for match in pattern.finditer(text):
            if not _PLACEHOLDER.search(match[1]):
                return kind, match.start()
    return None


def secret_in_setting(name: str, value: str) -> str | None:
    """What kind of secret a variable, a label or an argument holds."""
    text = value.encode(errors="replace")
    if found := _first(text, _SHAPES + _IN_SETTINGS):
        return found[0]
    harmless = value.lower() in ("", "0", "1", "true", "false", "none") or value.startswith("/")
    if _SECRET_NAME.fullmatch(name) and not harmless and not _PLACEHOLDER.search(text):
        return "a password or token"
    return None


class SecretSearch:
    """Searches a text file chunk by chunk; a binary one only for being a key."""

    def __init__(self, path: str, head: bytes) -> None:
        self.found = "a private key" if _DER_KEY.match(head) else None
        self._encoding = _UTF16.get(head[:2])
        self._tail, self._lines = b"", 1
        self._shapes: Shapes = []
        if self._encoding or b"\0" not in head[:1024]:
            self._shapes = _SHAPES
            if not _LIBRARY.search(path) or config_kind(path):
                is_code = path.endswith((".py", ".pyi", ".js", ".html"))
                self._shapes = _SHAPES + (_IN_CODE if is_code else _IN_SETTINGS)

    def feed(self, chunk: bytes) -> None:
        if self.found or not self._shapes:
            return
        if self._encoding:
            chunk = chunk.decode(self._encoding, errors="replace").encode()
        text = self._tail + chunk.removeprefix(codecs.BOM_UTF8)
        if found := _first(text, self._shapes):
            line = self._lines + text.count(b"\n", 0, found[1])
            self.found = f"{found[0]}, on line {line}"
        self._tail = text[-_OVERLAP:]
        self._lines += text.count(b"\n", 0, len(text) - len(self._tail))
