"""Making print dark on even paper, whatever shadow, highlighter or dark band it lay under."""

import math
from itertools import accumulate

from PIL import Image, ImageChops, ImageMath

from podbake.runtime.pages._blots import (
    Rect,
    around,
    closed,
    darker_than,
    find_blots,
    find_phrases,
    grown,
    widened,
    within,
)

_CELL = 4  # pixels to one of the paper's map
_BLACK = 0.25  # of the paper's white; anything darker is ink, however broad
_SHADED = 0.82


def level_at(histogram: list[int], share: float) -> int:
    """The grey level that this share of the pixels is no lighter than."""
    wanted = sum(histogram) * share
    return next(level for level, total in enumerate(accumulate(histogram)) if total >= wanted)


def sampled(grey: Image.Image, step: int = 3) -> Image.Image:
    size = (math.ceil(grey.width / step), math.ceil(grey.height / step))
    return grey.resize(size, Image.Resampling.NEAREST)


class Paper:
    """The tone of the paper under each part of a page, as if nothing were printed on it."""

    def __init__(self, grey: Image.Image) -> None:
        self.grey = grey
        # 3 mm of A4: broader than a stroke of print, narrower than one of a highlighter.
        side = max(20, math.sqrt(grey.width * min(grey.height, 2 * grey.width)) / 80)
        self._tones = closed(sampled(grey.reduce(2), _CELL // 2), round(side / _CELL))
        levels = self._tones.histogram()
        self.white = max(1, level_at(levels, 0.95))
        shaded = sum(levels[round(self.white * _BLACK) : round(self.white * _SHADED)])
        self.uneven = shaded * _CELL**2 > 4 * side**2

    def shades(self, box: Rect) -> bool:
        left, top, right, bottom = (edge // _CELL for edge in box)
        levels = self._tones.crop((left, top, max(right, left + 1), max(bottom, top + 1)))
        return level_at(levels.histogram(), 0.05) < self.white * _SHADED

    def evened(self) -> Image.Image:
        """The page with its paper white all over."""
        # Shade is spread by a cell, or its edge would be left as a line.
        tones = ImageChops.invert(grown(ImageChops.invert(self._tones), 1, 1))
        floor = max(1, round(self.white * _BLACK))
        gain = tones.point([min(255, round(32 * 255 / max(v, floor))) for v in range(256)])
        gain = gain.resize(self.grey.size, Image.Resampling.BILINEAR)
        even: Image.Image = ImageMath.lambda_eval(
            lambda given: given["grey"] * given["gain"] / 32, grey=self.grey, gain=gain
        )
        return even.convert("L")


def stretched(grey: Image.Image, ink: float, paper: float) -> Image.Image:
    """With `ink` black and `paper` white, whichever of them is the lighter."""
    levels = (round(255 * (level - ink) / (paper - ink)) for level in range(256))
    return grey.point([min(255, max(0, level)) for level in levels])


def in_grey(bitmap: Image.Image) -> Image.Image:
    """With print in a light colour, such as yellow, as dark as it is vivid; and dark on light."""
    grey = bitmap if bitmap.mode == "L" else bitmap.convert("L")
    if bitmap.mode != "L" and _vivid(sampled(bitmap, 4)).getbbox():
        vivid = _vivid(bitmap)
        for phrase in find_phrases(find_blots(vivid)):
            box = within(widened(around(phrase), phrase[0].height), grey.size)
            # A highlighter's strokes have print under them.
            if level_at(grey.crop(around(phrase)).histogram(), 0.01) > 128:
                grey.paste(0, box, vivid.crop(box))
    small = sampled(grey, 8)
    if level_at(small.histogram(), 0.5) < 128 and (tones := _reversed_tones(grey)):
        return stretched(grey, *tones)
    return grey


def _vivid(colour: Image.Image) -> Image.Image:
    red, green, blue = colour.split()
    darkest = ImageChops.darker(ImageChops.darker(red, green), blue)
    mask = ImageChops.subtract(colour.convert("L"), darkest)
    return mask.point([255 * (level > 100) for level in range(256)])


def with_dark_panels(grey: Image.Image) -> Image.Image:
    """Bands and panels with light print, turned dark on light. The same image if there are none."""
    cells = grey.reduce(_CELL)
    white = level_at(cells.histogram(), 0.999)
    result = grey
    for blot in find_blots(darker_than(cells, 0.75 * white)):
        if blot.height < 5 or blot.width < max(15, blot.height / 2) or blot.fill < 0.65:
            continue
        left, top, right, bottom = (edge * _CELL for edge in blot.box)
        inner = grey.crop((left + _CELL, top + _CELL, right - _CELL, bottom - _CELL))
        if tones := _reversed_tones(inner):
            result = grey.copy() if result is grey else result
            # Its rim goes too, or it would frame the print.
            result.paste(white, (left - _CELL, top - _CELL, right + _CELL, bottom + _CELL))
            turned = stretched(inner, *tones).point(lambda level: level * white // 255)
            result.paste(turned, (left + _CELL, top + _CELL))
    return result


def _reversed_tones(panel: Image.Image) -> tuple[int, int] | None:
    """The levels of print and ground, if this is one even tone with thin, lighter marks on it."""
    levels = panel.histogram()
    ground, pixels = level_at(levels, 0.5), sum(levels)
    even = sum(levels[max(0, ground - 20) : ground + 21])
    lighter, darker = sum(levels[ground + 45 :]), sum(levels[: max(0, ground - 45)])
    if even < 0.55 * pixels or lighter < max(0.005 * pixels, 4 * darker):
        return None
    dark = darker_than(panel, ground + 45)
    marks = find_blots(ImageChops.invert(dark))
    letters = [mark for mark in marks if mark.height >= 5 and not mark.solid]
    # Not a slip of paper on a dark desk, nor the counters of one bold letter.
    if len(letters) < 3 or max(mark.area for mark in marks) > lighter / 2:
        return None
    return ground + 45 + level_at(levels[ground + 45 :], 0.8), ground
