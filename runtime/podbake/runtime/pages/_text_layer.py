"""A born-digital page's own text, where it is what the page shows."""

import ctypes
import math
import re
import unicodedata
from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

import pypdfium2 as pdfium
from PIL import Image
from pypdfium2 import raw

from podbake.runtime.pages._blots import (
    Rect,
    around,
    darker_than,
    find_blots,
    find_phrases,
    overlap,
    within,
)
from podbake.runtime.pages._grids import find_grids
from podbake.runtime.pages._layout import (
    CellPlan,
    Layout,
    Piece,
    Print,
    TablePlan,
    place_among,
    printed,
)
from podbake.runtime.pages._light import in_grey
from podbake.runtime.pages._showing import LEAST_DPI, UNSEEN_MODES, EntangledError, Letter, Showing
from podbake.runtime.pages._survey import survey

if TYPE_CHECKING:
    from podbake.runtime.pages._pdf_page import PdfPage

_CHECKED_AT = 2  # pixels of the frame to one of the picture that drawings are sought in
_MOST_PICTURE = 0.5  # of the page's area
_LEAST_PICTURE = 0.02  # a smaller one is a logo or an icon, and is not read
_MOST_REORDERED = 1500  # lines; putting them in order takes their number squared
_HYPHENS = "\x02\ufffe"  # pdfium's, for one that ends a line
# Annotations that show text of their own, which is not in the layer.
_WRITTEN_ON = (raw.FPDF_ANNOT_WIDGET, raw.FPDF_ANNOT_FREETEXT)


class RejectedError(Exception):
    """The page has text of its own, but must be read by OCR. Says why."""


class _Word(NamedTuple):
    text: str
    box: Rect
    after_break: bool
    letters: list[Letter]


def is_garbage(text: str) -> bool:
    """Whether this is what a font with a wrong table of characters gives."""
    # Bullets are often private characters, and leaders repeat one.
    words = [re.sub(r"(\W|_)\1+", r"\1", word) for word in text.split() if len(word) > 1]
    characters = "".join(words) or text.strip()
    kinds = Counter(map(unicodedata.category, characters))
    lost = characters.count("\ufffd") + kinds["Cc"] + kinds["Co"] + kinds["Cn"]
    written = sum(count for kind, count in kinds.items() if kind[0] in "LMN")
    if lost > 0.02 * len(characters) or written < 0.5 * len(characters):
        return True
    if len(re.findall("[\xc0-\xff]", characters)) > 0.5 * written:  # another script's code page
        return True
    latin = re.findall(r"(?<!\w)[A-Za-z]{4,}(?!\w)", text)
    odd = sum(bool(re.search(r"^[^aeiouyAEIOUY]+$|[a-z][A-Z].*[a-z][A-Z]", word)) for word in latin)
    vowels = len(re.findall("(?i)[aeiouy]", "".join(latin)))
    return len(latin) >= 8 and (odd > 0.25 * len(latin) or vowels < 0.25 * sum(map(len, latin)))


def read_layer(page: "PdfPage") -> tuple[Image.Image, Layout] | None:
    """None if the page has no text. The bitmap is a small one, unless it has more to be read."""
    text = page.native.get_textpage()
    if not text.count_chars():
        return None
    _check_contents(page)
    turn = _quarter_turn(page.native, text)
    size = (page.frame[1], page.frame[0]) if turn % 180 else page.frame
    placing = page.placing(size, turn)
    if not (words := _words(text, placing, size)):
        return None
    if is_garbage(" ".join(word.text for word in words)):
        raise RejectedError("its characters are garbage")
    drawn = page.draw(1 / _CHECKED_AT, turn)
    small = drawn.convert("L")
    shown, hidden = _shown_and_hidden(page, words, drawn, turn)
    if len(shown) < 0.8 * len(words):
        raise RejectedError("much of it is invisible")
    pictures = [within(placing.on_rect(*each.bounds), size) for each in page.pictures]
    layout = Layout(size=size, zoom=1, angle=180 - (180 - turn) % 360, phrases=[], tables=[])
    layout["pictures"] = [box for box in pictures if min(box[2] - box[0], box[3] - box[1]) > 30]
    loose = _take_drawings(layout, small, shown, pictures) if page.has_drawings else shown
    layout["lines"] = _lines(loose)
    # A picture may come in bands, so it is their sum that counts.
    large = pictures and sum(each.share for each in page.pictures) >= _LEAST_PICTURE
    # One that hides words is no logo, whatever its size.
    hiding = [box for box in pictures if not large and any(overlap(box, w.box) for w in hidden)]
    to_read = pictures if large else hiding
    if not (to_read or layout["phrases"]):
        return small, layout
    whole = in_grey(page.draw(1, turn))
    if to_read:
        layout["phrases"] += _pictured_print(whole, to_read, shown)
    return whole, layout


def _shown_and_hidden(
    page: "PdfPage", words: list[_Word], small: Image.Image, turn: int
) -> tuple[list[_Word], list[_Word]]:
    """What is hidden must stay so at whatever dpi was asked for."""
    zoom = max(1 / _CHECKED_AT, page.zoom_for(LEAST_DPI))
    drawn = small if zoom == 1 / _CHECKED_AT else page.draw(zoom, turn)
    showing = Showing(page, drawn, zoom, turn)
    shown: list[_Word] = []
    hidden: list[_Word] = []
    try:
        for word in words:
            (shown if showing.shows(word.letters) else hidden).append(word)
    except EntangledError:
        raise RejectedError("some of its words are partly covered or written over") from None
    return shown, hidden


def _check_contents(page: "PdfPage") -> None:
    for index in range(raw.FPDFPage_GetAnnotCount(page.native)):
        annotation = raw.FPDFPage_GetAnnot(page.native, index)
        kind = raw.FPDFAnnot_GetSubtype(annotation)
        raw.FPDFPage_CloseAnnot(annotation)
        if kind in _WRITTEN_ON:
            raise RejectedError("it lacks what was filled in on the page")
    texts = [item for item in page.objects if item.type == raw.FPDF_PAGEOBJ_TEXT]
    if sum(raw.FPDFTextObj_GetTextRenderMode(item) in UNSEEN_MODES for item in texts) > 0.2 * len(
        texts
    ):
        raise RejectedError("it is invisible")
    if sum(picture.share for picture in page.pictures) > _MOST_PICTURE:
        raise RejectedError("the page is mostly a picture")


def _pictured_print(grey: Image.Image, pictures: list[Rect], words: list[_Word]) -> list[Print]:
    x, y, right, bottom = area = around(pictures)
    if right <= x or bottom <= y:
        return []
    found = printed(survey(in_grey(grey.crop(area))).phrases)
    placed = [((a + x, b + y, c + x, d + y), letters) for (a, b, c, d), letters in found]
    return [
        (box, letters)
        for box, letters in placed
        if any(overlap(box, each) for each in pictures)
        and not any(overlap(box, word.box) for word in words)
    ]


def _quarter_turn(page: pdfium.PdfPage, text: pdfium.PdfTextPage) -> int:
    """By how much most of the text is turned clockwise on the displayed page."""
    count, matrix, turns = text.count_chars(), raw.FS_MATRIX(), Counter[int]()
    for index in range(0, count, count // 40 + 1):
        if not raw.FPDFText_IsGenerated(text, index) and raw.FPDFText_GetMatrix(
            text, index, matrix
        ):
            turns[-90 * round(math.atan2(matrix.b, matrix.a) / (math.pi / 2))] += 1
    return int(page.get_rotation() + max(turns, key=turns.__getitem__, default=0)) % 360


def _words(text: pdfium.PdfTextPage, place: pdfium.PdfMatrix, size: tuple[int, int]) -> list[_Word]:
    handle, words, after_break = text.raw, [], True
    left, right, bottom, top = edges = [ctypes.c_double() for _ in range(4)]
    letters: list[Letter] = []
    count = text.count_chars()
    for index in range(count + 1):
        code = raw.FPDFText_GetUnicode(handle, index) if index < count else 10
        character = chr(code) if 0 < code < 0x110000 else "\ufffd"
        hyphen = character in _HYPHENS and raw.FPDFText_IsHyphen(handle, index) == 1
        if raw.FPDFText_HasUnicodeMapError(handle, index) == 1 and code != 32:
            character = "\ufffd"
        if not character.isspace():
            raw.FPDFText_GetCharBox(handle, index, *edges)
            bounds = (left.value, bottom.value, right.value, top.value)
            letters.append(Letter("-" if hyphen else character, bounds))
            if not hyphen:
                continue
        if letters:
            characters, boxes = zip(*letters, strict=True)
            # Characters beyond 16 bits may come in halves.
            word = "".join(characters).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            box = within(place.on_rect(*around(boxes)), size)
            if box[0] < box[2] and box[1] < box[3]:  # not cropped away
                words.append(_Word(word, box, after_break, letters))
                after_break = False
            letters = []
        after_break = after_break or hyphen or character in "\r\n"
    return words


def _reduced(box: Rect) -> Rect:
    left, top, right, bottom = (edge // _CHECKED_AT for edge in box)
    return left, top, right + 1, bottom + 1


def _enlarged(box: Rect) -> Rect:
    left, top, right, bottom = (edge * _CHECKED_AT for edge in box)
    return left, top, right, bottom


def _take_drawings(
    layout: Layout, picture: Image.Image, words: list[_Word], pictures: list[Rect]
) -> list[_Word]:
    """Note the ruled tables, and any print that is drawn. Returns the words outside the tables."""
    heights = sorted(word.box[3] - word.box[1] for word in words)
    letter = max(3, 0.7 * heights[len(heights) // 2] / _CHECKED_AT)
    ink = darker_than(picture, 225)
    for box in [word.box for word in words] + pictures:
        ink.paste(0, _reduced(box))
    blots = find_blots(ink)
    layout["phrases"] = [(_enlarged(around(each)), len(each)) for each in find_phrases(blots)]
    for grid in find_grids(ink, blots, letter):
        inside, outside = _parted(words, _enlarged(grid.box))
        cells, bands = [], {}
        for cell in grid.cells:
            band = (grid.box[0], cell.box[1], grid.box[2], cell.box[3])
            if band not in bands:  # so that each cell looks only at the words of its row
                bands[band], _ = _parted(inside, _enlarged(band))
            own, _ = _parted(bands[band], _enlarged(cell.box))
            place = around(word.box for word in own) if own else None
            said = " ".join(word.text for word in own)
            cells.append(
                CellPlan(row=cell.row, columns=cell.columns, rows=cell.rows, box=place, text=said)
            )
        if sum(bool(cell["text"]) for cell in cells) >= max(3, len(cells) / 10):
            layout["tables"].append(TablePlan(box=_enlarged(grid.box), cells=cells))
            words = outside
    return words


def _parted(words: list[_Word], box: Rect) -> tuple[list[_Word], list[_Word]]:
    """Those whose middle is in the box, and the others."""
    inside: list[_Word] = []
    outside: list[_Word] = []
    for word in words:
        x, y = (word.box[0] + word.box[2]) / 2, (word.box[1] + word.box[3]) / 2
        (inside if box[0] <= x < box[2] and box[1] <= y < box[3] else outside).append(word)
    return inside, outside


def _lines(words: list[_Word]) -> list[Piece]:
    """In the order that they were written, which keeps columns; but none after one below it."""
    lines: list[Piece] = []
    for word in words:
        if lines and _continues(lines[-1]["box"], word):
            lines[-1]["text"] += f" {word.text}"
            lines[-1]["box"] = around((lines[-1]["box"], word.box))
        else:
            lines.append(Piece(text=word.text, box=word.box))
    if len(lines) > _MOST_REORDERED:
        return lines
    ordered: list[Piece] = []
    boxes: list[Rect] = []
    for line in lines:
        at = place_among(boxes, line["box"])
        at = len(boxes) if at is None else at
        ordered.insert(at, line)
        boxes.insert(at, line["box"])
    return ordered


def _continues(line: Rect, word: _Word) -> bool:
    left, top, right, bottom = word.box
    if not word.after_break:
        beside, in_column = (
            top <= line[3] + 4 and line[1] <= bottom + 4,
            left < line[2] and line[0] < right,
        )
        return beside or (in_column and bottom - top > right - left)  # or it runs up the page
    shared = min(bottom, line[3]) - max(top, line[1])
    return left >= line[2] - 2 and shared > min(bottom - top, line[3] - line[1]) / 2
