"""Whether a page needs its colours: in grey it is a third of the bytes to hold and to send."""

from PIL import Image, ImageChops


def has_colour(bitmap: Image.Image) -> bool:
    size = (bitmap.width // 4 + 1, bitmap.height // 4 + 1)
    first, *others = bitmap.resize(size, Image.Resampling.NEAREST).split()[:3]
    return any(ImageChops.difference(first, other).getbbox() for other in others)
