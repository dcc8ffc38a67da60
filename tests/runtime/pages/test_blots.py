import pytest
from PIL import Image, ImageDraw

from podbake.runtime.pages._blots import Blot, darker_than, find_blots
from podbake.runtime.pages._pose import line_angle
from tests.support.scans import noise, printed, prose, turned


def flooded(mask):
    """The same marks, found a pixel at a time."""
    left = {(x, y) for x in range(mask.width) for y in range(mask.height) if mask.getpixel((x, y))}
    while left:
        mark = [left.pop()]
        for x, y in mark:
            near = {(x + a, y + b) for a in (-1, 0, 1) for b in (-1, 0, 1)} & left
            left -= near
            mark += near
        xs, ys = zip(*mark, strict=True)
        yield Blot(min(xs), min(ys), max(xs) + 1, max(ys) + 1, len(mark))


@pytest.mark.parametrize("seed", range(20))
def test_marks_are_those_that_flooding_finds(seed):
    mask = darker_than(noise((1 + 2 * seed, 30), seed), 40 + 6 * seed)
    assert sorted(find_blots(mask)) == sorted(flooded(mask))


def test_a_halftone_is_looked_at_from_further_away(monkeypatch):
    monkeypatch.setattr("podbake.runtime.pages._blots._MOST_RUNS", 500)
    mask = Image.new("L", (100, 100))
    for x in range(20, 80, 2):
        ImageDraw.Draw(mask).line((x, 20, x, 79), 255)
    assert [blot.box for blot in find_blots(mask)] == [(20, 20, 80, 80)]


@pytest.mark.parametrize("angle", [0, 0.4, -0.7, 11, 88])
def test_angle_of_the_lines(angle):
    page = turned(printed(prose(9, 0, 55)), angle).convert("L")
    assert line_angle(find_blots(darker_than(page, 160)))[0] == pytest.approx(angle, abs=0.15)
