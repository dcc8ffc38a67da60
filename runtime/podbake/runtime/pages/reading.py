"""Reading one prepared page: one pass of the engine, and more only where that falls short."""

import unicodedata
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from PIL import Image, ImageOps

from podbake.runtime.pages import _pieces as pieces
from podbake.runtime.pages import notes
from podbake.runtime.pages._blots import Rect, around, overlap, widened
from podbake.runtime.pages._layout import Layout, Print
from podbake.runtime.pages.blank import measure_ink
from podbake.runtime.pages.notes import MISSED_LETTERS, TRUSTED
from podbake.runtime.pages.rasteriser import Rendered
from podbake.runtime.results import Line, Page, Region

_SURE, _GIBBERISH, _CLEARLY_BETTER = 0.9, 0.55, 0.1  # confidences
_MOST_LABELS = 6  # each costs a call of the engine


@dataclass
class _Attempt:
    page: Page  # with boxes on the upright bitmap
    rendered: Rendered
    missed: list[Print] = field(default_factory=list)

    @property
    def confidence(self) -> float:
        """1 for text from an engine that gives none, as nothing speaks against it."""
        rated = pieces.confidence(self.page.lines)
        return float(bool(self.page.text.strip())) if rated is None else rated


@dataclass(frozen=True)
class PageReading:
    """`see` has the engine read a bitmap, as one plain block if told so. It raises as that does."""

    see: Callable[[Image.Image, bool], Awaitable[Page]]
    turned: Callable[[int], Awaitable[Rendered]]  # the page again, turned by so many degrees more
    lines_only: bool

    async def from_layer(self, rendered: Rendered, index: int) -> Page:
        """The PDF's own text. The engine reads only what is drawn or pictured beside it."""
        layout = rendered.layout
        lines = [Line(text=each["text"], bbox=each["box"], conf=1) for each in layout["lines"]]
        text = "\n".join(line.text for line in lines)
        page = Page(index=index, width=0, height=0, text=text, lines=lines, source="text_layer")
        page.regions = [Region(label="Image", bbox=box) for box in layout["pictures"]]
        for table in layout["tables"]:
            cells = [
                [Line(text=cell["text"], bbox=cell["box"], conf=1)] if cell["box"] else []
                for cell in table["cells"]
            ]
            pieces.insert_table(page, table, cells)
        attempt = _Attempt(page, rendered)
        attempt.missed += await self._recover(attempt, layout["phrases"])
        return _finished(attempt)

    async def from_pixels(self, rendered: Rendered, index: int) -> Page:
        """A page with a `no_print` note has nothing to read; any other empty one was not read."""
        layout = rendered.layout
        if layout["content"] == "nothing" and not self.lines_only:  # a model would make text up
            return _without_print(index, layout)
        best = await self._attempt(rendered)
        if layout["content"] == "marks" and self.lines_only and not best.page.text.strip():
            await self._read_labels(best, fewest=1)  # such as a page's number, alone
        doubtful = best.confidence < TRUSTED
        if layout["content"] != "print" and (doubtful or not _has_a_word(best.page.text)):
            return _without_print(index, layout)
        if doubtful and layout["faint"] and await self._reads_mirrored(best):
            return _without_print(index, layout, showing_through=True)
        for turn in self._turns_to_try(best):
            other = await self._attempt(await self.turned(turn))
            best = other if _is_better(other, best) else best
            if best.confidence >= TRUSTED:
                break
        layout = best.rendered.layout
        # Text without lines has no boxes to tell by.
        if self.lines_only and (best.page.lines or not best.page.text.strip()):
            missed = pieces.uncovered(layout["phrases"], best.page)
            best.missed += await self._recover(best, missed)
            await self._recover(best, pieces.uncovered(layout["pale"], best.page))
            best.missed += await self._read_labels(best, fewest=4)
        elif not self.lines_only and best.page.text.strip():
            best.page.notes += notes.unseen_print(layout)
        return _finished(best)

    def _turns_to_try(self, first: _Attempt) -> tuple[int, ...]:
        layout = first.rendered.layout
        if not self.lines_only:
            return (180,) if layout["hanging"] and _is_latin_or_greek(first.page.text) else ()
        if first.confidence >= TRUSTED:
            return ()
        # Many letters have settled which way the lines run.
        settled = sum(letters for _, letters in layout["phrases"]) >= 30
        return (180,) if settled else (180, 90, 270)

    async def _whole(self, bitmap: Image.Image, *, plain: bool = False) -> Page:
        boxes = pieces.strips(bitmap)
        if len(boxes) == 1:
            return await self.see(bitmap, plain)
        inked = [box for box in boxes if not measure_ink(bitmap.crop(box))["blank"]] or boxes[:1]
        parts = [(box, await self.see(bitmap.crop(box), plain)) for box in inked]
        return pieces.joined(parts, bitmap.size)

    async def _parts(self, rendered: Rendered, boxes: Sequence[Rect]) -> list[list[Line]]:
        read = []
        for sheet in pieces.sheets(rendered.bitmap, boxes):
            read += sheet.share_out((await self._whole(sheet.bitmap, plain=True)).lines)
        return read

    async def _attempt(self, rendered: Rendered) -> _Attempt:
        tables = rendered.layout.get("tables", []) if self.lines_only else []
        bitmap = pieces.blanked(rendered.bitmap, [each["box"] for each in tables])
        extent = rendered.layout.get("extent")
        page = await self._whole(bitmap.crop(extent) if extent else bitmap)
        if extent:
            pieces.move(page, lambda box: pieces.shifted(box, extent[0], extent[1]))
        attempt = _Attempt(page, rendered)
        for table in tables:
            boxes = [cell["box"] for cell in table["cells"] if cell["box"]]
            read = await self._parts(rendered, boxes)
            each = iter(read)
            cells = [next(each) if cell["box"] else [] for cell in table["cells"]]
            pieces.insert_table(page, table, cells)
            # One lost figure matters in a table, however short.
            attempt.missed += [
                (box, MISSED_LETTERS)
                for box, lines in zip(boxes, read, strict=True)
                if not lines and box[3] - box[1] > 0.7 * rendered.layout["letter"]
            ]
        return attempt

    async def _reads_mirrored(self, attempt: _Attempt) -> bool:
        bitmap = attempt.rendered.bitmap
        mirrored = pieces.confidence((await self._whole(ImageOps.mirror(bitmap))).lines) or 0
        return mirrored > max(attempt.confidence + _CLEARLY_BETTER, _GIBBERISH)

    async def _recover(self, attempt: _Attempt, missed: Sequence[Print]) -> list[Print]:
        """Read again, by itself, print that is in no line's box. Returns what is still unread."""
        missed = [(box, letters) for box, letters in pieces.in_rows(missed) if letters > 3]
        # With room for accents and stops.
        boxes = [widened(box, (box[3] - box[1]) // 4) for box, _ in missed]
        unread = []
        for each, lines in zip(missed, await self._parts(attempt.rendered, boxes), strict=True):
            if _are_trusted(lines):
                pieces.insert(attempt.page, [pieces.as_one_line(lines)])
            else:
                unread.append(each)
        return unread

    async def _read_labels(self, attempt: _Attempt, fewest: int) -> list[Print]:
        """Read print that stands alone, slants, or runs up a margin. Returns what is unread."""
        page = attempt.page
        steep = [line for line in page.lines if _may_be_backwards(line)]
        boxes = [line.bbox for line in page.lines if line not in steep]
        boxes += [table.bbox for table in page.tables]
        labels = pieces.unread_labels(attempt.rendered.layout["strays"], boxes)
        unread = []
        for number, letters in enumerate(each for each in labels if len(each) >= fewest):
            bitmap = attempt.rendered.bitmap
            ways = pieces.levelled(bitmap, letters) if number < _MOST_LABELS else []
            readings = [(await self.see(way, True)).lines for way in ways]
            lines = max(readings, key=lambda each: pieces.confidence(each) or 0, default=[])
            if _are_trusted(lines):
                line = pieces.as_one_line(lines)
                line.bbox = around(letters)
                replaced = [each for each in steep if overlap(each.bbox, line.bbox)]
                page.lines = [each for each in page.lines if each not in replaced]
                pieces.insert(page, [line])
            else:
                unread.append((around(letters), len(letters)))
        return unread


def _may_be_backwards(line: Line) -> bool:
    """Tesseract reads every steep line upwards, whichever way it runs."""
    left, top, right, bottom = line.bbox
    return bottom - top > 2.5 * (right - left) and (line.conf or 1) < _SURE


def _are_trusted(lines: Sequence[Line]) -> bool:
    rated = pieces.confidence(lines)
    return bool(lines) and (rated is None or rated >= TRUSTED)


def _is_better(other: _Attempt, best: _Attempt) -> bool:
    if best.rendered.layout["hanging"]:  # a model is as sure of what it makes up from such a page
        return other.confidence > best.confidence - _CLEARLY_BETTER / 2
    if other.confidence > max(best.confidence + _CLEARLY_BETTER, _GIBBERISH):
        return True
    # Gibberish either way up is no reason to say that a page is turned.
    level = abs(other.rendered.layout["angle"]) < 45
    return level and other.confidence > best.confidence - _CLEARLY_BETTER


def _has_a_word(text: str) -> bool:
    """Or is a page's number or two letters, and no more."""
    alone = text.isdigit() or (len(text) == 2 and text.isalnum())
    return alone or any(sum(map(str.isalnum, word)) >= 3 for word in text.split())


def _is_latin_or_greek(text: str) -> bool:
    """The scripts of which it is known how they look upside down."""
    names = [unicodedata.name(character, "") for character in text if character.isalpha()]
    return sum(name.startswith(("LATIN", "GREEK")) for name in names) >= len(names) / 2


def _without_print(index: int, layout: Layout, *, showing_through: bool = False) -> Page:
    (width, height), note = layout["frame"], notes.no_print(showing_through=showing_through)
    return Page(index=index, width=width, height=height, notes=[note])


def _finished(attempt: _Attempt) -> Page:
    page, layout = attempt.page, attempt.rendered.layout
    if page.text.strip():
        page.notes += notes.low_confidence(page.lines) + notes.print_missed(attempt.missed, layout)
    pieces.Frame(layout).show(page)
    return page
