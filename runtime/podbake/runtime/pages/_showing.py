"""Which of a PDF's own words can be seen, by drawing the page with them, without, and alone."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import pypdfium2 as pdfium
from PIL import Image, ImageChops
from pypdfium2 import raw

from podbake.runtime.pages._blots import Rect, around, within

if TYPE_CHECKING:
    from podbake.runtime.pages._pdf_page import PdfPage

UNSEEN_MODES = (raw.FPDF_TEXTRENDERMODE_INVISIBLE, raw.FPDF_TEXTRENDERMODE_CLIP)
LEAST_DPI = 100
_GREEN = (0, 255, 0)  # a paper on which white text stands out as well as black
_SEEN, _INKED = 8, 24  # grey levels by which text changes the page, and that paper
_HIDDEN, _TOUCHED = 0.6, 0.1  # shares of its ink that are lost


class Letter(NamedTuple):
    character: str
    bounds: tuple[float, ...]  # in the page's points


class EntangledError(Exception):
    """What shows cannot be parted from what is hidden, word by word."""


class Showing:
    def __init__(self, page: "PdfPage", drawn: Image.Image, zoom: float, turn: int) -> None:
        """`drawn` is the page as it is, at that zoom and turn."""
        texts = [item for item in page.objects if item.type == raw.FPDF_PAGEOBJ_TEXT]
        kinds = (raw.FPDF_PAGEOBJ_TEXT, raw.FPDF_PAGEOBJ_FORM)
        others = [item for item in page.objects if item.type not in kinds]
        ground = Image.new(drawn.mode, drawn.size, "white")
        if others or page.has_drawings:
            with _left_out(texts):
                ground = page.draw(zoom, turn)
        with _left_out(others), _filled(texts):
            alone = page.draw(zoom, turn, paper=_GREEN)
        self._placing = page.placing(drawn.size, turn)
        self._seen = _differing(drawn, ground, _SEEN)
        self._ink = _differing(alone, Image.new("RGB", alone.size, _GREEN), _INKED)
        self._lost = ImageChops.subtract(self._ink, self._seen)
        self._taken = Image.new("L", drawn.size) if self._lost.getbbox() else None

    def shows(self, word: Sequence[Letter]) -> bool:
        """To be asked once for each word. Raises EntangledError."""
        box = self._box(around(letter.bounds for letter in word))
        if self._taken is not None:
            if self._takes_a_used_place(box, self._taken) and self._lost_share(box) > _TOUCHED:
                raise EntangledError
            if self._lost.crop(box).getbbox() and self._is_covered(word):
                return False
        return self._seen.crop(box).getbbox() is not None

    def _is_covered(self, word: Sequence[Letter]) -> bool:
        # A bar often spares a comma, and a rule may swallow a stop.
        telling = [letter for letter in word if letter.character.isalnum()] or word
        hidden = {self._lost_share(self._box(letter.bounds)) > _HIDDEN for letter in telling}
        if len(hidden) > 1:
            raise EntangledError
        return hidden.pop()

    def _box(self, bounds: Sequence[float]) -> Rect:
        left, top, right, bottom = self._placing.on_rect(*bounds)
        # pdfium moves each line of text to a whole pixel.
        return within((left, top - 0.5, right, bottom + 0.5), self._seen.size)

    def _lost_share(self, box: Rect) -> float:
        lost, ink = (mask.crop(box).histogram()[255] for mask in (self._lost, self._ink))
        return lost / max(ink, 1)

    @staticmethod
    def _takes_a_used_place(box: Rect, taken: Image.Image) -> bool:
        """Where two words overlap, the ink of one would vouch for the other."""
        left, top, right, bottom = box
        inset = math.ceil(min(right - left, bottom - top) / 6)
        if min(right - left, bottom - top) <= 2 * inset:
            return False
        inner = (left + inset, top + inset, right - inset, bottom - inset)
        used = taken.crop(inner).getbbox() is not None
        taken.paste(255, inner)
        return used


def _differing(one: Image.Image, other: Image.Image, by: int) -> Image.Image:
    if one.mode != other.mode:
        one, other = one.convert("RGB"), other.convert("RGB")
    return ImageChops.difference(one, other).convert("L").point(lambda level: 255 * (level > by))


@contextmanager
def _left_out(items: Sequence[pdfium.PdfObject]) -> Iterator[None]:
    for item in items:
        raw.FPDFPageObj_SetIsActive(item, False)
    try:
        yield
    finally:
        for item in items:
            raw.FPDFPageObj_SetIsActive(item, True)


@contextmanager
def _filled(texts: Iterable[pdfium.PdfObject]) -> Iterator[None]:
    """Invisible text is drawn like any other meanwhile."""
    modes = ((item, raw.FPDFTextObj_GetTextRenderMode(item)) for item in texts)
    unseen = [(item, mode) for item, mode in modes if mode in UNSEEN_MODES]
    for item, _ in unseen:
        raw.FPDFTextObj_SetTextRenderMode(item, raw.FPDF_TEXTRENDERMODE_FILL)
    try:
        yield
    finally:
        for item, mode in unseen:
            raw.FPDFTextObj_SetTextRenderMode(item, mode)
