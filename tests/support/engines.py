"""Helpers for the tests of engines and their processes."""

import asyncio
import time
from contextlib import suppress

import psutil
from PIL import Image

from tests.support import CASES, EXPECTED

DOCUMENTS = CASES / "documents"
TRUTH = EXPECTED["documents"]["clean.png"]["pages"][0]


def clean_page():
    return Image.open(DOCUMENTS / "clean.png").convert("L")


def first_lines():
    """The top of the clean page, which holds its first two lines."""
    return clean_page().crop((0, 200, 1650, 400))


def alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def descendants():
    return {child.pid for child in psutil.Process().children(recursive=True) if alive(child.pid)}


def started_since(before):
    """The command lines of the descendants that are not in `before`, so a failure names them."""
    commands = {}
    for pid in descendants() - before:
        with suppress(psutil.NoSuchProcess):
            commands[pid] = "(it has just ended)"
            commands[pid] = " ".join(psutil.Process(pid).cmdline())
    return commands


async def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        await asyncio.sleep(0.01)
    return value


def skip_ahead(seconds):
    """Put the running loop's clock forward, so that a deadline passes when a test is ready."""
    loop = asyncio.get_running_loop()
    before = loop.time
    loop.time = lambda: before() + seconds


def character_errors(text, truth=TRUTH):
    """Levenshtein's distance as a share of the truth's length."""
    row = list(range(len(truth) + 1))
    for index, read in enumerate(text, 1):
        before, row = row, [index]
        for column, right in enumerate(truth):
            row.append(min(before[column] + (read != right), before[column + 1] + 1, row[-1] + 1))
    return row[-1] / len(truth)


def overlap(one, other):
    """Intersection over union."""
    width = max(0, min(one[2], other[2]) - max(one[0], other[0]))
    height = max(0, min(one[3], other[3]) - max(one[1], other[1]))
    areas = sum((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in (one, other))
    return width * height / (areas - width * height)


def text_box_fraction(page):
    x0, y0, x1, y1 = zip(*(line.bbox for line in page.lines), strict=True)
    return min(x0) / page.width, min(y0) / page.height, max(x1) / page.width, max(y1) / page.height


def lay_out(venv, packages=(), built_from="0" * 64):
    """The files by which a venv is recognised; `packages` gives more, as (path, text)."""
    files = {f"lib/python3.11/site-packages/{name}": text for name, text in packages}
    if built_from:
        files["podbake-lock.sha256"] = built_from
    for name, text in {"bin/python": "", **files}.items():
        (venv / name).parent.mkdir(parents=True, exist_ok=True)
        (venv / name).write_text(text)
    return venv
