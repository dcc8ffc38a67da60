"""One page of a PDF: drawing it, and what its pictures say of its resolution and its health."""

import math
import zlib
from functools import cached_property
from typing import NamedTuple

import pypdfium2 as pdfium
from PIL import Image
from pypdfium2 import raw

from podbake.runtime.pages._blots import within
from podbake.runtime.pages._light import sampled
from podbake.runtime.pages.images import has_colour

_POINTS_PER_INCH = 72
_MAX_SIDE = 32_000  # if that makes its letters too small, a page is drawn again larger
_SMALL_PAGE = 1_500_000  # pixels; a scan that has more of its own is not shrunk below this
_CHUNK = 1 << 20


class Picture(NamedTuple):
    item: pdfium.PdfImage
    bounds: tuple[float, float, float, float]  # in the page's points
    share: float  # of its area


class PdfPage:
    def __init__(self, native: pdfium.PdfPage, dpi: int, pixels: int) -> None:
        self.native, self._pixels = native, pixels
        width, height = native.get_size()
        self._scale = self._scale_for(dpi)
        self.frame: tuple[int, int] = (
            math.ceil(width * self._scale),
            math.ceil(height * self._scale),
        )

    def _scale_for(self, dpi: int) -> float:
        width, height = self.native.get_size()
        scale: float = min(
            dpi / _POINTS_PER_INCH,
            math.sqrt(self._pixels / (width * height)),
            _MAX_SIDE / max(width, height),
        )
        # Sizes are rounded up, so a hair too much would resample a scan by a whole pixel.
        return scale * (1 - 1e-6)

    def zoom_for(self, dpi: int) -> float:
        """What draws it at that resolution, or as near as its size allows."""
        return self._scale_for(dpi) / self._scale

    def draw(
        self, zoom: float = 1, turn: int = 0, paper: tuple[int, int, int] | None = None
    ) -> Image.Image:
        """That many times the frame's size, and with a quarter or half turn undone.

        On a `paper` of another colour than white, its annotations are left out.
        """
        how = {"fill_color": (*paper, 255), "draw_annots": False} if paper else {}
        scale = self._scale * zoom
        bitmap = self.native.render(scale=scale, rotation=-turn % 360, prefer_bgrx=True, **how)
        # pdfium's fastest layout, which Pillow can look at without a copy, red and blue swapped.
        pixels_of = ((bitmap.width, bitmap.height), bitmap.buffer, "raw")
        view = Image.frombuffer("RGBX", *pixels_of, "RGBX", bitmap.stride, 1)
        if has_colour(view):
            return Image.frombytes("RGB", *pixels_of, "BGRX", bitmap.stride)
        return view.convert("L")

    def placing(self, size: tuple[int, int], turn: int = 0) -> pdfium.PdfMatrix:
        """From the PDF's points to the pixels of a bitmap that was drawn with that turn."""
        left, bottom, right, top = self.native.get_bbox()
        matrix = pdfium.PdfMatrix().translate(-left, -bottom)
        matrix = matrix.scale(1 / (right - left), 1 / (top - bottom)).translate(-0.5, -0.5)
        matrix = matrix.rotate((self.native.get_rotation() - turn) % 360, ccw=False)
        return matrix.scale(size[0], -size[1]).translate(size[0] / 2, size[1] / 2)

    @cached_property
    def objects(self) -> list[pdfium.PdfObject]:
        return list(self.native.get_objects())

    @property
    def has_drawings(self) -> bool:
        annotated = raw.FPDFPage_GetAnnotCount(self.native) > 0
        return annotated or any(item.type == raw.FPDF_PAGEOBJ_PATH for item in self.objects)

    @cached_property
    def pictures(self) -> list[Picture]:
        placing, found = self.placing(self.frame), []
        for item in self.objects:
            if item.type == raw.FPDF_PAGEOBJ_IMAGE:
                bounds, form = item.get_bounds(), item
                while form := form.container:  # within a form, they are in the form's own space
                    bounds = form.get_matrix().on_rect(*bounds)
                left, top, right, bottom = within(placing.on_rect(*bounds), self.frame)
                if share := (right - left) * (bottom - top) / math.prod(self.frame):
                    found.append(Picture(item, bounds, share))
        return found

    def zoom_for_scan(self) -> float:
        """Over 1 for a scan that its PDF gives too small a size, as one made at 900 dpi has."""
        pixels = math.prod(self.frame)
        scans = [each for each in self.pictures if each.share > 0.5]
        own = max((math.prod(each.item.get_px_size()) / each.share for each in scans), default=0)
        # Fewer than 400 dots to the inch is a true size, and a low dpi was asked for.
        dpi = math.sqrt(own / pixels) * self._scale * _POINTS_PER_INCH
        zoom = math.sqrt(min(own, _SMALL_PAGE, self._pixels) / pixels)
        return zoom if dpi > 400 and zoom > 1.2 else 1

    def damaged_share(self, drawn: Image.Image, turn: int = 0) -> float:
        """How much of the page is pictures that are broken, of which pdfium says nothing."""
        placing, share = self.placing(drawn.size, turn), 0.0
        for picture in self.pictures:
            area = drawn.crop(within(placing.on_rect(*picture.bounds), drawn.size))
            # Decoding costs as much as drawing did, so only what left no mark is decoded.
            unmarked = min(area.size) > 0 and sampled(area).getcolors(1) is not None
            if _is_cut_short(picture.item) or (unmarked and not _decodes(picture.item)):
                share += picture.share
        return share


def _decodes(item: pdfium.PdfImage) -> bool:
    if bitmap := raw.FPDFImageObj_GetBitmap(item):
        raw.FPDFBitmap_Destroy(bitmap)
    return bool(bitmap)


def _is_cut_short(item: pdfium.PdfImage) -> bool:
    """pdfium draws such a picture as far as it goes, and fills in the rest."""
    filters = item.get_filters()
    if filters[-1:] == ["DCTDecode"]:
        content = bytes(item.get_data(decode_simple=len(filters) > 1))
        end, last_scan = content.rfind(b"\xff\xd9"), content.rfind(b"\xff\xda")
        return end < last_scan
    if filters != ["FlateDecode"]:
        return False
    # Past zlib's header and without its checksum, which some writers get wrong.
    content, inflater = bytes(item.get_data())[2:], zlib.decompressobj(-zlib.MAX_WBITS)
    most = 8 * math.prod(item.get_px_size()) + _CHUNK
    try:
        for start in range(0, len(content), _CHUNK // 1024):
            most -= len(inflater.decompress(content[start : start + _CHUNK // 1024]))
            if most < 0 or inflater.eof:
                return False
    except zlib.error:
        return True
    return not content.rstrip(b"\r\n").endswith(b"\0\0\xff\xff")  # flushed, but never closed
