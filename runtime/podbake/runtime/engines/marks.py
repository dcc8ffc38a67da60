"""Which labels mean a stamp or a signature, and when two findings are the same thing."""

from collections.abc import Iterable
from typing import Literal

from podbake.runtime.results import Box, Mark, Region

MarkType = Literal["stamp", "signature"]

_SIGNATURE = ("sign", "firma", "firme", "autograph", "autograf", "sottoscri")
_STAMP = ("stamp", "seal", "timbr", "sigill", "bollo", "bolli")
# Layout models have no class for a stamp, and report one as a picture.
_PICTURE = ("figur", "image", "immagin", "graphic", "picture")
# These hold a marker, but are text: "figure_title", "Timestamp".
_TEXT = ("caption", "title", "didascalia", "timestamp", "design", "assign", "stampa")
_SAME_THING = 0.5


def _holds(label: str, markers: Iterable[str]) -> bool:
    return any(marker in label.lower() for marker in markers)


def _named_type(label: str) -> MarkType | None:
    if _holds(label, _SIGNATURE):
        return "signature"
    return "stamp" if _holds(label, _STAMP) else None


def _layout_type(label: str) -> MarkType | None:
    if _holds(label, _TEXT):
        return None
    return _named_type(label) or ("stamp" if _holds(label, _PICTURE) else None)


def layout_marks(regions: Iterable[Region], page: int) -> list[Mark]:
    """By the regions' labels, never by the page's words: "firma" in a sentence is no signature."""
    return [_mark(r, kind, "layout", page) for r in regions if (kind := _layout_type(r.label))]


def detector_marks(findings: Iterable[Region], page: int) -> list[Mark]:
    return [_mark(f, _named_type(f.label) or "stamp", "detector", page) for f in findings]


def _mark(region: Region, kind: MarkType, source: Literal["layout", "detector"], page: int) -> Mark:
    return Mark(**region.model_dump(), type=kind, source=source, page=page)


def without_duplicates(marks: Iterable[Mark]) -> list[Mark]:
    """One mark for each thing, from the top of the page; the detector's word goes first."""
    kept: list[Mark] = []
    for mark in sorted(marks, key=lambda mark: (mark.source != "detector", -(mark.conf or 0))):
        if not any(_repeats(mark, other) for other in kept):
            kept.append(mark)
    return sorted(kept, key=lambda mark: (mark.bbox[1], mark.bbox[0]))


def _repeats(mark: Mark, kept: Mark) -> bool:
    # People sign across stamps, so those are two things; but a bare picture may be either.
    guessed = mark.source == "layout" and _named_type(mark.label) is None
    return (mark.type == kept.type or guessed) and _overlap(mark.bbox, kept.bbox) > _SAME_THING


def _overlap(one: Box, other: Box) -> float:
    """The share of the smaller box that lies in the other."""
    width = min(one[2], other[2]) - max(one[0], other[0])
    height = min(one[3], other[3]) - max(one[1], other[1])
    if width <= 0 or height <= 0:
        return 0.0
    return width * height / min((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in (one, other))
