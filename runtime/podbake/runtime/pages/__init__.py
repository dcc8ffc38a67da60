"""Documents to upright bitmaps. pdfium and the image decoders run only in child processes."""

from podbake.runtime.pages.rasteriser import Rasteriser, Rendered, Source, as_file

__all__ = ["Rasteriser", "Rendered", "Source", "as_file"]
