"""How a page's print is turned, judged from where its letters lie."""

import math
from collections import Counter
from itertools import pairwise

from PIL import Image

from podbake.runtime.pages._blots import Blot, Phrase, chains, letter_height

_MOST_SKEW = 16  # degrees
_FEWEST_LETTERS = 12
_SAMPLE = 700


def _length(found: list[Phrase]) -> int:
    return sum(chain[-1].right - chain[0].left for chain in found)


def line_angle(blots: list[Blot]) -> tuple[float, float]:
    """Degrees clockwise (near 90 if the lines run up or down the page), and the letters' height."""
    across = chains(blots, tight=True)
    if _lies_level(across, len(blots)):
        return 0, letter_height(across)
    down = chains((blot.transposed() for blot in blots), tight=True)
    sideways = _length(down) > 1.5 * _length(across) and sum(map(len, down)) >= _FEWEST_LETTERS
    found = down if sideways else across
    return 90 - _skew(found) if sideways else _skew(found), letter_height(found)


def _lies_level(found: list[Phrase], marks: int) -> bool:
    """A quick test for the usual page: its marks are words, whose feet share few rows."""
    feet = Counter(blot.bottom for chain in found for blot in chain)
    fullest = sum(count for _, count in feet.most_common(max(1, feet.total() // 25)))
    return feet.total() > max(100, marks / 2) and fullest > 0.8 * feet.total()


def _skew(found: list[Phrase]) -> float:
    """The slope along which the letters' centres fall into the fewest rows."""
    letters = [blot for chain in found for blot in chain]
    if len(letters) < _FEWEST_LETTERS:
        return 0
    row = letter_height(found) / 2
    centres = [
        ((blot.left + blot.right) / 2 / row, (blot.top + blot.bottom) / 2 / row)
        for blot in letters[:: len(letters) // _SAMPLE + 1]
    ]

    def sharpness(degrees: float, fineness: int = 1) -> int:
        slope = math.tan(math.radians(degrees))
        rows = Counter([(y - x * slope) * fineness // 1 for x, y in centres])
        # With its neighbour, so that it does not matter where the rows' borders fall.
        return sum(count * (count + rows.get(at + 1, 0)) for at, count in rows.items())

    rough = max((step / 2 for step in range(-2 * _MOST_SKEW, 2 * _MOST_SKEW + 1)), key=sharpness)
    best = max((rough + step / 10 for step in range(-6, 7)), key=lambda each: sharpness(each, 4))
    # A few letters line up by chance at some slope or other.
    needed = 1.02 + 20 / len(letters)
    return round(best, 1) if sharpness(best, 4) > needed * sharpness(0, 4) else 0


def looks_upside_down(phrases: list[Phrase], blots: list[Blot], ink: Image.Image) -> bool:
    """By its dots and accents if it has enough, as Greek hangs below the line even when upright."""
    for right, wrong in (_accents(letter_height(phrases), blots, ink), _ascenders(phrases)):
        if (
            abs(right - wrong) > 3 * math.sqrt(right + wrong)
            and not 2 / 3 < right / (wrong or 0.1) < 1.5
        ):
            return wrong > right
    return False


def _accents(letter: float, blots: list[Blot], ink: Image.Image) -> tuple[int, int]:
    """How many small marks have ink just under them, and how many just over."""
    dots = [b for b in blots if letter / 8 <= b.height <= letter / 2 and b.width <= letter / 2]
    over = under = 0
    reach = math.ceil(0.45 * letter)
    for left, top, right, bottom, _ in dots[:: len(dots) // 200 + 1]:
        below = bool(ink.crop((left, bottom, right, bottom + reach)).getbbox())
        above = bool(ink.crop((left, top - reach, right, top)).getbbox())
        over, under = over + (below > above), under + (above > below)
    return over, under


def _ascenders(phrases: list[Phrase]) -> tuple[int, int]:
    """Latin letters rise above their neighbours far more often than they hang below them."""
    rising = hanging = 0
    for phrase in phrases:
        for one, other in pairwise(phrase):
            step = max(2, min(one.height, other.height) / 5)
            at_top, at_foot = abs(one.top - other.top), abs(one.bottom - other.bottom)
            rising += at_top >= step > at_foot
            hanging += at_foot >= step > at_top
    return rising, hanging
