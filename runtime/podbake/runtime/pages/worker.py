"""The child process that opens documents. It keeps nothing from one request to the next."""

import json
import signal
import socket
import sys
import warnings
from contextlib import closing
from typing import TYPE_CHECKING, Any, BinaryIO

from podbake.runtime.errors import BadRequest, OcrError, PageFailed
from podbake.runtime.pages import wire
from podbake.runtime.pages.blank import measure_ink
from podbake.runtime.pages.colour import has_colour
from podbake.runtime.pages.images import ImageFile

if TYPE_CHECKING:
    from podbake.runtime.pages.pdf import PdfFile

Reply = tuple[dict[str, Any], bytes]
_IMAGE_MARKS = (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*")


def _open(stream: BinaryIO, max_pixels: int) -> "PdfFile | ImageFile":
    """By the bytes, never the name. PDF readers allow a kilobyte of junk before the mark."""
    head = stream.read(1028)
    stream.seek(0)
    if not head:
        raise BadRequest("The file is empty", "Send the document again.")
    if b"%PDF-" in head and not head.startswith(_IMAGE_MARKS):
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
    return {"error": type(failure).__name__, "message": failure.message, "hint": failure.hint}, b""


def main() -> None:
    warnings.simplefilter("ignore")
    channel = socket.socket(fileno=int(sys.argv[1]))
    while True:
        message, descriptors, _, _ = socket.recv_fds(channel, wire.MAX_REQUEST, 1)
        if not message:
            return
        request = json.loads(message)
        # The kernel ends an endless page, even inside pdfium and with the parent gone.
        signal.alarm(request["timeout_s"])
        with open(descriptors[0], "rb") as stream:
            header, body = _handle(stream, request)
        signal.alarm(0)
        encoded = json.dumps(header).encode()
        channel.sendall(wire.LENGTHS.pack(len(encoded), len(body)) + encoded)
        channel.sendall(body)
        del body


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    main()
