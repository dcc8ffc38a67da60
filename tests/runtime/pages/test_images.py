import io

import pytest
from PIL import Image, ImageChops

from podbake.runtime.errors import BadRequest, TooLarge
from podbake.runtime.pages.images import ImageFile

UNDO = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE"}
UNDO |= {6: "ROTATE_90", 7: "TRANSVERSE", 8: "ROTATE_270"}
PAGE = Image.new("L", (40, 64), 255)
PAGE.paste(0, (0, 0, 16, 8))


def opened(image, kind, max_pixels=10**6, **options):
    image.save(stream := io.BytesIO(), kind, **options)
    return ImageFile(stream, max_pixels)


def assert_is_the_page(file, index=0):
    shown = file.render(index, 200, 10**6).convert("L")
    assert shown.size == PAGE.size
    assert ImageChops.difference(shown, PAGE).getextrema()[1] < 40


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("tag", [*range(9), 77])
def test_upright_exactly_once(kind, tag):
    stored = PAGE.transpose(Image.Transpose[UNDO[tag]]) if tag in UNDO else PAGE
    exif = Image.Exif()
    exif[0x0112] = tag
    assert_is_the_page(opened(stored, kind, exif=exif))


@pytest.mark.parametrize(("mode", "white"), [("I;16", 65535), ("I;16", 4095), ("F", 1.0)])
def test_deep_greys_are_stretched(mode, white):
    deep = PAGE.convert("F").point(lambda level: (level * 0.9 / 255 + 0.1) * white)
    assert_is_the_page(opened(deep if mode == "F" else deep.convert("I").convert(mode), "TIFF"))


@pytest.mark.parametrize("ink", [0, 255])
def test_print_on_a_clear_ground(ink):
    clear = Image.merge("LA", [Image.new("L", PAGE.size, ink), ImageChops.invert(PAGE)])
    assert_is_the_page(opened(clear, "PNG"))


def test_palette_whose_clear_colour_is_black():
    indexed = PAGE.point(lambda level: level // 255).convert("P")
    indexed.putpalette([0] * 6)
    assert_is_the_page(opened(indexed, "PNG", transparency=1))


def test_fax_gets_square_pixels():
    assert opened(PAGE, "TIFF", dpi=(204, 98)).render(0, 200, 10**6).size == (40, 133)


def test_previews_are_not_pages():
    assert len(opened(PAGE.convert("RGB"), "MPO", save_all=True, append_images=[PAGE])) == 1
    thumbnail = PAGE.reduce(4)
    thumbnail.encoderinfo = {"tiffinfo": {254: 1}}
    file = opened(PAGE, "TIFF", save_all=True, append_images=[thumbnail, PAGE])
    assert len(file) == 2
    assert_is_the_page(file, 1)


@pytest.mark.parametrize("options", [{}, {"big_tiff": True}, {"compression": "tiff_lzw"}])
def test_a_tiffs_page_is_reached_without_reading_those_before_it(tmp_path, options):
    class Counted(io.FileIO):
        reads = 0

        def read(self, size=-1):
            self.reads += 1
            return super().read(size)

    def reads_for_the_last_of(count):
        blank, path = Image.new("L", (8, 8)), tmp_path / f"{count}.tif"
        blank.save(path, save_all=True, append_images=[blank] * (count - 2) + [PAGE], **options)
        with path.open("rb") as stream:
            assert len(ImageFile(stream, 10**6)) == count
        with Counted(path) as stream:
            assert_is_the_page(ImageFile(stream, 10**6), count - 1)
            return stream.reads

    assert reads_for_the_last_of(40) == reads_for_the_last_of(4)


def test_pixel_limit_holds_for_every_frame():
    with pytest.raises(TooLarge):
        opened(PAGE, "TIFF", 3000, save_all=True, append_images=[PAGE.resize((100, 100))])


def test_postscript_is_not_run():
    with pytest.raises(BadRequest, match="not a PDF or an image"):
        opened(PAGE, "EPS")
