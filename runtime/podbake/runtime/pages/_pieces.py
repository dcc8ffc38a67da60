"""Reading a page in pieces (strips, cells, missed print), and putting what was read in place."""

import html
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise
from statistics import covariance, median, variance

from PIL import Image

from podbake.runtime.pages._blots import Rect, around, overlap, widened, within
from podbake.runtime.pages._layout import Layout, Print, TablePlan, place_among
from podbake.runtime.pages._light import level_at, sampled, stretched
from podbake.runtime.results import Box, Line, Page, Point, Region, Table

_LONGEST_SIDE = 32_000  # tesseract's coordinates are 16-bit
_LONG_SIDE = 8000  # a narrow page past this is shrunk to nothing by engines with a fixed input
_SHEET_HEIGHT = 3000


def strips(bitmap: Image.Image) -> list[Rect]:
    """The whole bitmap, or parts of it that any engine can take, cut where there is least ink."""
    width, height = bitmap.size
    tall = height > _LONG_SIDE and height > 4 * width
    ys = _cuts(bitmap, max(3 * width, 2000) if tall else _LONGEST_SIDE, down=True)
    xs = _cuts(bitmap, _LONGEST_SIDE, down=False)
    return [(x0, y0, x1, y1) for y0, y1 in pairwise(ys) for x0, x1 in pairwise(xs)]


def _cuts(bitmap: Image.Image, longest: int, *, down: bool) -> list[int]:
    length, longest = bitmap.size[down], min(longest, _LONGEST_SIDE)
    if length <= longest:
        return [0, length]
    # In steps of 16, so that the lightest is a gap between lines or words, not within one.
    step, cuts = 16, [0]
    profile = bitmap.convert("L").reduce((bitmap.width, step) if down else (step, bitmap.height))
    tones = profile.tobytes()
    while length - cuts[-1] > longest:
        last = (cuts[-1] + longest) // step - 1
        choices = range(last, last - longest // step // 3, -1)
        cuts.append(max(choices, key=lambda at: sum(tones[at - 1 : at + 2])) * step + step // 2)
    return [*cuts, length]


def move(page: Page, place: Callable[[Box], Box]) -> None:
    for line in page.lines:
        line.bbox = place(line.bbox)
    for region in page.regions:
        region.bbox = place(region.bbox)
    for table in page.tables:
        table.bbox = place(table.bbox)


def shifted(box: Box, x: float, y: float) -> Box:
    return box[0] + x, box[1] + y, box[2] + x, box[3] + y


def joined(parts: Sequence[tuple[Rect, Page]], size: tuple[int, int]) -> Page:
    """One page from the readings of its strips."""
    whole = Page(index=parts[0][1].index, width=size[0], height=size[1])
    for (x, y, _, _), part in parts:
        move(part, lambda box: shifted(box, x, y))  # noqa: B023
        whole.lines += part.lines
        whole.regions += part.regions
        whole.tables += part.tables
        whole.notes += [note for note in part.adopt_meta().notes if note not in whole.notes]
        whole.meta, whole.lang = part.meta | whole.meta, whole.lang or part.lang
    whole.text = "\n".join(part.text for _, part in parts if part.text.strip())
    return whole


class Sheet:
    """Parts of a page, one under another, so that one reading gives the text of each."""

    def __init__(self, bitmap: Image.Image, boxes: Sequence[Rect], gap: int) -> None:
        self._boxes, self._gap, self._tops = boxes, gap, []
        width = max(right - left for left, _, right, _ in boxes) + 2 * gap
        height = sum(bottom - top + gap for _, top, _, bottom in boxes) + gap
        self.bitmap, y = Image.new("L", (width, height), 255), gap
        for box in boxes:
            part = bitmap.crop(box).convert("L")
            levels = part.histogram()
            ink, paper = level_at(levels, 0.01), level_at(levels, 0.7)
            if paper - ink > 20:  # with the paper's grain as white as the sheet
                part = stretched(part, ink, paper - (paper - ink) / 10)
            self.bitmap.paste(part, (gap, y))
            self._tops.append(y)
            y += part.height + gap

    def share_out(self, lines: Sequence[Line]) -> list[list[Line]]:
        """Each part's lines, with their boxes on the page."""
        shares: list[list[Line]] = [[] for _ in self._boxes]
        for line in lines:
            middle = (line.bbox[1] + line.bbox[3] + self._gap) / 2
            at = max(0, sum(top <= middle for top in self._tops) - 1)
            left, top, _, _ = self._boxes[at]
            line.bbox = shifted(line.bbox, left - self._gap, top - self._tops[at])
            shares[at].append(line)
        return shares


def sheets(bitmap: Image.Image, boxes: Sequence[Rect]) -> Iterator[Sheet]:
    gap = max(8, round(1.5 * median(box[3] - box[1] for box in boxes))) if boxes else 0
    group: list[Rect] = []
    height = 0
    for left, top, right, bottom in boxes:
        if group and height + bottom - top > _SHEET_HEIGHT:
            yield Sheet(bitmap, group, gap)
            group, height = [], 0
        group.append(within(widened((left, top, right, bottom), 2), bitmap.size))
        height += bottom - top + gap
    if group:
        yield Sheet(bitmap, group, gap)


def blanked(bitmap: Image.Image, boxes: Sequence[Rect]) -> Image.Image:
    if not boxes:
        return bitmap
    bitmap, paper = bitmap.copy(), level_at(sampled(bitmap).histogram(), 0.6)
    for box in boxes:
        bitmap.paste(paper, box)
    return bitmap


def confidence(lines: Sequence[Line]) -> float | None:
    """The mean for each character; None if the engine gave none."""
    rated = [(len(line.text), line.conf) for line in lines if line.conf is not None and line.text]
    total = sum(length for length, _ in rated)
    return sum(length * conf for length, conf in rated) / total if rated else None


def as_one_line(lines: Sequence[Line]) -> Line:
    text = " ".join(line.text for line in lines)
    return Line(text=text, bbox=around(line.bbox for line in lines), conf=confidence(lines))


def insert(page: Page, lines: Sequence[Line]) -> None:
    """Put lines that belong together where they are read, and make the page's text anew."""
    boxes, (left, top, right, bottom) = (
        [each.bbox for each in page.lines],
        around(x.bbox for x in lines),
    )
    at = place_among(boxes, (left, top, right, bottom))
    if at is None:  # nothing is below it in its column: after all that begins above it
        at = max((n + 1 for n, box in enumerate(boxes) if box[1] < bottom), default=0)
    page.lines[at:at] = lines
    page.text = "\n".join(line.text for line in page.lines)


def insert_table(page: Page, plan: TablePlan, read: Sequence[Sequence[Line]]) -> None:
    """`read` has the lines of each cell. A row becomes one line of the page."""
    lines, rows = [], []
    for _, group in groupby(zip(plan["cells"], read, strict=True), lambda pair: pair[0]["row"]):
        row, tags = list(group), []
        for cell, own in row:
            spans = (("colspan", cell["columns"]), ("rowspan", cell["rows"]))
            attributes = "".join(f' {name}="{span}"' for name, span in spans if span > 1)
            tags.append(f"<td{attributes}>{html.escape(' '.join(x.text for x in own))}</td>")
        rows.append(f"<tr>{''.join(tags)}</tr>")
        if written := [line for _, own in row for line in own]:
            lines.append(as_one_line(written))
    if lines:
        insert(page, lines)
        page.tables.append(Table(bbox=plan["box"], html=f"<table>{''.join(rows)}</table>"))
        page.regions.append(Region(label="Table", bbox=plan["box"]))


def uncovered(phrases: Sequence[Print], page: Page) -> list[Print]:
    """The stretches of print that lie in no line and no table of the page."""
    boxes = [line.bbox for line in page.lines] + [table.bbox for table in page.tables]
    missed = []
    for (left, top, right, bottom), letters in phrases:
        middle, height, edge = (top + bottom) / 2, bottom - top, left
        spans = sorted((box[0], box[2]) for box in boxes if box[1] - 2 <= middle <= box[3] + 2)
        for start, end in (*spans, (right, right)):
            stop = min(right, math.floor(start))
            share = round(letters * (stop - edge) / (right - left))
            if share >= 3 and stop - edge > 1.5 * height:
                missed.append(((edge, top, stop, bottom), share))
            edge = max(edge, math.ceil(end))
    return missed


def in_rows(phrases: Sequence[Print]) -> list[Print]:
    """From the top, with those that only a wide space parts as one."""
    rows: list[Print] = []
    last_at: dict[int, int] = {}  # which of them last crossed a row of pixels
    for box, letters in sorted(phrases, key=lambda phrase: phrase[0][0]):
        at = last_at.get((box[1] + box[3]) // 2)
        if at is not None and box[0] - rows[at][0][2] < 2 * (box[3] - box[1]):
            rows[at] = around((rows[at][0], box)), rows[at][1] + letters
        else:
            at = len(rows)
            rows.append((box, letters))
        last_at.update(dict.fromkeys(range(box[1], box[3]), at))
    return sorted(rows, key=lambda row: row[0][1])


def unread_labels(strays: Sequence[Rect], boxes: Sequence[Box]) -> list[list[Rect]]:
    """The letters that lie in none of the boxes, in groups of neighbours, the largest first."""
    groups: list[list[Rect]] = []
    for letter in sorted(strays):
        x, y = _middle(letter)
        if any(left <= x <= right and top <= y <= bottom for left, top, right, bottom in boxes):
            continue
        reach = widened(letter, round(0.9 * max(letter[2] - letter[0], letter[3] - letter[1])))
        near = [group for group in groups if any(overlap(reach, each) for each in group)]
        groups = [group for group in groups if group not in near]
        groups.append([letter, *(each for group in near for each in group)])
    return sorted(groups, key=len, reverse=True)


def _middle(box: Rect) -> Point:
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2


def levelled(bitmap: Image.Image, letters: Sequence[Rect]) -> list[Image.Image]:
    """A label cut out and turned level: both ways up if it is steep, and none if it is no line."""
    xs, ys = zip(*map(_middle, letters), strict=True)
    slope = math.atan2(2 * covariance(xs, ys), variance(xs) - variance(ys)) / 2 if xs[1:] else 0
    cos, sin = math.cos(slope), math.sin(slope)
    along = [x * cos + y * sin for x, y in zip(xs, ys, strict=True)]
    across = [y * cos - x * sin for x, y in zip(xs, ys, strict=True)]
    size = max(max(box[2] - box[0], box[3] - box[1]) for box in letters)
    if max(across) - min(across) > size:
        return []
    # With room for a letter at each end that was too plain to be counted.
    u, v = min(along) - 1.5 * size, median(across) - size
    width = min(_LONGEST_SIDE, round(max(along) - min(along) + 3 * size))
    placing = (cos, -sin, u * cos - v * sin, sin, cos, u * sin + v * cos)
    label = bitmap.transform(
        (width, 2 * size),
        Image.Transform.AFFINE,
        placing,
        Image.Resampling.BICUBIC,
        fillcolor="white",
    )
    ways = [label, label.rotate(180)] if abs(sin) > 0.9 else [label]
    return [Sheet(way, [(0, 0, *way.size)], size).bitmap for way in ways]


class Frame:
    """From the upright bitmap that was read to the page as it is displayed."""

    def __init__(self, layout: Layout) -> None:
        self._size, self._frame = layout["size"], layout["frame"]
        self._angle, self._zoom = layout.get("angle", 0), layout.get("zoom", 1)

    def corners(self, box: Sequence[float]) -> list[Point]:
        turn, (width, height) = math.radians(self._angle), self._frame
        cos, sin = math.cos(turn) / self._zoom, math.sin(turn) / self._zoom
        left, top, right, bottom = (edge - self._size[at % 2] / 2 for at, edge in enumerate(box))
        return [
            (round(x * cos - y * sin + width / 2, 1), round(x * sin + y * cos + height / 2, 1))
            for x, y in ((left, top), (right, top), (right, bottom), (left, bottom))
        ]

    def box(self, box: Sequence[float]) -> Box:
        if not self._angle and self._zoom == 1:
            return box[0], box[1], box[2], box[3]
        (xs, ys), (width, height) = zip(*self.corners(box), strict=True), self._frame
        return max(0, min(xs)), max(0, min(ys)), min(width, max(xs)), min(height, max(ys))

    def show(self, page: Page) -> None:
        for line in page.lines if self._angle else ():
            line.polygon = self.corners(line.bbox)
        move(page, self.box)
        (page.width, page.height), page.angle = self._frame, self._angle
