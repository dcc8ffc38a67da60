"""The numbers and dates that a text spells, in Italian and English conventions."""

import re
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal

Span = tuple[int, int]

_MONTH_NAMES = (
    "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
    "january february march april may june july august september october november december",
)
_MONTHS = {
    spelling: number
    for names in _MONTH_NAMES
    for number, name in enumerate(names.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th|°|º)?"
_MONTH = rf"(?P<month>(?a:{'|'.join(_MONTHS)}))\.?"
_WORDED_DATES = (
    re.compile(rf"\b{_DAY}[\s-]+(?:of\s+)?{_MONTH}[\s,-]+(?P<year>\d{{4}})\b", re.IGNORECASE),
    re.compile(rf"\b{_MONTH}\s+{_DAY},?\s+(?P<year>\d{{4}})\b", re.IGNORECASE),
)
_NUMERIC_DATE = re.compile(r"(?<!\d)(\d{4}|\d\d?) ?([./-]) ?(\d\d?) ?\2 ?(\d{4}|\d\d?)(?!\d)")
_NUMBER = re.compile(r"(?<!\d)\d+(?:[.,'’]\d+)*")
_SPACED_NUMBER = re.compile(r"(?<![\d.,])\d{1,3}(?:[ \u00a0\u202f]\d{3})+(?:[.,]\d+)?(?!\d)")


def dates_in(text: str) -> dict[str, list[Span]]:
    """By ISO date. 03/04/2031 stands for both of its readings."""
    found: dict[str, list[Span]] = defaultdict(list)
    for pattern in _WORDED_DATES:
        for match in pattern.finditer(text):
            month = _MONTHS[match["month"].lower()]
            found[f"{match['year']}-{month:02}-{int(match['day']):02}"].append(match.span())
    for match in _NUMERIC_DATE.finditer(text):
        for date in set(_numeric_dates(match[1], match[3], match[4])):
            found[date].append(match.span())
    return dict(found)


def _numeric_dates(first: str, second: str, third: str) -> Iterator[str]:
    if len(first) == 4:
        yield f"{first}-{second:0>2}-{third:0>2}"
        return
    for year in [f"19{third}", f"20{third}"] if len(third) == 2 else [third]:
        yield f"{year}-{second:0>2}-{first:0>2}"
        yield f"{year}-{first:0>2}-{second:0>2}"


def numbers_in(text: str) -> dict[Decimal, list[Span]]:
    """By magnitude. 1.250 stands for both 1250 and 1.25."""
    found: dict[Decimal, list[Span]] = defaultdict(list)
    for pattern in (_NUMBER, _SPACED_NUMBER):
        for match in pattern.finditer(text):
            for number in number_readings(match[0]):
                found[number].append(match.span())
    return dict(found)


def number_readings(spelled: str) -> set[Decimal]:
    readings = set()
    for point, group in ((".", ","), (",", ".")):
        whole = rf"\d+|[1-9]\d{{0,2}}(?:[{group}'’\s]\d{{3}})+"
        if match := re.fullmatch(rf"({whole})(?:[{point}](\d+))?", spelled):
            digits = re.sub(r"\D", "", match[1])
            readings.add(Decimal(f"{digits}.{match[2] or 0}"))
    return readings
