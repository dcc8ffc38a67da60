"""Globs over paths: * and ? stay within a name, ** crosses folders."""

import re
from collections.abc import Iterable

_TOKENS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def glob_pattern(globs: Iterable[str]) -> re.Pattern[str]:
    """Matches a path that any of the globs names, or that lies in a folder that one names."""
    alternatives = (
        "".join(
            _TOKENS.get(part) or re.escape(part) for part in re.split(r"(\*\*/|\*\*|\*|\?)", glob)
        )
        for glob in (glob.removeprefix("./").rstrip("/") for glob in globs)
    )
    return re.compile(f"(?:{'|'.join(alternatives) or '(?!)'})(?:/|\\Z)", re.DOTALL)
