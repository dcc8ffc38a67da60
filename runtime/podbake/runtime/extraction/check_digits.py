"""JSON Schema formats for codes that carry a check digit."""

import re
from importlib import import_module
from itertools import combinations

from podbake.core.text import closest

_MODULES = {
    "codice-fiscale": "stdnum.it.codicefiscale",
    "partita-iva": "stdnum.it.iva",
    "iban": "stdnum.iban",
}
_BY_LETTERS = {name.replace("-", ""): name for name in _MODULES}
_LONGEST_CODE = 34
_LOOKALIKES = dict(zip("OILSBZG015826", "0115826OISBZG", strict=True))


def format_named(name: object) -> str | None:
    """The check-digit format that this names, however it is spelled."""
    return _BY_LETTERS.get(re.sub(r"[\s_-]", "", str(name).lower()))


def format_meant(name: object) -> str | None:
    """The format that this is a misspelling of."""
    return None if format_named(name) else closest(str(name), _MODULES, cutoff=0.8)


def is_valid(format_name: str, code: str) -> bool:
    return bool(import_module(_MODULES[format_name]).is_valid(code))


def suggest(format_name: str, code: str) -> str | None:
    """The only valid code that is one or two look-alikes (O for 0, S for 5) from this one."""
    compact = re.sub(r"[\s.-]", "", code).upper()
    if len(compact) > _LONGEST_CODE:
        return None
    doubtful = [place for place, character in enumerate(compact) if character in _LOOKALIKES]
    for count in (1, 2):
        candidates = (
            "".join(_LOOKALIKES[c] if place in places else c for place, c in enumerate(compact))
            for places in combinations(doubtful, count)
        )
        if valid := [candidate for candidate in candidates if is_valid(format_name, candidate)]:
            return valid[0] if len(valid) == 1 else None
    return None
