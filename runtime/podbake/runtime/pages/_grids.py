"""Ruled tables on a straight page: where their rules and their cells are."""

import re
from itertools import pairwise
from typing import NamedTuple

from PIL import Image, ImageChops

from podbake.runtime.pages._blots import Blot, Rect, around, grown, opened, overlap, widened

_MOST_CELLS = 5000


class Cell(NamedTuple):
    box: Rect
    row: int
    columns: int = 1  # that it spans
    rows: int = 1


class Grid(NamedTuple):
    box: Rect
    cells: list[Cell]  # row by row
    rules: Image.Image  # a mask the size of `box`


def frames(blots: list[Blot], letter: float) -> list[Blot]:
    """Marks that are large and mostly empty, as a table's joined rules are."""
    return [b for b in blots if b.width > 8 * letter and b.height > 4 * letter and b.fill < 0.3]


def find_grids(ink: Image.Image, blots: list[Blot], letter: float) -> list[Grid]:
    """`letter` is the height of the page's letters. Of grids within grids, the inner ones."""
    grids: list[Grid] = []
    boxes = [blot.box for blot in frames(blots, letter)] + _stacks_of_rules(blots, letter)
    for box in sorted(boxes, key=lambda box: (box[2] - box[0]) * (box[3] - box[1])):
        if not any(overlap(box, grid.box) for grid in grids) and (grid := _grid(ink, box, letter)):
            grids.append(grid)
    return grids


def _stacks_of_rules(blots: list[Blot], letter: float) -> list[Rect]:
    """Tables that are ruled only across: three or more rules of one length, close together."""
    stacks: list[list[Blot]] = []
    rules = (blot for blot in blots if blot.width > 15 * letter and blot.height < letter)
    for rule in sorted(rules, key=lambda rule: rule.top):
        for stack in stacks[-4:]:
            last = stack[-1]
            flush = abs(rule.left - last.left) + abs(rule.right - last.right) < 2 * letter
            if flush and rule.top - last.bottom < 9 * letter:
                stack.append(rule)
                break
        else:
            stacks.append([rule])
    return [around(stack) for stack in stacks if len(stack) >= 3]


def _spans(mask: Image.Image, *, down: bool, share: float) -> list[tuple[int, int]]:
    """The stretches, down or across a mask, in which it is set for more than that share."""
    profile = mask.reduce((mask.width, 1) if down else (1, mask.height))
    marked = profile.point([level > 255 * share for level in range(256)]).tobytes()
    return [run.span() for run in re.finditer(rb"\x01+", marked)]


def _borders(spans: list[tuple[int, int]], length: int, letter: float) -> list[int]:
    """The middles of rules, with double ones as one, and with both ends."""
    borders = [0]
    for start, end in spans:
        if borders[-1] + 1.2 * letter < (middle := (start + end) // 2) < length - 1.2 * letter:
            borders.append(middle)
    return [*borders, length]


def _grid(page_ink: Image.Image, box: Rect, letter: float) -> Grid | None:
    box = widened(box, 2)
    ink = page_ink.crop(box)
    level = opened(grown(ink, 0, 1), round(5 * letter), 1)
    plumb = opened(grown(ink, 1, 0), 1, round(2.6 * letter))
    rules = grown(ImageChops.lighter(level, plumb), 1, 1)
    ys = _borders(_spans(level, down=True, share=0.25), ink.height, letter)
    xs = _borders(_spans(plumb, down=False, share=0.25), ink.width, letter)
    if not (ruled_down := len(xs) > 2):
        # Columns are parted by gutters that no row's print crosses.
        columns = _spans(ImageChops.subtract(ink, rules), down=False, share=0)
        gutters = [(a[1], b[0]) for a, b in pairwise(columns) if b[0] - a[1] > 2 * letter]
        xs = _borders(gutters, ink.width, letter)
    heights = sorted(b - a for a, b in pairwise(ys))
    if len(xs) < 3 or len(ys) < 3 or len(xs) * len(ys) > _MOST_CELLS:
        return None
    if heights[(len(heights) - 1) // 2] > 15 * letter:  # the frames of a page's layout
        return None
    slack = max(3, round(letter / 3))

    def parted_across(column: int, row: int) -> bool:
        strip = plumb.crop((xs[column] - slack, ys[row], xs[column] + slack, ys[row + 1]))
        return not ruled_down or sum(strip.getprojection()[1]) > strip.height / 2

    def parted_down(column: int, row: int) -> bool:
        strip = level.crop((xs[column], ys[row] - slack, xs[column + 1], ys[row] + slack))
        return sum(strip.getprojection()[0]) > strip.width / 2

    cells, taken = [], set()
    for row in range(len(ys) - 1):
        for column in range(len(xs) - 1):
            if (column, row) in taken:
                continue
            right, foot = column + 1, row + 1
            while right < len(xs) - 1 and (right, row) not in taken:
                if parted_across(right, row):
                    break
                right += 1
            while foot < len(ys) - 1 and not any(
                parted_down(c, foot) for c in range(column, right)
            ):
                foot += 1
            taken |= {(c, r) for c in range(column, right) for r in range(row, foot)}
            place = (box[0] + xs[column], box[1] + ys[row], box[0] + xs[right], box[1] + ys[foot])
            cells.append(Cell(place, row, right - column, foot - row))
    return Grid(box, cells, rules) if len(cells) >= 4 else None
