"""${NAME} in a profile of format 2."""

import re
from collections.abc import Mapping

_REFERENCE = re.compile(r"\$\$(?=\{)|\$\{(\w+)\}")


def literal(text: str) -> str:
    """A template that gives just this text."""
    return text.replace("${", "$${")


def expand(template: str, values: Mapping[str, str], *, lenient: bool = False) -> str:
    """`$${` gives `${`. An unknown name raises KeyError, or if `lenient` is left for a shell."""

    def value(match: re.Match[str]) -> str:
        if not match[1]:
            return "$"
        return values.get(match[1], match[0]) if lenient else values[match[1]]

    return _REFERENCE.sub(value, template)
