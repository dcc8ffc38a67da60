import random

import pytest
from PIL import Image, ImageChops, ImageDraw, ImageFont

from podbake.runtime.pages.blank import measure_ink
from tests.support.pod import DOCUMENTS

A4_AT_100_DPI = (827, 1170)


def page(paper=255, grain=0, text="", ink=0):
    sheet = Image.new("L", A4_AT_100_DPI, paper)
    if grain:
        noise = Image.frombytes("L", sheet.size, random.Random(1).randbytes(827 * 1170))
        sheet = noise.point(lambda level: paper + (level - 128) * grain // 128)
    ImageDraw.Draw(sheet).text((400, 1100), text, fill=ink, font=ImageFont.load_default(14))
    return sheet


@pytest.mark.parametrize(("paper", "grain"), [(255, 0), (0, 0), (180, 0), (225, 20)])
def test_bare_paper_is_blank(paper, grain):
    assert measure_ink(page(paper, grain))["blank"]


@pytest.mark.parametrize(
    "sheet",
    [
        {"text": "Sì"},
        {"text": "1"},
        {"text": "Visto", "ink": 215},
        {"text": "Visto", "paper": 0, "ink": 255},
        {"text": "Visto", "paper": 225, "grain": 20, "ink": 90},
    ],
    ids=str,
)
def test_one_word_is_not_blank(sheet):
    assert not measure_ink(page(**sheet))["blank"]


@pytest.mark.parametrize("reduction", [1, 2, 3])
def test_dust_and_a_faint_line_at_any_resolution(reduction):
    def blank(name):
        return measure_ink(Image.open(DOCUMENTS / name).reduce(reduction))["blank"]

    assert (blank("blank_dusty.png"), blank("faint_line.png")) == (True, False)


def test_uneven_light_hides_no_faint_word_and_makes_no_ink():
    shade = Image.linear_gradient("L").resize(A4_AT_100_DPI).point(lambda level: level // 4)
    assert measure_ink(ImageChops.subtract(page(), shade))["blank"]
    assert not measure_ink(ImageChops.subtract(page(text="Visto", ink=215), shade))["blank"]


def test_one_pixel():
    assert measure_ink(Image.new("RGB", (1, 1)))["blank"]
