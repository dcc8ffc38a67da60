"""Text for people: sizes, counts, globs, suggestions, and what must stay out of a message."""

import difflib
import re
from collections.abc import Iterable
from itertools import starmap

_UNITS = {"": 1, "k": 1000, "m": 1000**2, "g": 1000**3, "t": 1000**4}
_UNITS |= {"ki": 1024, "mi": 1024**2, "gi": 1024**3, "ti": 1024**4}
_GLOB_TOKENS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_USER_INFO = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"(://[^\s?]*)\?[^\s`'\")]*")


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([kmgt]i?)?b?", text.strip().lower())
    if not match:
        raise ValueError(f'"{text}" is not a size such as "800 MB" or "1.5 GiB"')
    return round(float(match[1]) * _UNITS[match[2] or ""])


def format_size(size: float) -> str:
    for unit, factor, digits in (("GB", 1e9, 2), ("MB", 1e6, 1), ("kB", 1e3, 1)):
        if abs(size) >= factor:
            return f"{size / factor:.{digits}f} {unit}"
    return f"{size:.0f} B"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def closest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The choice that a misspelt word most likely means."""
    return next(iter(difflib.get_close_matches(word.lower()[:100], list(choices), 1, cutoff)), None)


def printable(text: str, keep: str = "\t\n") -> str:
    """Others' text with its control characters escaped, so that it cannot drive a terminal."""
    return "".join(
        c if c.isprintable() or c in keep else c.encode("unicode_escape").decode() for c in text
    )


def redact(text: str) -> str:
    """The text without the user, password and query of any address in it."""
    return _QUERY.sub(r"\1", _USER_INFO.sub("***@", text))


def glob_pattern(globs: Iterable[str], *, classes: bool = False) -> re.Pattern[str]:
    """Matches a path that any glob names, or that lies in a folder that one names.

    * and ? stay within a name; ** crosses folders. With `classes`, [a-z] is one of those.
    """
    special = r"(\*\*/|\*\*|\*|\?" + r"|\[[!^]?[\w.-]+\]" * classes + ")"

    def translated(position: int, part: str) -> str:
        return _GLOB_TOKENS.get(part, part.replace("[!", "[^")) if position % 2 else re.escape(part)

    parts = (re.split(special, glob.removeprefix("./").rstrip("/")) for glob in globs)
    alternatives = ("".join(starmap(translated, enumerate(each))) for each in parts)
    return re.compile(f"(?:{'|'.join(alternatives) or '(?!)'})(?:/|\\Z)", re.DOTALL)
