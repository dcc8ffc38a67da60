"""The child process that opens documents. It keeps nothing from one request to the next."""

import signal
import sys
import warnings
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, BinaryIO

from podbake.runtime.channel import Channel, error_reply, frame_head
from podbake.runtime.errors import BadRequest, OcrError, PageFailed
from podbake.runtime.pages.blank import measure_ink
from podbake.runtime.pages.formats import HEAD_BYTES, is_pdf
from podbake.runtime.pages.images import ImageFile, has_colour

if TYPE_CHECKING:
    from podbake.runtime.pages.pdf import PdfFile

Reply = tuple[dict[str, Any], bytes]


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
    bitmap = document.render(request["index"], request["dpi"], request["pixels"])
    if bitmap.mode != "L" and not has_colour(bitmap):
        bitmap = bitmap.convert("L")
    return {"mode": bitmap.mode, "size": bitmap.size, "ink": measure_ink(bitmap)}, bitmap.tobytes()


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


if __name__ == "__main__":
    main()
