"""Generated pages with a stamp and a signature at known places. Needs only Pillow."""

import math
import random

from PIL import Image, ImageDraw, ImageFont

CLASSES = ("stamp", "signature")
WORDS = "il tribunale civile ha deciso la causa promossa contro parte convenuta euro atto"


def text_page(seed, size=(825, 1175)):
    chance, (width, height) = random.Random(seed), size
    page = Image.new("RGB", size, "white")
    letters = round(width * chance.uniform(0.018, 0.028))
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(letters)
    for top in range(height // 10, round(height * chance.uniform(0.3, 0.5)), letters * 2):
        line = " ".join(chance.choices(WORDS.split(), k=chance.randint(5, 10)))
        draw.text((width * 0.12, top), line, fill="black", font=font)
    return page


def stamped(page, seed, kinds=CLASSES):
    """A copy of `page` with `kinds` drawn on its lower half, and the box of each."""
    chance, page = random.Random(seed), page.convert("RGB")
    draw, (width, height) = ImageDraw.Draw(page), page.size
    boxes = {}
    for kind, side in zip(kinds, chance.sample([0.05, 0.55], 2), strict=False):
        across = width * chance.uniform(0.2, 0.3)
        left, top = width * (side + chance.uniform(0, 0.1)), height * chance.uniform(0.52, 0.76)
        box = (left, top, left + across, top + across * (1 if kind == "stamp" else 0.45))
        (_draw_stamp if kind == "stamp" else _draw_signature)(draw, box, chance)
        boxes[kind] = box
    return page, boxes


def _draw_stamp(draw, box, chance):
    ink = chance.choice([(190, 30, 40), (30, 60, 180), (110, 40, 150)])
    left, top, right, bottom = box
    across = right - left
    for inset in (0, across * 0.12):
        ring = (left + inset, top + inset, right - inset, bottom - inset)
        draw.ellipse(ring, outline=ink, width=round(across * 0.04))
    font = ImageFont.load_default(round(across * 0.16))
    draw.text(((left + right) / 2, (top + bottom) / 2), "VISTO", fill=ink, font=font, anchor="mm")


def _draw_signature(draw, box, chance):
    left, top, right, bottom = box
    loops, phase = chance.uniform(4, 7), chance.uniform(0, math.tau)
    points = [
        (
            left + (right - left) * step / 120,
            (top + bottom + (bottom - top) * math.sin(phase + step / 120 * loops * math.tau)) / 2,
        )
        for step in range(121)
    ]
    draw.line(points, fill=(20, 30, 90), width=round((right - left) * 0.03), joint="curve")
