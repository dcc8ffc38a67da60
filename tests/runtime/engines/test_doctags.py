import html
import itertools
import json
import random
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podbake.runtime.engines.doctags import parse_doctags
from tests.support.overlay import run_with

AT = "<loc_50><loc_100><loc_450><loc_200>"
PAGE = """<doctag><page_header><loc_40><loc_10><loc_200><loc_20>Porto di Gullhaven</page_header>
<title><loc_40><loc_30><loc_400><loc_50>Relazione</title>
<section_header_level_1><loc_40><loc_60><loc_200><loc_70>Città e più</section_header_level_1>
<text><loc_260><loc_80><loc_460><loc_120>Rossi & figli: 1 < 2</text>
<text><loc_40><loc_80><loc_240><loc_120>Scritto dopo, a sinistra.</text>
<unordered_list><list_item><loc_40><loc_130><loc_240><loc_140>corda</list_item>
<list_item><loc_40><loc_141><loc_240><loc_150>remo</list_item>
</unordered_list>
<formula><loc_40><loc_160><loc_240><loc_170>x ^ { 2 }</formula>
<code><loc_40><loc_180><loc_240><loc_200><_Python_>if x:
    y()</code>
<picture><loc_300><loc_300><loc_400><loc_400><logo></picture>
<footnote><loc_40><loc_460><loc_240><loc_470>1 Nota.</footnote>
<page_footer><loc_240><loc_480><loc_260><loc_490>3</page_footer>
</doctag>"""


def blocks(tags):
    return parse_doctags(tags, 1000, 1500)


def cells_of(table):
    """As a browser lays them out: row, column, rows, columns and text."""
    cells, taken = [], set()
    for y, row in enumerate(re.findall("<tr>(.*?)</tr>", table)):
        for _, attributes, text in re.findall(r"<(t[dh])([^>]*)>(.*?)</\1>", row):
            x = next(x for x in itertools.count() if (x, y) not in taken)
            spans = dict(re.findall(r'(\w+)span="(\d+)"', attributes))
            down, across = int(spans.get("row", 1)), int(spans.get("col", 1))
            taken |= set(itertools.product(range(x, x + across), range(y, y + down)))
            cells.append([y, x, down, across, html.unescape(text)])
    return cells


def random_table(seed):
    """A grid of 5 by 5, tiled with cells of up to 3 by 3."""
    chance, slots = random.Random(seed), {}
    for y, x in itertools.product(range(5), repeat=2):
        if (x, y) in slots:
            continue
        room = next(n for n in itertools.count(1) if x + n == 5 or (x + n, y) in slots)
        across, down = min(chance.choice([1, 1, 2, 3]), room), chance.choice([1, 1, 2, 3])
        for i, j in itertools.product(range(across), range(down)):
            slots[x + i, y + j] = "<xcel>" if i and j else "<lcel>" if i else "<ucel>"
        slots[x, y] = f"<{chance.choice(['fcel', 'fcel', 'ched', 'rhed'])}>è {x}&{y}"
        if across == down == 1 and chance.random() < 0.3:
            slots[x, y] = "<ecel>"
    rows = ("".join(slots[x, y] for x in range(5)) + "<nl>" for y in range(5))
    return f"<doctag><otsl>{AT}{''.join(rows)}</otsl></doctag>"


@pytest.mark.slow
def test_blocks_and_spanning_cells_are_those_of_docling_core(tmp_path):
    pages = [PAGE, *map(random_table, range(40))]
    script = Path(__file__).with_name("docling_reference.py").read_text(encoding="utf-8")
    done = run_with(tmp_path, ["docling-core==2.108.0"], script, json.dumps(pages))
    assert done.returncode == 0, done.stderr
    for tags, reference in zip(pages, json.loads(done.stdout), strict=True):
        ours = [
            [block.label, list(map(round, block.bbox)), cells_of(block.markup) or block.text]
            for block in blocks(tags)
        ]
        assert ours == reference, tags


@pytest.mark.parametrize(
    ("tags", "read"),
    [
        (f"<text>{AT}never closed", [("text", "never closed")]),
        (f"<text>{AT}uno<text>{AT}due</text>", [("text", "uno"), ("text", "due")]),
        (f"<text>{AT}a <b>, <ada@example.com></text>", [("text", "a <b>, <ada@example.com>")]),
        (f"<checkbox_selected>{AT}sì</checkbox_selected>", [("checkbox_selected", "[x] sì")]),
        (f"<picture>{AT}<signature></picture>", [("signature", "")]),
        (
            f"<otsl>{AT}<fcel>a<fcel>b<nl><caption>{AT}Tab. 1</caption></otsl>",
            [("table", "a\tb"), ("caption", "Tab. 1")],
        ),
        (f"<otsl>{AT}<lcel><fcel>a<nl><ucel><xcel><fcel>b<fc", [("table", "\ta\nb")]),
        (
            f"<key_value_region>{AT}<key_0>Nome<link_1></key_0><value_1>Ada</value_1>",
            [("key", "Nome"), ("value", "Ada")],
        ),
    ],
)
def test_text_that_docling_core_would_drop_or_move_is_kept(tags, read):
    assert [(block.label, block.text) for block in blocks(tags)] == read
    assert {block.bbox for block in blocks(tags)} == {(100, 300, 900, 600)}


def test_a_cells_text_stays_text():
    [table] = blocks(f"<otsl>{AT}<ched></th><img src=x><nl></otsl>")
    assert table.text == "</th><img src=x>"
    assert table.markup == "<table><tr><th>&lt;/th&gt;&lt;img src=x&gt;</th></tr></table>"


TAGS = re.findall(
    "<[^>]+>",
    "<text></text><otsl></otsl><fcel><ched><ecel><lcel><ucel><xcel><nl><loc_7><caption><picture>"
    "</picture><chart><code><list_item><inline></inline><doctag>",
)


@given(st.lists(st.sampled_from([*TAGS, None, None, None]), max_size=60))
def test_no_order_of_tags_loses_or_doubles_a_word(pieces):
    tags = "".join(piece or f"w{place}." for place, piece in enumerate(pieces))
    text = " ".join(block.text for block in blocks(tags))
    assert re.findall(r"w\d+\.", text) == re.findall(r"w\d+\.", tags)
