"""What the console shows of each page: that it is blank, turned, doubtful or born-digital."""

import io
import json
import re

import pytest
from PIL import Image, ImageOps
from playwright.sync_api import expect

from podbake.runtime.results import PRINT_MISSED, Note
from tests.runtime.console.steps import (
    INVOICE,
    button,
    choice,
    downloaded,
    read,
    region,
    share_of,
    share_of_sheet,
)
from tests.support import CASES
from tests.support.scans import smudged, turned
from tests.support.text_model import scan_of

pytestmark = pytest.mark.slow


def tiff_of(*pages):
    first, *rest = (Image.open(io.BytesIO(page)) for page in pages)
    first.save(encoded := io.BytesIO(), "TIFF", save_all=True, append_images=rest)
    return encoded.getvalue()


def test_blank_pages_are_listed_and_selected_pages_keep_their_numbers(visit, pod):
    tab = visit(pod)
    tab.get_by_label("Pages").fill("2,4-")
    read(tab, tiff_of(INVOICE, scan_of("Seconda pagina"), INVOICE, scan_of(), INVOICE, scan_of()))
    blank = tab.get_by_role("group", name="Blank pages")
    expect(blank).to_have_text("Blank pages:p. 4p. 6")
    expect(tab.get_by_role("img", name="Page 2")).to_be_visible()
    assert "Seconda pagina" in downloaded(tab, "Markdown")
    button(tab, "Next page").click()
    expect(tab.get_by_role("img", name="Page 4")).to_be_visible()
    button(blank, "Go to page 6").click()
    expect(tab.get_by_role("img", name="Page 6")).to_be_visible()
    expect(region(tab, "Text")).to_contain_text("This page is blank.")


def test_what_was_not_read_is_shown(visit, pod):
    smudged().save(encoded := io.BytesIO(), "PNG")
    tab = visit(pod)
    read(tab, tiff_of(INVOICE, encoded.getvalue()), "two.tif")
    expect(tab.get_by_text("Page 2 was not read")).to_be_visible()
    assert json.loads(downloaded(tab, "JSON"))["unread_pages"][0]["page"] == 1


def test_print_that_the_engine_left_out_is_boxed(visit, pod):
    def with_a_gap(route):
        job = route.fetch().json()
        if job["result"]:
            gap = Note(code=PRINT_MISSED, message="A gap.", warning=True, value=[[90, 20, 400, 60]])
            job["result"]["pages"][0]["notes"] = [gap.model_dump()]
        route.fulfill(json=job)

    tab = visit(pod)
    tab.route(re.compile("wait="), with_a_gap)
    read(tab, INVOICE)
    expect(tab.get_by_role("img", name="Page 1")).to_be_visible()
    wanted = share_of([90, 20, 400, 60], *Image.open(io.BytesIO(INVOICE)).size)
    assert share_of_sheet(tab, tab.locator("rect.missed")) == pytest.approx(wanted, abs=0.02)
    tab.get_by_role("checkbox", name="Unread print").uncheck()
    expect(tab.locator("rect.missed")).to_be_hidden()


def test_the_lit_box_and_its_line_stay_in_sight(visit, pod):
    tab = visit(pod)
    read(tab, scan_of(*(f"Responsabilità{number}" for number in range(40))))
    lines = region(tab, "Text").get_by_role("listitem")
    expect(lines).to_have_count(40)
    lines.first.focus()
    for keys, row in (
        (["ArrowDown"] * 25, lines.nth(25)),
        (["End"], lines.last),
        (["Home"], lines.first),
    ):
        for key in keys:
            tab.keyboard.press(key)
        expect(row).to_be_focused()
        expect(row).to_be_in_viewport(ratio=0.9)
        expect(tab.locator("rect.lit")).to_be_in_viewport(ratio=0.9)
        expect(tab.locator("rect.lit")).to_have_text(row.locator("span").inner_text())
    lines.nth(2).hover()
    expect(tab.locator("rect.lit")).to_have_text(lines.nth(2).locator("span").inner_text())


@pytest.mark.parametrize("angle", [90, -7])
def test_on_a_turned_page_the_boxes_lie_on_the_print(visit, pod, angle):
    lines = [f"Il tribunale ha letto la riga numero {number} della prova" for number in range(6)]
    page = Image.open(io.BytesIO(scan_of(*lines)))
    turned(page, angle).save(encoded := io.BytesIO(), "PNG")
    tab = visit(pod)
    read(tab, encoded.getvalue())
    expect(tab.get_by_role("img", name="Page 1")).to_be_visible()
    expect(region(tab, "Text")).to_contain_text("clockwise; shown upright")
    expect(tab.locator("rect.line")).to_have_count(6)

    # What the screen shows without its boxes: ink in each box, and none outside them.
    boxes = [box.bounding_box() for box in tab.locator("rect.line").all()]
    tab.get_by_role("checkbox", name="Lines").uncheck()
    sheet = tab.locator(".sheet").bounding_box()
    shot = Image.open(io.BytesIO(tab.locator(".sheet").screenshot())).convert("L")
    ink = shot.point(lambda shade: 255 * (shade < 128))
    for box in boxes:
        left, top = round(box["x"] - sheet["x"]), round(box["y"] - sheet["y"])
        edges = (left, top, left + round(box["width"]), top + round(box["height"]))
        inked = ink.crop(edges).getbbox()
        assert inked[2] - inked[0] > 0.9 * box["width"] > 10 * box["height"]
        ink.paste(0, edges)
    assert ImageOps.crop(ink, 2).getbbox() is None


def test_a_page_says_where_its_text_came_from_and_what_is_wrong_with_it(visit, pod):
    tab = visit(pod)
    text = region(tab, "Text")
    read(tab, (CASES / "scans/digital_codes.pdf").read_bytes())
    expect(text).to_contain_text("the PDF's own text")
    choice(tab, "PDF's own text").select_option("off")
    button(tab, "Read").click()
    expect(text).to_contain_text("read by OCR")

    read(tab, (CASES / "scans/scan_greek.png").read_bytes())
    expect(text.locator(".notice.warn").first).to_contain_text("probably wrong")
    expect(tab.get_by_text("Page 1: ").first).to_contain_text("probably wrong")

    read(tab, (CASES / "scans/photo_page.pdf").read_bytes())
    button(tab.get_by_role("group", name="Pages without print"), "Go to page 2").click()
    expect(text.locator(".notice:not(.warn)")).to_contain_text("only marks or a picture")
    expect(tab.get_by_role("group", name="Blank pages")).to_have_count(0)
    expect(tab.get_by_role("alert")).to_have_count(0)
