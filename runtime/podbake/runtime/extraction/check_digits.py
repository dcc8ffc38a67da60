"""JSON Schema formats for codes that carry a check digit."""

import re
from importlib import import_module
from itertools import combinations

_MODULES = {
    "codice-fiscale": "stdnum.it.codicefiscale",
    "partita-iva": "stdnum.it.iva",
    "iban": "stdnum.iban",
}
_LONGEST_CODE = 34
_LOOKALIKES = dict(zip("OILSBZG015826", "0115826OISBZG", strict=True))


def format_named(name: object) -> str | None:
    """The check-digit format that this names, however it is spelled."""
    spelled = re.sub(r"[\s_]", "-", str(name).lower())
    return spelled if spelled in _MODULES else None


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
