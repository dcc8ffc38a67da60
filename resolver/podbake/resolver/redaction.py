"""Keeping credentials out of messages."""

import re

_USER_INFO = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"(://[^\s?]*)\?[^\s`'\")]*")


def redact(text: str) -> str:
    """The text without the user, password and query of any address in it."""
    return _QUERY.sub(r"\1", _USER_INFO.sub("***@", text))
