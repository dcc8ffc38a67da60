"""Secrets that only their place and their look give away. Libraries are full of examples of these,
so they are searched for in the user's own files."""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass

from podbake.checks.scan._values import is_chosen, is_generated, is_placeholder, names_a_secret

NAMED = "a password or token"

_CODE = (
    *(".py", ".pyi", ".pyx", ".ipynb", ".js", ".mjs", ".cjs", ".jsx", ".ts", ".tsx", ".map"),
    *(".vue", ".go", ".rs", ".rb", ".php", ".java", ".kt", ".cs", ".c", ".h", ".cpp", ".lua"),
    *(".pl", ".pm", ".r", ".tf", ".css", ".scss"),
)
_ILLUSTRATION = re.compile(
    r"/(?:tests?|testing|docs?|examples?|samples?|fixtures|locales?|i18n|translations)/|/test_[^/]*$"
    r"|[._-](?:example|sample|template|dist|test|spec)\b[^/]*$|\.(?:md|rst|po)$"
)
_ENVIRONMENT_FILE = re.compile(r"[./]env(?:rc|\.[\w.-]+)?$")
_SECRET_FILE = re.compile(r"(?:pass(?:word|wd)?|secret|token|key)s?(?:\.txt|/[^/]+)?$")

# The last word of a secret's name. Each gets its own pattern, as `re` finds a literal fast.
_LAST_WORDS = {
    "pass": "(?:word|wd|phrase)?",
    "pw": "d?",
    "secret": "",
    "token": "",
    "key": "(?:_base)?",
    "auth": "(?:orization)?",
    "credential": "s?",
}
_QUOTE = r"""\\?["'`]"""
_LINK = "|".join(
    (
        r"\s{1,40}value(?:Q?)[ \t]*[:=]|,\s{0,40}QvalueQ:",  # in a record of name and value
        # After a type comes a string or a call. Otherwise its "=" is the end of a base64 value.
        r"\]?[ \t]{0,40}(?::[ \t]*[\w.\[\] |]{1,40}=(?=[ \t]*(?:[\w.]{1,40}\()?b?Q)|=>|[:?]?=|:)"
        r"(?:[ \t]*[\w.]{1,40}\((?=b?Q))?",
        r">",  # in an XML element
        r"(?P<loose>[,(](?=[ \t]*b?Q)|[ \t])",  # the next argument, or the next word
    )
).replace("Q", _QUOTE)
_VALUE = (
    rf"[ \t]{{0,40}}(?:b?(?P<quote>{_QUOTE})(?:bearer |basic |token )?"
    r"(?P<quoted>[^\n]{1,400}?)(?P=quote)"
    r"""|(?:bearer |basic |token )?(?P<bare>[^\s"'`<\\]{1,400}))"""
)
_NAMED = [
    re.compile(rf"{word}{ending}(?:_?\d{{1,2}})?(?:{_QUOTE})?(?=(?:{_LINK}){_VALUE})")
    for word, ending in _LAST_WORDS.items()
]
_NAME_START = re.compile(r"[\w.-]*\Z")
# A badge's address, a shell's ${NAME:?message}, and an AWS resource's name.
_NO_ASSIGNMENT = re.compile(r"(?:\.svg\?|\$\{\w*|:\d{4,12}:)\Z")
_PASSWORD_NAME = re.compile(r"(?:password|passwd|passphrase|(?:^|[_.-]|db|require)(?:pass|pwd?))$")
_SECRET_NAME = re.compile(
    r"(?:secret|token|(?:^|[_.-])auth(?:orization)?|credentials?|secret_key_base"
    r"|(?:api|access|secret|private|account|auth|master|signing|encryption)[_.-]?key)$"
)
_NO_SECRET_NAME = re.compile(
    r"(?:pub(?:lic|lishable)?|site|cache|gpg|pgp|host|idempotency|primary|foreign|partition|sort"
    r"|object|routing|page|next|sync|continuation|csrf(?:middleware)?|xsrf|max|[be]os|pad|unk|existing|pull)"
    r"[_.-]?(?:key|token|keytoken|secret)$"
)
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)

# These are matched against the text in lower case. Their group must look generated.
_PLACES = [
    (kind, re.compile(pattern))
    for kind, pattern in (
        (NAMED, r"""auth ?= ?\w{0,20}\([^,()\n]{1,80}, ?["']([^"'\s]{8,200})["']"""),
        (NAMED, r"""\.login\([^,()\n]{1,80}, ?["']([^"'\s]{8,200})["']"""),
        (NAMED, r"""identified by ["']([^"'\s]{8,200})["']"""),
        (NAMED, r""" -(?:u ?|-user[ =])["']?[\w.@-]{1,80}:([^"'\s]{8,200})"""),
        (NAMED, r"""mysql[^\n]{1,200}? -p["']?([^"'\s]{8,200})"""),
        ("a token in an address", r"://([\w-]{32,200})@\w"),
        ("a signed address", r"sig(?<=[?&;-]sig)(?:nature)?=([\w%+/]{40,200})"),
    )
]
# Their group is a secret unless it is a placeholder.
_FORMATS = [
    (kind, re.compile(pattern, re.ASCII))
    for kind, pattern in (
        ("a password", r"machine\s+\S{1,99}\s+login\s+\S{1,99}\s+password\s+(\S+)"),
        ("a registry login", r'"auth"\s*:\s*"([A-Za-z0-9+/=]{8,})"'),
        ("a password hash", r":\$(?:apr1|\d\w?|g?y|argon2\w+)\$([^:\s]{20,})"),
        ("a Stripe key", r"k_live_(?<=[sr]k_live_)(\w{20,})"),
        ("a Google API key", r"AIza(?<![\w+/]AIza)([\w-]{35})(?![\w+/-])"),
        ("a SendGrid key", r"SG\.([\w-]{22}\.[\w-]{43})"),
        ("a Slack webhook", r"hooks\.slack\.com/services/T\w{6,12}/B\w{6,12}/(\w{20,})"),
        ("a Telegram token", r":AA(?<=\d{8}:AA)([\w-]{33})"),
        ("an npm token", r"npm_([A-Za-z0-9]{36})\b"),
        ("a JSON web token", r"eyJ(?<![\w-]eyJ)[\w-]{10,999}\.eyJ[\w-]{10,2999}\.([\w-]{40,})"),
    )
]
_ADDRESS = re.compile(r"""://([^\s/:@"']{0,99}):([^\s/@"']{3,200})@\w""")
_PGPASS = re.compile(r"^[^:#\n]+:[\d*]+:[^:\n]+:[^:\n]+:(\S+)", re.MULTILINE)
_ENCODED_PEM = re.compile(r"LS0tLS1CRUdJTi[A-Za-z0-9+/]{106}")


@dataclass(frozen=True)
class Setting:
    """How much a file's kind says about the values in it."""

    path: str = ""
    code: bool = False  # only a string is a value there
    illustration: bool = False  # tests, documents and templates make up simple passwords
    environment: bool = False  # whatever is given to a secret's name there is used as one

    @classmethod
    def of(cls, path: str) -> "Setting":
        path = path.lower()
        illustration = bool(_ILLUSTRATION.search(path))
        environment = not illustration and bool(_ENVIRONMENT_FILE.search(path))
        return cls(path, path.endswith(_CODE), illustration, environment)


def is_secret(name: str, value: str, setting: Setting) -> bool:
    """Whether this value, given to this name, is a secret."""
    name = name.lower().rstrip("0123456789_")
    password = bool(_PASSWORD_NAME.search(name))
    if _NO_SECRET_NAME.search(name) or (name == "pwd" and value.startswith("/")):
        return False
    if not password and not _SECRET_NAME.search(name):
        # Most things named a key are none.
        long = name.endswith("key") and len(value) >= 32 and not _UUID.fullmatch(value)
        return long and is_generated(value)
    if is_generated(value):
        return True
    if setting.environment:
        switch = value.lower() in ("", "0", "1", "true", "false", "yes", "no", "on", "off", "none")
        count = value.isdecimal() and not password
        return not (switch or count or value.startswith(("/", "./", "$")) or is_placeholder(value))
    # Words that are given to a `secret` or a `token` are more often its name than its value.
    likely = password or name.endswith("key") or bool(re.search("[@#$%^&!]", value))
    return likely and not setting.illustration and is_chosen(value)


def passwords_in(text: str, setting: Setting) -> Iterator[tuple[str, int]]:
    """The kind and the position of each. `text` is Latin-1, so lower case moves nothing."""
    for kind, pattern in _FORMATS:
        yield from ((kind, m.start()) for m in pattern.finditer(text) if not is_placeholder(m[1]))
    for match in _ADDRESS.finditer(text):
        user, password = match.groups()
        default = user == password or password.startswith(("$", "%")) or is_placeholder(password)
        made_up = setting.illustration or (setting.code and len(password) < 8)
        if is_generated(password) or not (default or made_up):
            yield "a password in an address", match.start()
    for match in _ENCODED_PEM.finditer(text):
        if b"PRIVATE KEY" in base64.b64decode(match[0]):
            yield "a private key in base64", match.start()
    if setting.path.endswith("pgpass") and (line := _PGPASS.search(text)):
        yield "a password", line.start()
    if len(text) < 400 and _is_secret_file(text.strip(), setting):
        yield NAMED, 0
    lower = text.lower()
    for kind, pattern in _PLACES:
        spans = (match.span(1) for match in pattern.finditer(lower))
        yield from ((kind, start) for start, end in spans if is_generated(text[start:end]))
    for pattern in _NAMED:
        yield from ((NAMED, m.start()) for m in pattern.finditer(lower) if _holds(m, text, setting))


def _is_secret_file(value: str, setting: Setting) -> bool:
    """Whether a file is named as a secret, and all that it holds is one."""
    if not _SECRET_FILE.search(setting.path) or setting.path == "/etc/passwd":
        return False
    name = setting.path.rpartition("/")[2].removesuffix(".txt")
    in_use = Setting(environment=True)  # a program reads such a file as it would a variable
    one_word = len(value) >= 8 and len(value.split()) == 1
    return is_generated(value) or (
        one_word and not setting.illustration and is_secret(name, value, in_use)
    )


def _holds(match: re.Match[str], text: str, setting: Setting) -> bool:
    value = text[slice(*match.span("quoted" if match["quote"] else "bare"))]
    if len(value) < 8 and not setting.environment:
        return False
    before = match.string[max(0, match.start() - 40) : match.start()]
    name = "".join(_NAME_START.findall(before)) + match[0].rstrip("\\\"'`")
    if not match["quote"]:
        # In a connection string or a query, the next field follows at once.
        value = re.split(r"[;&]\w[\w ]*=", value)[0].rstrip(",;")
        if setting.code and (len(value) < 20 or not value.isalnum() or names_a_secret(value)):
            return False  # a variable or a type
        if default := re.fullmatch(r"-(.*)\}", value):  # as in ${NAME:-default}
            value = default[1]
        elif _NO_ASSIGNMENT.search(before):
            return False
    if match["loose"] and not match["quote"] and value.isalpha() and value.islower():
        return False  # the next word of a sentence
    if (match["loose"] or (setting.code and not match["quote"])) and not is_generated(value):
        return False
    return is_secret(name, value, setting)
