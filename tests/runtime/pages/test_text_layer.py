"""Born-digital pages, and the text layers that must not be trusted."""

import base64
import zlib

import pytest
from PIL import Image

from podbake.runtime.pages._text_layer import is_garbage
from tests.support.scans import LINES, pdf, photograph, printed, saved, written

pytestmark = pytest.mark.slow
TEXT = "\n".join(LINES[2:6])
OWN = written(LINES[2:6])


def deflated(picture, keep=1.0):
    data = zlib.compress(picture.convert("L").tobytes())
    return picture.size, "FlateDecode", data[: round(len(data) * keep)]


@pytest.mark.parametrize(
    ("keys", "angle"),
    [
        ("", 0),
        ("/Rotate 90", 90),
        ("/Rotate 180", 180),
        ("/CropBox [20 100 400 290] /Rotate 270", -90),
    ],
)
def test_own_text_has_the_boxes_that_ocr_finds(read, keys, angle):
    [own] = read(pdf(OWN, page=keys)).pages
    assert (own.text, own.source, own.angle, read.passes) == (TEXT, "text_layer", angle, 0)
    [seen] = read(pdf(OWN, page=keys), text_layer="off").pages
    assert (seen.source, seen.angle, seen.width, seen.height) == (
        "ocr",
        angle,
        own.width,
        own.height,
    )
    for line, found in zip(own.lines, seen.lines, strict=True):
        assert line.bbox == pytest.approx(found.bbox, abs=5)


def test_columns_stay_apart_and_a_heading_written_last_comes_first(read):
    content = written(["one", "two"], y=200) + " " + written(["three", "four"], 250, 200)
    assert read(pdf(f"{content} {written(['Heading'])}")).text == "Heading\none\ntwo\nthree\nfour"


WRONG = written(["These are not the words on the page"] * 4)
SCAN = deflated(printed(size=(1000, 666)))
UNTRUSTED = {
    "garbage": (pdf(OWN, face="/ToUnicode 7 0 R"), "garbage"),
    "invisible": (pdf(f"q 450 0 0 300 0 0 cm /P Do Q 3 Tr {WRONG}", picture=SCAN), "invisible"),
    "under a scan": (pdf(f"{WRONG} 450 0 0 300 0 0 cm /P Do", picture=SCAN), "mostly a picture"),
}


@pytest.mark.parametrize("name", UNTRUSTED)
def test_untrusted_layer_gives_way_to_ocr(read, name):
    document, why = UNTRUSTED[name]
    [page] = read(document).pages
    assert (page.text, page.source, page.warnings) == (TEXT, "ocr", [])
    assert why in page.notes[0].message


@pytest.mark.parametrize("hiding", ["1 g {}", "{} 38 94 60 18 re f"])
def test_a_word_that_does_not_show_is_left_out(read, hiding):
    [page] = read(pdf(f"{OWN} {hiding.format(written(['Hidden'], y=100))}")).pages
    assert (page.text, page.source) == (TEXT, "text_layer")


@pytest.mark.parametrize("dpi", [36, 72, 200])
@pytest.mark.parametrize(("word", "size"), [("Hidden", 12), ("Hidden", 3), ("I", 12), ("ill", 6)])
def test_no_word_is_too_small_to_be_hidden_or_to_show(read, word, size, dpi):
    content = f"{OWN} {written([word], y=100, size=size)}"
    assert read(pdf(content), dpi=dpi).text == f"{TEXT}\n{word}"
    [page] = read(pdf(f"{content} 39 99 45 {size} re f"), dpi=dpi).pages
    assert (page.text, page.source) == (TEXT, "text_layer")


def test_a_bar_that_leaves_a_comma_and_the_tips_of_letters_hides_the_word(read):
    [page] = read(pdf(f"{OWN} {written(['Highly,'], y=100)} 39 99 34.5 8 re f")).pages
    assert (page.text, page.source) == (TEXT, "text_layer")


@pytest.mark.parametrize(
    "covered",
    [
        f"{written(['Name:Hidden'], y=100)} 75.5 96 60 15 re f",
        f"{written(['Hidden'], y=100)} 1 g 38 96 60 15 re f 0 g {written(['Name'], y=100)}",
        f"{written(['Hidden'], y=100)} 38 96 60 15 re f 1 g {written(['REMOVED'], y=100)}",
    ],
    ids=["half a word", "written over", "a label on the bar"],
)
def test_what_is_covered_is_not_given_with_what_shows_in_its_place(read, covered):
    text = read(pdf(f"{OWN} {covered}")).text
    assert text.startswith(TEXT) and "Hidden" not in text


@pytest.mark.parametrize(
    "marked",
    ["{} 38 103 90 .7 re f", "{} 38 99.5 90 1 re f", "38 94 90 18 re f 1 g {}", ".85 g {}"],
    ids=["struck out", "on a rule", "white on black", "pale"],
)
def test_words_that_can_still_be_read_are_kept(read, marked):
    [page] = read(pdf(f"{OWN} {marked.format(written(['Pay: 12.50 all'], y=100))}")).pages
    assert (page.text, page.source) == (f"{TEXT}\nPay: 12.50 all", "text_layer")


@pytest.mark.parametrize("order", ["{words} {picture}", "{picture} 3 Tr {words}"])
@pytest.mark.parametrize("width", [120, 240], ids=["a logo's size", "larger"])
def test_a_picture_is_read_in_place_of_the_words_that_it_hides(read, order, width):
    picture = deflated(printed(["Paid in full"], (width * 3, 60), at=(10, 10)))
    words, placed = written(["Wrong words"], 44, 107), f"q {width} 0 0 20 40 100 cm /P Do Q"
    content = f"{OWN} {order.format(words=words, picture=placed)}"
    [page] = read(pdf(content, picture=picture)).pages
    assert (page.text, page.source) == (f"{TEXT}\nPaid in full", "text_layer")


def test_print_in_a_picture_beside_the_text_is_read_too(read):
    picture = deflated(printed(LINES[6:], (1000, 250)))
    [page] = read(pdf(f"{OWN} 360 0 0 90 20 60 cm /P Do", picture=picture)).pages
    assert (page.text.splitlines(), page.source) == (LINES[2:], "text_layer")
    assert [region.label for region in page.regions] == ["Image"]


def test_a_photograph_beside_the_text_costs_no_ocr(read):
    document = read(pdf(f"{OWN} 200 0 0 130 40 40 cm /P Do", picture=deflated(photograph())))
    assert (document.text, document.warnings, read.passes) == (TEXT, [], 0)


JPEG = saved(printed().convert("L"), "JPEG")


def wrapped(jpeg):
    return [
        ((1000, 560), "ASCII85Decode DCTDecode", base64.a85encode(jpeg) + b"~>"),
        ((1000, 560), "FlateDecode DCTDecode", zlib.compress(jpeg)),
    ]


@pytest.mark.parametrize("picture", wrapped(JPEG), ids=["ascii85", "flate"])
def test_a_whole_jpeg_under_another_filter_is_read(read, picture):
    document = read(pdf("450 0 0 300 0 0 cm /P Do", picture=picture))
    assert LINES[2] in document.text and not document.unread_pages


@pytest.mark.parametrize(
    "picture",
    [
        deflated(printed(), 0.5),
        ((1000, 560), "DCTDecode", JPEG[: len(JPEG) // 2]),
        ((9, 9), "JPXDecode", b"x" * 99),
        *wrapped(JPEG[: len(JPEG) // 2]),
    ],
    ids=["flate", "jpeg", "jpeg2000", "jpeg in ascii85", "jpeg in flate"],
)
def test_damaged_picture_costs_a_scanned_page_and_is_warned_of_beside_text(read, picture):
    [unread] = read(pdf("450 0 0 300 0 0 cm /P Do", picture=picture)).unread_pages
    assert "picture is damaged" in unread.why
    document = read(pdf(f"{OWN} 90 0 0 60 40 40 cm /P Do", picture=picture))
    assert document.text.startswith(TEXT) and document.pages[0].noted("damaged_picture")


def test_a_whole_picture_of_white_paper_is_blank(read):
    white = deflated(Image.new("L", (300, 200), 255))
    assert read(pdf("450 0 0 300 0 0 cm /P Do", picture=white)).blank_pages == [0]


@pytest.mark.parametrize(
    ("text", "garbage"),
    [
        ("Contents ........................ 7", False),
        ("\uf0b7 first point \uf0b7 second point", False),
        ("Το συμβούλιο ενέκρινε την επισκευή, 東京都の人口", False),
        ("12.50 8.00 31.20 -5.75 100% €14", False),
        ("!\"#$ %&' ()*+ ,-./", True),
        ("Ôï óõìâïýëéï åíÝêñéíå ôçí åðéóêåõÞ", True),
        ("Wkh pruqlqj erdw wr Jxookdyhq ohdyhv whq plqxwhv odwhu zkloh wkh qruwkhuq", True),
    ],
)
def test_garbage_is_told_from_text(text, garbage):
    assert is_garbage(text) == garbage


def test_text_drawn_as_shapes_beside_own_text_is_read_too(read):
    ink = printed(["Paid in full"], (220, 50), at=(5, 5)).convert("L")
    dots = [(x, y) for y in range(50) for x in range(220) if ink.getpixel((x, y)) < 128]
    shapes = " ".join(f"{40 + x * 0.6:.1f} {120 - y * 0.6:.1f} .6 .6 re" for x, y in dots)
    assert read(pdf(f"{OWN} {shapes} f")).text == f"{TEXT}\nPaid in full"
