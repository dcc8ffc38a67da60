"""Getting a page ready for an engine. A clean, upright scan is only looked at, never changed."""

import math
from collections.abc import Callable

from PIL import Image, ImageChops

from podbake.runtime.pages._blots import around, find_blots, overlap, widened, within
from podbake.runtime.pages._grids import Grid, find_grids, frames
from podbake.runtime.pages._layout import CellPlan, Layout, Style, TablePlan, printed
from podbake.runtime.pages._light import in_grey, level_at, sampled, stretched, with_dark_panels
from podbake.runtime.pages._pose import line_angle, looks_upside_down
from podbake.runtime.pages._survey import Survey, content_of, pale_phrases, stray_letters, survey

# Heights of a small letter in pixels: outside the first two, the page is scaled to the third.
_SMALL, _LARGE, _BEST = 10, 44, 20
# Degrees of skew that are left alone. A table's rules need a straighter page than lines do.
_LEVEL, _LEVEL_FOR_RULES = 1.0, 0.2
Redraw = Callable[[float], Image.Image]  # a PDF's page, that many times larger


def prepare(
    bitmap: Image.Image, redraw: Redraw | None, style: Style, pixels: int, turn: int = 0
) -> tuple[Image.Image, Layout]:
    """The page upright and fit to read, turned by `turn` degrees more than seems right.

    `pixels` bounds any enlargement.
    """
    grey = in_grey(bitmap)
    seen = survey(grey)
    angle, letter = line_angle(seen.blots)
    zoom = _zoom(letter, pixels / math.prod(grey.size)) if style == "lines" else 1
    if zoom != 1:
        size = (max(1, round(grey.width * zoom)), max(1, round(grey.height * zoom)))
        if redraw and zoom > 1:
            grey = in_grey(redraw(zoom))
        else:
            grey = grey.resize(size, Image.Resampling.LANCZOS, reducing_gap=2)
        zoom = max(grey.size) / max(bitmap.size)
    ruled = style == "lines" and letter and frames(seen.blots, letter)
    angle = _worth_turning(angle, grey.size, pixels, _LEVEL_FOR_RULES if ruled else _LEVEL)
    if angle % 90 and seen.paper.uneven:  # or the corners that turning adds would be edges
        grey = survey(grey).even if zoom != 1 else seen.even
    grey = _turned(grey, angle)
    if seen.paper.uneven or any(
        b.width > 60 and b.height > 16 and b.fill > 0.4 for b in seen.blots
    ):
        grey = with_dark_panels(grey)
    if grey is not seen.paper.grey:
        seen = survey(grey)
    hanging = looks_upside_down(seen.phrases, seen.blots, seen.ink)
    # A layout model may give no confidence by which to undo a wrong guess, so it is asked first.
    if hanging and (style == "lines" or angle > 45):
        turn, hanging = turn + 180, False
    if turn % 360:
        angle, seen = angle + turn, survey(_turned(grey, turn))
    layout = Layout(
        zoom=zoom,
        angle=round(180 - (180 - angle) % 360, 1),
        content=content_of(seen),
        faint=seen.faint,
        hanging=hanging,
        letter=seen.letter,
        phrases=printed(seen.phrases),
    )
    if style == "layout":
        return _turned(bitmap, angle), layout
    layout["pale"], layout["strays"] = printed(pale_phrases(seen)), stray_letters(seen)
    if seen.phrases and not seen.faint and (inked := seen.pale.getbbox()):
        layout["extent"] = within(widened(inked, round(4 * seen.letter)), seen.ink.size)
    grey, layout["tables"] = _without_rules(seen)
    if seen.faint:
        grey = stretched(seen.even if grey is seen.grey else grey, seen.darkest, seen.white)
    # Colour is kept for the engines that use it, unless the page had to be changed.
    unchanged = bitmap.mode != "L" and not angle and grey == bitmap.convert("L")
    return bitmap if unchanged else grey, layout


def _zoom(letter: float, room: float) -> float:
    if letter > _LARGE:
        return 1.2 * _BEST / letter
    zoom = min(_BEST / letter, math.sqrt(room)) if 0 < letter < _SMALL else 1
    return zoom if zoom > 1.2 else 1


def _worth_turning(angle: float, size: tuple[int, int], pixels: int, level: float) -> float:
    """Only the quarter turn, if the skew is slight or the straightened page would be too large."""
    quarter = 90 * (angle > 45)
    added = (size[0] ** 2 + size[1] ** 2) * abs(math.sin(math.radians(2 * angle))) / 2
    return quarter if abs(angle - quarter) < level or added > pixels else angle


def _turned(bitmap: Image.Image, angle: float) -> Image.Image:
    if not angle % 360:
        return bitmap
    paper = tuple(level_at(band.histogram(), 0.7) for band in sampled(bitmap, 8).split())
    return bitmap.rotate(angle, Image.Resampling.BICUBIC, expand=True, fillcolor=paper)


def _without_rules(seen: Survey) -> tuple[Image.Image, list[TablePlan]]:
    grey, tables = seen.grey, []
    for grid in find_grids(seen.ink, seen.blots, seen.letter) if seen.phrases else ():
        if cells := _printed_cells(grid, seen):
            grey = grey.copy() if grey is seen.grey else grey
            paper = level_at(grey.crop(within(grid.box, grey.size)).histogram(), 0.6)
            grey.paste(paper, grid.box, grid.rules)
            tables.append(TablePlan(box=grid.box, cells=cells))
    return grey, tables


def _printed_cells(grid: Grid, seen: Survey) -> list[CellPlan]:
    """Each with the box of its print. No cells for a chart's grid, or one with pictures."""
    letter, ink = seen.letter, ImageChops.subtract(seen.ink.crop(grid.box), grid.rules)
    cells, drawn, written = [], 0, 0
    for cell in grid.cells:
        x, y = cell.box[:2]
        left, top, right, bottom = (edge - grid.box[at % 2] for at, edge in enumerate(cell.box))
        blots = find_blots(ink.crop((left, top, right, bottom)))
        drawn += sum(blot.area for blot in blots if blot.height > 5 * letter)
        written += sum(blot.area for blot in blots)
        box = None
        if marks := [b for b in blots if max(b.width, b.height) >= 0.4 * letter and b.height > 1]:
            left, top, right, bottom = around(marks)
            near = (
                left - round(letter),
                top - round(letter / 2),
                right + round(letter),
                bottom + 3,
            )
            left, top, right, bottom = around(b for b in blots if overlap(b.box, near))
            box = (x + left, y + top, x + right, y + bottom)
        cells.append(CellPlan(row=cell.row, columns=cell.columns, rows=cell.rows, box=box, text=""))
    phrases = sum(overlap(around(phrase), grid.box) for phrase in seen.phrases)
    filled = sum(cell["box"] is not None for cell in cells)
    return cells if phrases >= max(2, filled / 10) and drawn < written / 5 else []
