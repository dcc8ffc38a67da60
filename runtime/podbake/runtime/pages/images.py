"""Image files: each frame upright, opaque and 8-bit, as a viewer would show it."""

import io
import math
import os
from typing import BinaryIO, cast

from pi_heif import register_heif_opener
from PIL import Image, ImageChops, ImageStat, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from podbake.runtime.errors import BadRequest, TooLarge
from podbake.runtime.pages.formats import IMAGE_FORMATS

_ORIENTATION, _SUBFILE_TYPE, _REDUCED_COPY = 0x0112, 254, 1
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

Image.MAX_IMAGE_PIXELS = None  # the max_pixels setting is checked instead, on every frame
register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)

# Where each page of a recent TIFF begins. Walking to it for each page would take time squared.
_tiff_pages: dict[tuple[int, ...], list[int]] = {}
_TIFFS_REMEMBERED = 64


def has_colour(bitmap: Image.Image) -> bool:
    """In grey, a page is a third of the bytes to hold and to send."""
    size = (bitmap.width // 4 + 1, bitmap.height // 4 + 1)
    first, *others = bitmap.resize(size, Image.Resampling.NEAREST).split()[:3]
    return any(ImageChops.difference(first, other).getbbox() for other in others)


def _upright(frame: Image.Image) -> Image.Image:
    # Loading turns a TIFF upright and drops its tag, so the tag is read afterwards.
    frame.load()
    try:
        turn = _TURNS.get(frame.getexif().get(_ORIENTATION, 1))
    except Exception:  # damaged EXIF raises many kinds, and means no more than none
        turn = None
    return frame if turn is None else frame.transpose(turn)


def _eight_bit(frame: Image.Image) -> Image.Image:
    """Stretch deep greys over 0 to 255; a conversion would clip them all to white."""
    frame = frame.convert("F")
    brightest = frame.getextrema()[1]
    assert isinstance(brightest, int | float)
    scale = 255 / brightest if brightest > 0 else 0
    return frame.point(lambda level: level * scale).convert("L")


def _opaque(frame: Image.Image) -> Image.Image:
    """On white paper, unless what shows is itself nearly white."""
    frame = frame.convert("RGBA")
    alpha = frame.getchannel("A")
    shown = frame.convert("L")
    mostly_clear = 0 < ImageStat.Stat(alpha).mean[0] < 128
    light = mostly_clear and ImageStat.Stat(shown, alpha).mean[0] > 192
    # A pale but opaque slip with dark print on it still belongs on white.
    light = light and not any(shown.histogram(alpha.point(lambda a: 255 * (a > 128)))[:128])
    paper = Image.new("RGB", frame.size, "black" if light else "white")
    paper.paste(frame, mask=alpha)
    return ImageChops.invert(paper) if light else paper


def _plain(frame: Image.Image) -> Image.Image:
    if frame.mode.startswith(("I", "F")):
        return _eight_bit(frame)
    if frame.has_transparency_data:
        return _opaque(frame)
    if frame.mode == "LAB":
        return frame.getchannel("L")
    return frame.convert("L" if frame.mode in ("1", "L") else "RGB")


def _square_pixels(frame: Image.Image, dpi: tuple[float, float]) -> Image.Image:
    """A fax has twice as many dots across as down."""
    across, down = map(float, dpi)
    if not (down > 0 and 1.5 < across / down < 4.5):
        return frame
    return frame.resize((frame.width, round(frame.height * across / down)))


class _TiffFrom(io.RawIOBase):
    """A TIFF whose header names another of its directories as the first."""

    def __init__(self, stream: BinaryIO, directory: int) -> None:
        self._stream = stream
        stream.seek(0)
        head = stream.read(8)
        size = 8 if b"+" in head[2:4] else 4  # BigTIFF
        self._head = head[:size] + directory.to_bytes(size, "little" if head[0] == 73 else "big")

    def read(self, size: int = -1) -> bytes:
        at, content = self._stream.tell(), self._stream.read(size)
        patch = self._head[at : at + len(content)]
        return patch + content[len(patch) :] if patch else content

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def fileno(self) -> int:
        return self._stream.fileno()


def _identity(stream: BinaryIO) -> tuple[int, ...] | None:
    try:
        status = os.fstat(stream.fileno())
    except io.UnsupportedOperation:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class ImageFile:
    def __init__(self, stream: BinaryIO, max_pixels: int) -> None:
        self._stream, self._max_pixels = stream, max_pixels
        try:
            self._image = Image.open(stream, formats=list(IMAGE_FORMATS))
        except UnidentifiedImageError as error:
            raise BadRequest(
                "The file is not a PDF or an image, or it is damaged",
                f"Send a PDF or one of {', '.join(IMAGE_FORMATS)}.",
            ) from error
        self._is_tiff = self._image.format == "TIFF"
        self._check_size()
        self._frames = self._tiff_directories() if self._is_tiff else range(self._frame_count())

    def _frame_count(self) -> int:
        # The further frames of a phone's JPEG are previews and depth maps.
        return 1 if self._image.format == "MPO" else getattr(self._image, "n_frames", 1)

    def _tiff_directories(self) -> list[int]:
        identity = _identity(self._stream)
        key = (*identity, self._max_pixels) if identity else None
        if key in _tiff_pages:
            return _tiff_pages[key]
        assert isinstance(self._image, TiffImageFile)
        first, pages = self._image.tag_v2.offset, []
        for frame in range(self._frame_count()):
            self._image.seek(frame)
            self._check_size()
            if not self._image.tag_v2.get(_SUBFILE_TYPE, 0) & _REDUCED_COPY:
                pages.append(self._image.tag_v2.offset)
        if len(_tiff_pages) >= _TIFFS_REMEMBERED:
            _tiff_pages.clear()
        if key and pages:
            _tiff_pages[key] = pages
        return pages or [first]

    def _check_size(self) -> None:
        width, height = self._image.size
        if width * height > self._max_pixels:
            raise TooLarge(
                f"The image has {width} x {height} pixels; the limit is {self._max_pixels:,}",
                "Scale it down, or raise PODBAKE_MAX_PIXELS.",
            )

    def __len__(self) -> int:
        return len(self._frames)

    def _page(self, index: int) -> Image.Image:
        if self._is_tiff:
            from_there = _TiffFrom(self._stream, self._frames[index])
            self._image = Image.open(cast(BinaryIO, from_there), formats=["TIFF"])
        else:
            self._image.seek(index)
        self._check_size()
        dpi = self._image.info.get("dpi", (1, 1))
        return _square_pixels(_plain(_upright(self._image)), dpi)

    def render(self, index: int, dpi: int, pixels: int) -> Image.Image:
        page = self._page(index)
        scale = math.sqrt(pixels / (page.width * page.height))
        if scale >= 1:
            return page
        size = (max(1, int(page.width * scale)), max(1, int(page.height * scale)))
        return page.resize(size, Image.Resampling.LANCZOS, reducing_gap=2)

    def split(self, index: int) -> bytes:
        if len(self) == 1:
            self._stream.seek(0)
            return self._stream.read()
        page, output = self._page(index), io.BytesIO()
        page.info.clear()
        page.save(output, "PNG")
        return output.getvalue()

    def close(self) -> None:
        self._image.close()
