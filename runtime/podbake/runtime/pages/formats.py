"""The formats that podbake reads, and how each is told by its name and by its first bytes."""

import re
from typing import NamedTuple

HEAD_BYTES = 1028  # PDF readers allow a kilobyte of junk before the mark


class ImageFormat(NamedTuple):
    suffixes: str
    signature: bytes  # a pattern, strict enough that no text file begins with it


# By Pillow's names, one by one: it would hand EPS to Ghostscript. It opens a phone's MPO as JPEG.
IMAGE_FORMATS = {
    "PNG": ImageFormat(".png", rb"\x89PNG"),
    "JPEG": ImageFormat(".jpg .jpeg", rb"\xff\xd8\xff"),
    "TIFF": ImageFormat(".tif .tiff", rb"II[*+]\0|MM\0[*+]"),
    "WEBP": ImageFormat(".webp", rb"RIFF.{4}WEBPVP8"),
    "BMP": ImageFormat(".bmp", rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0"),
    "GIF": ImageFormat(".gif", rb"GIF8[79]a"),
    "JPEG2000": ImageFormat(".jp2 .j2k", rb"\0\0\0\x0cjP|\xff\x4f\xff\x51"),
    "PPM": ImageFormat(".pbm .pgm .ppm .pnm", rb"P[1-6f](?:(?:\s|#[^\r\n]*[\r\n])+\d+){2}\s"),
    "AVIF": ImageFormat(".avif", rb"\0\0..ftyp(?:.{4}){0,12}avi[fs]"),
    "HEIF": ImageFormat(".heic .heif", rb"\0\0..ftyp(?:.{4}){0,12}he(?:i[cxms]|v[cx])"),
}
SUFFIXES = (".pdf", *(each for kind in IMAGE_FORMATS.values() for each in kind.suffixes.split()))
_IMAGE = re.compile(b"|".join(kind.signature for kind in IMAGE_FORMATS.values()), re.DOTALL)


def is_pdf(head: bytes) -> bool:
    return b"%PDF-" in head and not _IMAGE.match(head)


def is_document(head: bytes) -> bool:
    return b"%PDF-" in head or bool(_IMAGE.match(head))
