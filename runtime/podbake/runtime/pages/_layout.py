"""What a renderer tells of a page beside its bitmap, and the order that lines are read in."""

from collections.abc import Iterable, Sequence
from typing import Literal, TypedDict

from podbake.runtime.pages._blots import Phrase, Rect, around

# "lines" engines get an evened grey page; "layout" ones the page as it is, only straightened.
Style = Literal["lines", "layout"]
# "marks" are specks, drawings and photographs; "nothing" is at most holes, edges and rules.
Content = Literal["print", "marks", "nothing"]
Print = tuple[Rect, int]  # where some is, and how many letters


class Piece(TypedDict):
    text: str
    box: Rect


class CellPlan(TypedDict):
    row: int
    columns: int
    rows: int
    box: Rect | None  # of its print
    text: str  # from a text layer


class TablePlan(TypedDict):
    box: Rect
    cells: list[CellPlan]


class Layout(TypedDict, total=False):
    """Boxes are in pixels of the upright bitmap."""

    frame: tuple[int, int]  # the size of the page as it is displayed
    size: tuple[int, int]  # of the upright bitmap, which a text layer may leave unsent
    zoom: float  # its pixels to one of the frame's
    angle: float
    content: Content
    faint: bool
    hanging: bool  # its letters look upside down, but it was left so
    letter: float  # their height
    phrases: list[Print]
    pale: list[Print]  # these may be the other side's
    extent: Rect  # of all ink; blank margins cost an engine more than the survey did
    strays: list[Rect]  # letters that are in no phrase
    tables: list[TablePlan]
    pictures: list[Rect]
    lines: list[Piece]  # the PDF's own text, if that stands in for OCR
    rejected: str  # why it does not
    xfa: bool
    damaged: bool  # a picture on it is


def printed(phrases: Iterable[Phrase]) -> list[Print]:
    return [(around(phrase), len(phrase)) for phrase in phrases]


def place_among(boxes: Sequence[Sequence[float]], box: Sequence[float]) -> int | None:
    """Where a line belongs in reading order: before the first one below it in its column."""
    for at, (left, top, right, bottom) in enumerate(boxes):
        if 2 * top > box[1] + box[3] and bottom > box[3] and left < box[2] and box[0] < right:
            return at
    return None
