"""The child process that opens documents. It holds no file from one request to the next."""

import gc
import logging
import signal
import sys
import warnings
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, BinaryIO

from PIL import Image

from podbake.runtime.channel import Channel, error_reply, frame_head
from podbake.runtime.errors import BadRequest, OcrError, PageFailed
from podbake.runtime.pages._layout import Layout
from podbake.runtime.pages._prepare import Redraw, prepare
from podbake.runtime.pages.blank import Ink, measure_ink
from podbake.runtime.pages.formats import HEAD_BYTES, is_pdf
from podbake.runtime.pages.images import ImageFile, has_colour

if TYPE_CHECKING:
    from podbake.runtime.pages.pdf import PdfFile

Reply = tuple[dict[str, Any], bytes]
Prepared = tuple[Image.Image, Ink, Layout]
_MOST_DAMAGED = 0.5  # of a page, beyond which the rest is not read either


def _open(stream: BinaryIO, max_pixels: int) -> "PdfFile | ImageFile":
    """By the bytes, never the name."""
    head = stream.read(HEAD_BYTES)
    stream.seek(0)
    if not head:
        raise BadRequest("The file is empty", "Send the document again.")
    if is_pdf(head):
        from podbake.runtime.pages.pdf import PdfFile

        return PdfFile(stream)
    return ImageFile(stream, max_pixels)


def _answer(document: "PdfFile | ImageFile", request: dict[str, Any]) -> Reply:
    if request["do"] == "count":
        return {"pages": len(document)}, b""
    if request["do"] == "split":
        return {}, document.split(request["index"])
    layout = Layout()
    if request["do"] == "render":
        bitmap = _plain(document.render(request["index"], request["dpi"], request["pixels"]))
        ink = measure_ink(bitmap)
    elif isinstance(document, ImageFile):
        shown = _plain(document.render(request["index"], request["dpi"], request["pixels"]))
        bitmap, ink, layout = _for_ocr(shown, None, shown.size, request)
    else:
        bitmap, ink, layout = _pdf_page(document, request)
    return {
        "mode": bitmap.mode,
        "size": bitmap.size,
        "ink": ink,
        "layout": layout,
    }, bitmap.tobytes()


def _plain(bitmap: Image.Image) -> Image.Image:
    return bitmap if bitmap.mode == "L" or has_colour(bitmap) else bitmap.convert("L")


def _for_ocr(
    shown: Image.Image, redraw: Redraw | None, frame: tuple[int, int], request: dict[str, Any]
) -> Prepared:
    if (ink := measure_ink(shown))["blank"]:
        return shown, ink, Layout(frame=frame)
    bitmap, layout = prepare(shown, redraw, request["style"], request["pixels"], request["turn"])
    layout["zoom"] *= max(shown.size) / max(frame)
    layout["frame"], layout["size"] = frame, bitmap.size
    return bitmap, ink, layout


def _pdf_page(document: "PdfFile", request: dict[str, Any]) -> Prepared:
    from podbake.runtime.pages._text_layer import RejectedError, read_layer

    page = document.page(request["index"], request["dpi"], request["pixels"])
    facts = Layout(frame=page.frame, xfa=document.is_dynamic_form)
    try:
        layer = read_layer(page) if request["text_layer"] else None
    except RejectedError as why:
        layer, facts["rejected"] = None, str(why)
    if layer:
        bitmap, layout = layer
        ink = Ink(ink=0, threshold=0, blank=False, why="it has text of its own")
        damaged = page.damaged_share(bitmap, round(layout["angle"]))
    else:
        zoom = page.zoom_for_scan()
        shown = page.draw(zoom)
        damaged = page.damaged_share(shown)
        bitmap, ink, layout = _for_ocr(shown, lambda by: page.draw(zoom * by), page.frame, request)
    if damaged > _MOST_DAMAGED or (damaged and ink["blank"]):
        raise PageFailed("The page's picture is damaged", "Get a whole copy of the PDF.")
    facts["damaged"] = damaged > 0
    return bitmap, ink, layout | facts


def _handle(stream: BinaryIO, request: dict[str, Any]) -> Reply:
    other_pages = False
    try:
        with closing(_open(stream, request["max_pixels"])) as document:
            other_pages = len(document) > 1
            return _answer(document, request)
    except OcrError as error:
        failure = error
    except Exception as error:  # decoders raise every kind on a damaged file
        cause = str(error).rstrip(".") or type(error).__name__
        failure = (
            PageFailed(f"The page is damaged ({cause})")
            if other_pages
            else BadRequest(f"The file is damaged ({cause})", "Get a whole copy of it.")
        )
    return error_reply(failure), b""


def main() -> None:
    warnings.simplefilter("ignore")
    logging.disable()  # pypdfium2 would advise a build of its own for each page of an XFA form
    gc.set_threshold(100_000)  # a page's marks are many small objects, and in no cycle
    channel = Channel(int(sys.argv[1]))
    with suppress(ConnectionError):
        while True:
            with channel.receive_file() as stream:
                request, _ = channel.receive()
                # The kernel ends an endless page, even inside pdfium and with the parent gone.
                signal.alarm(request["timeout_s"])
                header, body = _handle(stream, request)
            signal.alarm(0)
            channel.send(frame_head(header, len(body)), body)
            del body
            gc.collect(1)  # pdfium's objects are in cycles, and hold much memory


if __name__ == "__main__":
    main()
