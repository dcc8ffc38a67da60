"""Reading one prepared page: further passes where the first falls short, and a verdict on it."""

import unicodedata
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from PIL import Image, ImageOps

from podbake.runtime.pages import _pieces as pieces
from podbake.runtime.pages._blots import Rect, around, overlap, widened
from podbake.runtime.pages._layout import Layout, Print
from podbake.runtime.pages.blank import measure_ink
from podbake.runtime.pages.rasteriser import Rendered
from podbake.runtime.results import (
    DAMAGED_PICTURE,
    LAYER_REJECTED,
    LOW_CONFIDENCE,
    NO_PRINT,
    PRINT_MISSED,
    UNSEEN_PRINT,
    XFA_FORM,
    Line,
    Note,
    Page,
    Region,
)

# Tesseract's mean is 0.3 to 0.6 on gibberish, and over 0.8 on a page that it reads well.
_TRUSTED, _DOUBTED_LINE, _GIBBERISH = 0.75, 0.62, 0.55
_SURE, _CLEARLY_BETTER = 0.9, 0.1
_DOUBTED_LETTERS, _DOUBTED_SHARE = (
    30,
    0.1,
)  # in lines of gibberish, on a page that is otherwise good
_MISSED_LETTERS = 6
_MOST_LABELS = 6  # each costs a call of the engine
_MOST_BOXES = 50
_ONLY_MARKS = "marks or a picture, but no print"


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
            return _without_print(index, layout, _ONLY_MARKS)
        best = await self._attempt(rendered)
        if layout["content"] == "marks" and self.lines_only and not best.page.text.strip():
            await self._read_labels(best, fewest=1)  # such as a page's number, alone
        doubtful = best.confidence < _TRUSTED
        if layout["content"] != "print" and (doubtful or not _has_a_word(best.page.text)):
            return _without_print(index, layout, _ONLY_MARKS)
        if doubtful and layout["faint"] and await self._reads_mirrored(best):
            return _without_print(
                index, layout, "only the print of its other side, showing through"
            )
        for turn in self._turns_to_try(best):
            other = await self._attempt(await self.turned(turn))
            best = other if _is_better(other, best) else best
            if best.confidence >= _TRUSTED:
                break
        layout = best.rendered.layout
        # Text without lines has no boxes to tell by.
        if self.lines_only and (best.page.lines or not best.page.text.strip()):
            missed = pieces.uncovered(layout["phrases"], best.page)
            best.missed += await self._recover(best, missed)
            await self._recover(best, pieces.uncovered(layout["pale"], best.page))
            best.missed += await self._read_labels(best, fewest=4)
        elif not self.lines_only and best.page.text.strip():
            best.page.notes += _unseen(layout)
        return _finished(best)

    def _turns_to_try(self, first: _Attempt) -> tuple[int, ...]:
        layout = first.rendered.layout
        if not self.lines_only:
            return (180,) if layout["hanging"] and _is_latin_or_greek(first.page.text) else ()
        if first.confidence >= _TRUSTED:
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
        page = await self._whole(pieces.blanked(rendered.bitmap, [each["box"] for each in tables]))
        attempt = _Attempt(page, rendered)
        for table in tables:
            boxes = [cell["box"] for cell in table["cells"] if cell["box"]]
            read = await self._parts(rendered, boxes)
            each = iter(read)
            cells = [next(each) if cell["box"] else [] for cell in table["cells"]]
            pieces.insert_table(page, table, cells)
            # One lost figure matters in a table, however short.
            attempt.missed += [
                (box, _MISSED_LETTERS)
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
            ways = (
                pieces.levelled(attempt.rendered.bitmap, letters) if number < _MOST_LABELS else []
            )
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
    return bool(lines) and (rated is None or rated >= _TRUSTED)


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


def _without_print(index: int, layout: Layout, has: str) -> Page:
    note = Note(code=NO_PRINT, message=f"The page has no text: it has {has}.")
    return Page(index=index, width=layout["frame"][0], height=layout["frame"][1], notes=[note])


def file_notes(layout: Layout) -> list[Note]:
    """What the PDF itself tells of a page, whatever is read from it."""
    notes = []
    if why := layout.get("rejected"):
        message = f"The page was read by OCR, and not from the PDF's own text, as {why}."
        notes.append(Note(code=LAYER_REJECTED, message=message))
    if layout.get("xfa"):
        message = (
            "This is a dynamic XFA form, and its content was not read: the page is only a "
            "placeholder. Print it to a PDF from Adobe Reader, and send that."
        )
        notes.append(Note(code=XFA_FORM, message=message, warning=True))
    if layout.get("damaged"):
        message = "A picture on the page is damaged, so the text may be incomplete."
        notes.append(Note(code=DAMAGED_PICTURE, message=message, warning=True))
    return notes


def _unseen(layout: Layout) -> list[Note]:
    """A model writes as readily about a photograph, or from the other side's print."""
    if layout["content"] != "print":
        message = "No print was seen on the page, so the model may have made its text up."
    elif layout["faint"]:
        message = "The page's print is very faint, and may be that of its other side."
    else:
        return []
    return [Note(code=UNSEEN_PRINT, message=message, warning=True)]


def _finished(attempt: _Attempt) -> Page:
    page, layout = attempt.page, attempt.rendered.layout
    if page.text.strip():
        page.notes += [*_doubts(page.lines), *_gaps(attempt.missed, layout)]
    pieces.Frame(layout).show(page)
    return page


def _doubts(lines: list[Line]) -> list[Note]:
    mean = pieces.confidence(lines)
    if mean is None:
        return []
    bad = [line for line in lines if line.conf is not None and line.conf < _DOUBTED_LINE]
    if mean < _TRUSTED:
        what = f"The text is probably wrong: the engine's confidence is {mean:.2f}"
    elif _letters(bad) >= min(_DOUBTED_LETTERS, max(4, _DOUBTED_SHARE * _letters(lines))):
        what = f"Part of the text is probably wrong, from {bad[0].text[:30]!r}"
    else:
        return []
    message = f"{what}. It may be in another language or script (set lang), or hard to make out."
    return [Note(code=LOW_CONFIDENCE, message=message, warning=True, value=round(mean, 4))]


def _letters(lines: list[Line]) -> int:
    return sum(sum(map(str.isalnum, line.text)) for line in lines)


def _gaps(missed: list[Print], layout: Layout) -> list[Note]:
    if sum(letters for _, letters in missed) < _MISSED_LETTERS:
        return []
    frame = pieces.Frame(layout)
    places = "1 place" if len(missed) == 1 else f"{len(missed)} places"
    message = f"What looks like print was left unread in {places}, so the text may be incomplete."
    note = Note(code=PRINT_MISSED, message=message, warning=True)
    note.value = [[*frame.box(box)] for box, _ in missed[:_MOST_BOXES]]
    return [note]
