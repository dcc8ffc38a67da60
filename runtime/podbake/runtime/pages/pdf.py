"""PDF files, through pdfium."""

import io
from typing import BinaryIO

import pypdfium2 as pdfium
from PIL import Image

from podbake.runtime.errors import BadRequest
from podbake.runtime.pages._pdf_page import PdfPage


def _refusal(stream: BinaryIO) -> BadRequest:
    """Asked anew: for a PDF without pages, pypdfium2 gives the error of some earlier file."""
    stream.seek(0)
    content = stream.read()
    if handle := pdfium.raw.FPDF_LoadMemDocument64(content, len(content), None):
        pdfium.raw.FPDF_CloseDocument(handle)
        return BadRequest("The PDF has no pages", "Get a whole copy of it.")
    locked = (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY)
    if pdfium.raw.FPDF_GetLastError() in locked:
        return BadRequest("The PDF needs a password", "Send a copy without one (qpdf --decrypt).")
    return BadRequest("The PDF is damaged or cut short", "Get a whole copy of it.")


class PdfFile:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        try:
            self._pdf = pdfium.PdfDocument(stream)
        except pdfium.PdfiumError as error:
            raise _refusal(stream) from error

    @property
    def is_dynamic_form(self) -> bool:
        """Its content is XFA, and its pages only ask for another viewer."""
        return bool(self._pdf.get_formtype() == pdfium.raw.FORMTYPE_XFA_FULL)

    def __len__(self) -> int:
        return len(self._pdf)

    def _show_form_values(self) -> None:
        self._pdf.init_forms()
        if self._pdf.formenv:  # without the tint that a viewer gives to fields
            pdfium.raw.FPDF_SetFormFieldHighlightAlpha(self._pdf.formenv, 0)

    def page(self, index: int, dpi: int, pixels: int) -> PdfPage:
        self._show_form_values()
        return PdfPage(self._pdf[index], dpi, pixels)

    def render(self, index: int, dpi: int, pixels: int) -> Image.Image:
        return self.page(index, dpi, pixels).draw()

    def split(self, index: int) -> bytes:
        """This may change the open document, which is then fit only to be closed."""
        if len(self) == 1:
            self._stream.seek(0)
            return self._stream.read()
        if self.is_dynamic_form:
            # A copied page would no longer say that it is a placeholder, so the others go instead.
            for other in reversed(range(len(self))):
                if other != index:
                    self._pdf.del_page(other)
            self._pdf.save(output := io.BytesIO())
            return output.getvalue()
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
