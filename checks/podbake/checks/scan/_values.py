"""What a value looks like: made by a generator, chosen by a person, or no secret at all."""

import re

_PLACEHOLDER = re.compile(
    r"example|sample|dummy|fake|placeholder|redacted|change.?(?:me|this|it)|replace|x{6}|\*{3}"
    r"|\.\.\.|^(?:your|test|todo|insert)|^(?:my.?)?(?:pass(?:word|wd)?|pwd?|secret|token)$",
    re.IGNORECASE,
)
# A variable, a template, a pattern, or the place where the secret is kept.
_REFERENCE = re.compile(
    r"\$\{|^\$\(|\$\(\w+\)|^\$[\w.:]+$|\{[{%]|\{[\w.!:\[\]]*\}|%\(\w+\)|^%\w+%?$|^%[sd]\W|^[<\[{]"
    r"|\[\w-\w|\\[dswux]|://|^(?:arn|file|env|vault|urn|sha\d+):|^ENC[\[(]|^@\w+@$"
    r"|^[\w.]+\(\)|^\(\w+\)|^[,;)]|^\+[\w.]+[),;]|,\w{1,3}=\(?\w[,.\[]"
)
_PATH = re.compile(r"~?[\w.@-]*(?:/[\w.@-]*)+|[\w@-]+(?:\.[\w@-]+)+")
_VERSION = re.compile(r"[v^~=<>]*\d+(?:[:.]\d+){2}[\w.+~-]*|[\d.,:_+-]+")
_SERIES = re.compile(r"abcde|01234|12345|(\w)\1{5}", re.IGNORECASE)
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_UNSPEAKABLE = re.compile(r"[^aeiouy]{5}|^[^aeiouy]+$|q[^ul]|j[^aeiousw]|[^aeiou]{2}[jqxz]")


def names_a_secret(value: str) -> bool:
    return bool(re.search(r"passw|secret|token|credential|key", value, re.IGNORECASE))


def is_placeholder(value: str) -> bool:
    return bool(_PLACEHOLDER.search(value) or _REFERENCE.search(value))


def _may_be_secret(value: str) -> bool:
    plain = len(value) >= 8 and value.isascii() and " " not in value
    return plain and not (is_placeholder(value) or _VERSION.fullmatch(value))


def is_generated(value: str) -> bool:
    """Little of it reads as words, as in hexadecimal, base64 or a password manager's output."""
    if not _may_be_secret(value) or _SERIES.search(value):
        return False
    if re.fullmatch(r"[0-9a-f]{16,}", value, re.IGNORECASE):
        return True
    pieces = _PIECE.findall(value)
    # Words in capitals are words only in a name that is all capitals.
    shouted = value.isupper()
    in_words = sum(
        len(piece)
        for piece in pieces
        if len(piece) >= 3
        and (piece[-1].islower() or (shouted and piece.isalpha()))
        and not _UNSPEAKABLE.search(piece.lower())
    )
    # A name has separators between its pieces; generated text just changes case, or to digits.
    runs = re.findall(r"[^-_./:,|]+", value)
    length = sum(map(len, runs))
    jumbled = len(pieces) - len(runs) >= length / 5 or max(map(len, pieces), default=0) >= 12
    return length >= 8 and jumbled and in_words < 0.6 * length


def is_chosen(value: str) -> bool:
    """A person's password: words with a digit or a sign, or three words or more."""
    if not _may_be_secret(value) or names_a_secret(value) or _PATH.fullmatch(value):
        return False
    if re.search(r"[(\[|,;=]", value) or not re.search("[a-z]", value):
        return False  # an expression, or a constant's name
    return bool(re.search(r"[\d@#$%^&]|[!*?]\w|\w-\w+-\w", value))
