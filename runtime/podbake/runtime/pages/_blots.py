"""What is inked on a page: its connected marks, and the phrases that letter-like marks make."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import islice, pairwise
from statistics import median
from typing import Any, NamedTuple

from PIL import Image, ImageChops

Rect = tuple[int, int, int, int]
_RUN = re.compile(rb"\xff\xff*")  # so spelled, the search skips ahead to the first byte
_MOST_RUNS = 300_000  # more is a halftone or noise, and is looked at from further away
_SMALLEST_LETTER = 4
_SOLID = 0.72  # the share of its box that a dot, a bar or a punched hole fills


class Blot(NamedTuple):
    """One connected mark."""

    left: int
    top: int
    right: int
    bottom: int
    area: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def fill(self) -> float:
        return self.area / (self.width * self.height)

    @property
    def solid(self) -> bool:
        return self.fill > _SOLID

    @property
    def box(self) -> Rect:
        return self.left, self.top, self.right, self.bottom

    def transposed(self) -> "Blot":
        return Blot(self.top, self.left, self.bottom, self.right, self.area)


Phrase = list[Blot]


def darker_than(grey: Image.Image, level: float) -> Image.Image:
    return grey.point([255 * (each < level) for each in range(256)])


def around(boxes: Iterable[Sequence[Any]]) -> Rect:
    lefts, tops, rights, bottoms, *_ = zip(*boxes, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def widened(box: Rect, margin: int) -> Rect:
    return box[0] - margin, box[1] - margin, box[2] + margin, box[3] + margin


def within(box: Sequence[float], size: Sequence[int]) -> Rect:
    """The whole pixels that a box covers on a bitmap of that size."""
    left, top, right, bottom = (min(max(0, edge), size[at % 2]) for at, edge in enumerate(box))
    return math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)


def overlap(one: Sequence[float], other: Sequence[float]) -> bool:
    return one[0] < other[2] and other[0] < one[2] and one[1] < other[3] and other[1] < one[3]


def _sweep(
    image: Image.Image, pick: Callable[..., Image.Image], across: int, down: int
) -> Image.Image:
    """The lightest or darkest of each window, by doubling: Pillow's rank filters are far slower."""
    for length, (x, y) in ((across, (1, 0)), (down, (0, 1))):
        span = 1
        while step := min(span, length - span):
            image = pick(image, image.crop((step * x, step * y, *image.size)))
            span += step
    return image


def _padded(image: Image.Image, x: int, y: int) -> Image.Image:
    return image.crop((-x, -y, image.width + x, image.height + y))


def closed(image: Image.Image, side: int) -> Image.Image:
    """Without whatever is dark and narrower than `side`."""
    lightest = _sweep(_padded(image, side - 1, side - 1), ImageChops.lighter, side, side)
    return _sweep(lightest, ImageChops.darker, side, side)


def opened(mask: Image.Image, across: int, down: int) -> Image.Image:
    """Only the parts of a mask in which a rectangle of that size fits."""
    cores = _sweep(_padded(mask, across - 1, down - 1), ImageChops.darker, across, down)
    return _sweep(cores, ImageChops.lighter, across, down)


def grown(mask: Image.Image, x: int, y: int) -> Image.Image:
    return _sweep(_padded(mask, x, y), ImageChops.lighter, 2 * x + 1, 2 * y + 1)


def find_blots(mask: Image.Image) -> list[Blot]:
    """By runs of pixels, so the time follows the amount of print, as an engine's does."""
    if not (inked := mask.getbbox()):
        return []
    x0, y0, x1, y1 = inked
    stride = x1 + 1 - x0  # a clear column ends each row's last run
    pixels = mask.crop((x0, y0, x1 + 1, y1)).tobytes()
    runs = list(map(re.Match.span, islice(_RUN.finditer(pixels), _MOST_RUNS)))
    if len(runs) == _MOST_RUNS:
        halved = find_blots(mask.reduce(2).point([255 * (v > 100) for v in range(256)]))
        return [Blot(2 * a, 2 * b, 2 * c, 2 * d, 4 * area) for a, b, c, d, area in halved]
    found: list[list[Any]] = []  # a Blot's fields, then the one that it was merged into
    # Runs are offsets into `pixels`, so the row above is `stride` back; `first` walks along it.
    owners: list[list[Any]] = []
    first = 0
    for start, end in runs:
        while runs[first][1] < start - stride:
            first += 1
        mine, at, last = None, first, end - stride
        while runs[at][0] <= last:
            other = owners[at]
            at += 1
            while other[5]:
                other = other[5]
            mine = other if mine is None or mine is other else _merged(mine, other)
        y, left = divmod(start, stride)
        right = left + end - start
        if mine is None:
            found.append(mine := [left, y, right, y + 1, 0, None])
        elif left < mine[0]:
            mine[0] = left
        if right > mine[2]:
            mine[2] = right
        mine[3] = y + 1
        mine[4] += end - start
        owners.append(mine)
    return [
        Blot(a + x0, b + y0, c + x0, d + y0, area) for a, b, c, d, area, into in found if not into
    ]


def _merged(one: list[Any], other: list[Any]) -> list[Any]:
    if one[4] < other[4]:
        one, other = other, one
    one[0], one[1] = min(one[0], other[0]), min(one[1], other[1])
    one[2], one[3] = max(one[2], other[2]), max(one[3], other[3])
    one[4] += other[4]
    other[5] = one
    return one


def chains(blots: Iterable[Blot], *, tight: bool = False) -> list[Phrase]:
    """Marks of like height that follow each other to the right; `tight` ones as in a word."""
    found: list[Phrase] = []
    last_on_row: dict[int, Phrase] = {}
    for blot in sorted(blots):
        left, top, right, bottom, _ = blot
        width, height = right - left, bottom - top
        if height < _SMALLEST_LETTER or width > 15 * height or height > 15 * width:
            continue
        chain = last_on_row.get((top + bottom) // 2)
        if chain:
            last = chain[-1]
            tall = last.height
            reach = 1.5 * max(height, tall)
            if tight:
                reach = 0.7 * max(min(width, height), min(last.width, tall))
            near = left - last.right <= reach
            if near and height * 2.2 < tall and left > last.right - tall:
                continue  # a stop or an accent
            if not (near and tall / 2.2 <= height <= tall * 2.2):
                chain = None
            elif min(bottom, last.bottom) - max(top, last.top) < min(height, tall) / 2:
                continue
        if not chain:
            found.append(chain := [])
        chain.append(blot)
        last_on_row.update(dict.fromkeys(range(top, bottom), chain))
    return [chain for chain in found if len(chain) >= 3]


def letter_height(phrases: Iterable[Phrase]) -> float:
    """In pixels, about that of a small x; 0 where there are no letters."""
    return median([blot.height for phrase in phrases for blot in phrase] or [0])


def find_phrases(blots: Iterable[Blot]) -> list[Phrase]:
    """On a straight page, the chains that sit on a line as print does and a texture does not."""
    return [chain for chain in chains(blots) if _is_print(chain)]


def _is_print(chain: Phrase) -> bool:
    height = letter_height([chain])
    slack = max(1, height / 10)
    level = sum(
        min(abs(a.bottom - b.bottom), abs(a.top - b.top)) <= slack for a, b in pairwise(chain)
    )
    solid = sum(blot.solid for blot in chain)
    return (
        height > _SMALLEST_LETTER and level >= 0.7 * (len(chain) - 1) and solid < 0.6 * len(chain)
    )
