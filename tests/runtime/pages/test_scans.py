"""Pages as people scan them, read by tesseract."""

import re

import pytest
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageOps

from podbake.runtime.errors import BadRequest
from tests.support import EXPECTED
from tests.support.pod import DOCUMENTS
from tests.support.scans import (
    CELLS,
    LINES,
    SCANS,
    font,
    photograph,
    printed,
    prose,
    ruled_table,
    scanned,
    shaded,
    turned,
)

pytestmark = pytest.mark.slow
CASES = EXPECTED["scans"]
TEXT = "\n".join(LINES[2:6])
ANGLES = {"upside_down.png": 180, "skew_4.png": -4, "skew_4_dense.png": -4, "skew_7.png": 7}
DOUBTFUL = ("scan_greek.png", "xfa_placeholder.pdf", "no_pages.pdf", "zeroed_block.pdf")


def cells_of(table):
    return [re.findall("<td.*?>(.*?)</td>", row) for row in table.html.split("</tr>")[:-1]]


def codes(document):
    return [note.code for page in document.pages for note in page.notes]


@pytest.mark.parametrize("name", [name for name in CASES if name not in DOUBTFUL])
def test_case_is_read_exactly(read, name):
    case, document = CASES[name], read(SCANS / name)
    assert [page.text for page in document.pages] == case["pages"]
    assert (document.warnings, document.unread_pages) == ([], [])
    assert document.blank_pages == [n for n, text in enumerate(case["pages"]) if not text]
    assert codes(document) == ["no_print"] * len(document.blank_pages)
    assert document.pages[0].angle == pytest.approx(ANGLES.get(name, 0), abs=0.3)
    tables = [cells_of(table) for table in document.pages[0].tables]
    assert tables == ([case["cells"]] if "cells" in case else [])


def test_another_script_is_warned_of_and_not_said_to_be_turned(read):
    document = read(SCANS / "scan_greek.png")
    assert (codes(document), document.pages[0].angle) == (["low_confidence"], 0)
    assert "another language or script" in document.warnings[0]


def test_lines_of_another_script_among_good_ones_are_warned_of(read):
    greek = CASES["scan_greek.png"]["pages"][0].splitlines()[1:]
    document = read(printed(LINES[2:] + greek))
    assert document.text.startswith(TEXT) and "low_confidence" in codes(document)


@pytest.mark.parametrize("layer", ["auto", "off"])
def test_dynamic_xfa_form_is_warned_of(read, layer):
    [warning] = read(SCANS / "xfa_placeholder.pdf", text_layer=layer).warnings
    assert "XFA" in warning


def test_a_locked_pdf_leaves_no_mark_on_the_next(read):
    with pytest.raises(BadRequest, match="needs a password"):
        read(DOCUMENTS / "user_password.pdf")
    with pytest.raises(BadRequest, match=r"^The PDF has no pages"):
        read(SCANS / "no_pages.pdf")


def test_damaged_picture_is_unread_and_not_blank(read):
    document = read(SCANS / "zeroed_block.pdf")
    assert [page.text for page in document.pages] == ["First page 111", "", "Third page 333"]
    [unread] = document.unread_pages
    assert (unread.page, document.blank_pages) == (1, []) and "picture is damaged" in unread.why


def test_a_clean_scan_takes_one_pass(read):
    document = read(scanned(printed()), lang="auto")
    assert (document.text, document.lang, read.passes) == (TEXT, "ita+eng", 1)
    assert (document.pages[0].source, codes(document)) == ("ocr", [])


@pytest.mark.parametrize("angle", [90, -90, 180, 15, -15, 1.5, 97, -172])
def test_turned_page_gives_its_text_its_angle_and_boxes_where_the_print_is(read, angle):
    picture = turned(printed(), angle)
    [page] = read(picture).pages
    assert (page.text, page.warnings, (page.width, page.height)) == (TEXT, [], picture.size)
    assert page.angle == pytest.approx(angle, abs=0.3)
    ink = ImageOps.invert(picture.convert("L")).point(lambda level: 255 * (level > 128))
    for line in page.lines:
        assert ink.crop(line.bbox).getbbox()
        ImageDraw.Draw(ink).polygon(line.polygon, 0)
        ImageDraw.Draw(ink).line([*line.polygon, line.polygon[0]], 0, 7)
    assert not ink.getbbox()
    lefts = [line.bbox[0] for line in page.straightened().lines]
    assert max(lefts) - min(lefts) < 6


@pytest.mark.parametrize("angle", [90, 180, -90])
def test_a_few_turned_capitals_are_set_right_by_reading_them(read, angle):
    [page] = read(turned(printed(LINES[:1]), angle)).pages
    assert (page.text, page.angle) == (LINES[0], angle)


@pytest.mark.parametrize(("angle", "down"), [(0, True), (3, True), (-90, True), (0, False)])
def test_scanned_table_gives_every_cell_between_its_sentences(read, angle, down):
    [page] = read(scanned(turned(ruled_table(down=down), angle))).pages
    assert page.text.splitlines() == [LINES[2], *map(" ".join, CELLS), LINES[3]]
    assert ([cells_of(table) for table in page.tables], page.warnings) == ([CELLS], [])


def test_empty_and_joined_cells_keep_their_places(read):
    table = ruled_table([CELLS[0], ["Rope", "", "4", "12.50"], ["Total <b>", "", "", "50.00"]])
    ImageDraw.Draw(table).rectangle((285, 243, 510, 298), "white")
    [table] = read(table).pages[0].tables
    assert cells_of(table)[1:] == [["Rope", "", "4", "12.50"], ["Total &lt;b&gt;", "50.00"]]
    assert '<td colspan="3">Total' in table.html


def _under(colour, box=(70, 120, 930, 165)):
    band = Image.new("RGB", (1000, 560), "white")
    band.paste(colour, box)
    return ImageChops.multiply(printed(), band)


def _last_line_in(ink):
    return printed(LINES[5:6], at=(80, 215), ink=ink, on=printed(LINES[2:5]))


HARD_TO_SEE = {
    "shaded and skewed": lambda: scanned(shaded(turned(printed(), 5))),
    "hard shadow": lambda: _under((110, 110, 110), (500, 0, 1000, 560)),
    "yellow highlighter": lambda: _under((255, 240, 0)),
    "blue highlighter": lambda: _under((60, 150, 255)),
    "yellow print": lambda: _last_line_in((255, 240, 0)),
    "pale print": lambda: _last_line_in((195, 195, 195)),
    "white on black": lambda: ImageOps.invert(printed()),
    "huge letters": lambda: printed(size=(5000, 1600), at=(200, 200), letters=150),
    "on a dark desk": lambda: ImageOps.expand(printed(), 150, (40, 35, 30)).rotate(4, 3),
}


@pytest.mark.parametrize("name", HARD_TO_SEE)
def test_every_word_is_read(read, name):
    document = read(HARD_TO_SEE[name]())
    assert (document.text, document.warnings) == (TEXT, [])


def test_a_very_wide_page_is_read_in_strips(read):
    page = printed(["Left end"], (34_000, 120), at=(80, 40))
    [page] = read(printed(["Right end"], at=(33_500, 40), on=page)).pages
    assert page.text == "Left end\nRight end"
    assert page.lines[1].bbox[0] == pytest.approx(33_500, abs=5)


def _punched(**look):
    page = Image.new("L", (1240, 1750), 250)
    for y in (630, 1100):
        ImageDraw.Draw(page).ellipse((50, y, 86, y + 36), **look)
    return page


TEXTLESS = {
    "holes": lambda: _punched(fill=10),
    "rims of holes": lambda: scanned(_punched(outline=60, width=3)),
    "edge": lambda: ImageOps.expand(ImageOps.expand(Image.new("L", (800, 900), 250), 20), 5, 250),
    "photograph": photograph,
    "photograph on paper": lambda: ImageOps.expand(photograph(seed=1), 150, 255),
    "show-through": lambda: scanned(ImageOps.mirror(printed(LINES, ink=(215, 215, 215)))),
}


@pytest.mark.parametrize("name", TEXTLESS)
def test_a_page_without_text_keeps_its_slot_and_fails_nothing(read, name):
    document = read(TEXTLESS[name]())
    assert (document.text, document.blank_pages, document.lost) == ("", [0], False)
    assert (codes(document), document.warnings) == (["no_print"], [])


ILLEGIBLE = {
    "blurred": lambda: printed(prose(8, 1, 50)).filter(ImageFilter.GaussianBlur(5)),
    "tiny": lambda: printed(prose(8, 1, 50)).reduce(7),
    "mirrored": lambda: ImageOps.mirror(printed()),
}


@pytest.mark.parametrize("name", ILLEGIBLE)
def test_print_that_cannot_be_read_is_never_a_clean_success(read, name):
    document = read(ILLEGIBLE[name]())
    assert not document.blank_pages
    assert document.lost or "low_confidence" in codes(document)


def test_one_word_beside_holes_is_read(read):
    page = _punched(fill=10)
    ImageDraw.Draw(page).text((500, 800), "Cancelled", 0, font())
    assert read(page).text == "Cancelled"


@pytest.mark.parametrize("text", ["7", "ua"])
def test_a_lone_figure_or_two_letters_are_read(read, text):
    assert read(printed([text], at=(480, 300))).text == text


def _with_label(label, angle):
    page = printed(size=(1200, 800))
    slip = turned(printed([label], (330, 50), at=(5, 5)), angle)
    page.paste(slip, (1180 - slip.width, 380))
    return page


@pytest.mark.parametrize("angle", [-90, 90, -35])
def test_a_label_that_slants_or_runs_up_the_margin_is_read(read, angle):
    document = read(_with_label("Signed by Marjorie", angle))
    assert (document.text, document.warnings) == (f"{TEXT}\nSigned by Marjorie", [])


def test_print_outside_every_box_is_warned_of_with_its_place(read):
    [page] = read(_with_label("ЖЩЮЯ ФДЖБ ЩЮЯД", -35)).pages
    [note] = page.notes
    assert (page.text, note.code, note.warning) == (TEXT, "print_missed", True)
    assert all(left > 860 and top > 380 for left, top, _, _ in note.value)
