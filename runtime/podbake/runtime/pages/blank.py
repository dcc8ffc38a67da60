"""Whether a page holds anything to read.

Ink is judged against the page's own paper, so faint print counts; and by where it gathers, not
by how much there is, so one word counts and scattered dust does not. In doubt, a page is read.
"""

from itertools import accumulate
from typing import TypedDict

from PIL import Image

_MIN_CONTRAST = 14  # grey levels between paper and the faintest ink
_GRAIN_FACTOR = 5  # ink stands this many median deviations clear of the paper's grain
_CELLS = 200  # along the longer side; a cell of A4 is 1.5 mm, the size of a small letter
_INKED_CELL = 0.15  # the share of ink in a cell that a letter's strokes exceed
_PLAINLY_INKED = 0.005


class Ink(TypedDict):
    ink: float  # the share of pixels
    threshold: int  # grey levels from the paper
    blank: bool
    why: str


def _median(histogram: list[int]) -> int:
    half = sum(histogram) / 2
    return next(level for level, total in enumerate(accumulate(histogram)) if total >= half)


def _threshold(histogram: list[int], paper: int) -> int:
    deviations = [0] * 256
    for level, count in enumerate(histogram):
        deviations[abs(level - paper)] += count
    # The cap keeps a photograph or a shaded scan, all deviation, from hiding its ink.
    return min(max(_MIN_CONTRAST, _GRAIN_FACTOR * _median(deviations)), 48)


def measure_ink(bitmap: Image.Image) -> Ink:
    # Every third row and column tells the paper's tone and grain at a ninth of the cost.
    size = (bitmap.width // 3 + 1, bitmap.height // 3 + 1)
    histogram = bitmap.resize(size, Image.Resampling.NEAREST).convert("L").histogram()
    paper = _median(histogram)
    threshold = _threshold(histogram, paper)
    is_ink = [abs(level - paper) > threshold for level in range(256)]
    share = sum(n for n, inked in zip(histogram, is_ink, strict=True) if inked) / sum(histogram)
    blank = False
    if share < _PLAINLY_INKED:
        mask = bitmap.convert("L").point([255 * inked for inked in is_ink])
        cells = mask.reduce(min(max(6, max(bitmap.size) // _CELLS), 12)).histogram()
        blank = not any(cells[round(255 * _INKED_CELL) :])
    why = "no mark as large as a letter" if blank else "inked"
    return Ink(ink=round(share, 6), threshold=threshold, blank=blank, why=why)
