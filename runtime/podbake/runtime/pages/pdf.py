"""PDF files, through pdfium."""

import io
import math
from typing import BinaryIO

import pypdfium2 as pdfium
from PIL import Image

from podbake.runtime.errors import BadRequest
from podbake.runtime.pages.images import has_colour

_POINTS_PER_INCH = 72
_MAX_SIDE = 32_000  # tesseract's coordinates are 16-bit


class PdfFile:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        try:
            self._pdf = pdfium.PdfDocument(stream)
        except pdfium.PdfiumError as error:
            if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
                raise BadRequest(
                    "The PDF needs a password", "Send a copy without one (qpdf --decrypt)."
                ) from error
            raise BadRequest(
                "The PDF is damaged, cut short or has no pages", "Get a whole copy of it."
            ) from error

    def __len__(self) -> int:
        return len(self._pdf)

    def _show_form_values(self) -> None:
        self._pdf.init_forms()
        if self._pdf.formenv:  # without the tint that a viewer gives to fields
            pdfium.raw.FPDF_SetFormFieldHighlightAlpha(self._pdf.formenv, 0)

    def render(self, index: int, dpi: int, pixels: int) -> Image.Image:
        self._show_form_values()
        page = self._pdf[index]
        width, height = page.get_size()
        scale = min(
            dpi / _POINTS_PER_INCH,
            math.sqrt(pixels / (width * height)),
            _MAX_SIDE / max(width, height),
        )
        # Sizes are rounded up, so a hair too much would resample a scan by a whole pixel.
        bitmap = page.render(scale=scale * (1 - 1e-6), prefer_bgrx=True)
        # pdfium's fastest layout, which Pillow can look at without a copy, red and blue swapped.
        pixels_of = ((bitmap.width, bitmap.height), bitmap.buffer, "raw")
        view = Image.frombuffer("RGBX", *pixels_of, "RGBX", bitmap.stride, 1)
        if has_colour(view):
            return Image.frombytes("RGB", *pixels_of, "BGRX", bitmap.stride)
        return view.convert("L")

    def split(self, index: int) -> bytes:
        if len(self) == 1:
            self._stream.seek(0)
            return self._stream.read()
        if self._pdf.get_formtype() != pdfium.raw.FORMTYPE_NONE:
            # A copied page leaves the form behind, so its values become part of the page first.
            self._show_form_values()
            pdfium.raw.FPDFPage_Flatten(self._pdf[index], pdfium.raw.FLAT_NORMALDISPLAY)
        single, output = pdfium.PdfDocument.new(), io.BytesIO()
        single.import_pages(self._pdf, [index])
        single.save(output)
        single.close()
        return output.getvalue()

    def close(self) -> None:
        self._pdf.close()
