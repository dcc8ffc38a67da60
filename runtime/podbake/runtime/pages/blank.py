"""Whether a page holds anything to read.

Ink is judged against the page's own paper, so faint print counts; and by where it gathers, not
by how much there is, so one word counts and scattered dust does not. In doubt, a page is read.
"""

from itertools import accumulate
from typing import TypedDict

from PIL import Image, ImageChops

_MIN_CONTRAST = 14  # grey levels between paper and the faintest ink
_MAX_CONTRAST = 48  # beyond this, anything is ink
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


def _threshold(deviations: list[int]) -> int:
    # The cap keeps a photograph, all deviation, from passing for grainy paper.
    return min(max(_MIN_CONTRAST, _GRAIN_FACTOR * _median(deviations)), _MAX_CONTRAST)


def _share_beyond(threshold: int, deviations: list[int]) -> float:
    return round(sum(deviations[threshold + 1 :]) / sum(deviations), 6)


def measure_ink(bitmap: Image.Image) -> Ink:
    # Every third row and column, against one tone of paper, settles most pages in a millisecond.
    size = (bitmap.width // 3 + 1, bitmap.height // 3 + 1)
    levels = bitmap.resize(size, Image.Resampling.NEAREST).convert("L").histogram()
    paper, deviations = _median(levels), [0] * 256
    for level, count in enumerate(levels):
        deviations[abs(level - paper)] += count
    if (share := _share_beyond(_MAX_CONTRAST, deviations)) >= _PLAINLY_INKED:
        return Ink(ink=share, threshold=_MAX_CONTRAST, blank=False, why="inked")
    return _look_closely(bitmap.convert("L"))


def _look_closely(grey: Image.Image) -> Ink:
    """Each pixel against the paper around it, as a scan is seldom lit evenly."""
    cell = min(max(6, max(grey.size) // _CELLS), 12)
    paper = grey.reduce(8 * cell).resize(grey.size, Image.Resampling.BILINEAR)
    contrast = ImageChops.difference(grey, paper)
    deviations = contrast.histogram()
    threshold = _threshold(deviations)
    cells = contrast.point([255 * (level > threshold) for level in range(256)]).reduce(cell)
    blank = not any(cells.histogram()[round(255 * _INKED_CELL) :])
    why = "no mark as large as a letter" if blank else "inked"
    return Ink(ink=_share_beyond(threshold, deviations), threshold=threshold, blank=blank, why=why)
