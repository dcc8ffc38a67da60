"""Sizes as people write and read them."""

import re

_UNITS = {"": 1, "k": 1000, "m": 1000**2, "g": 1000**3, "t": 1000**4}
_UNITS |= {"ki": 1024, "mi": 1024**2, "gi": 1024**3, "ti": 1024**4}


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
