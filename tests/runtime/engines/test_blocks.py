import pytest
from PIL import Image

from podbake.runtime.engines.blocks import Block, build_page, html_to_text
from podbake.runtime.engines.deepseek import parse_reply
from tests.support import CASES


def page_of(*markups, truncated=False):
    blocks = [Block("Text", (-5, 90, 120, 10), html_to_text(each), each) for each in markups]
    facts = {"model_attempts": {"truncated": truncated}}
    return build_page(blocks, Image.new("L", (100, 100)), 0, facts)


def output(name):
    return (CASES / "model_outputs" / f"{name}.txt").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<h1>Titolo</h1><p>uno<br/>due <b>tre</b></p>", "Titolo\nuno\ndue tre"),
        ("<p>Rossi &amp; figli, 1 &lt; 2, &lt;b&gt;</p>", "Rossi & figli, 1 < 2, <b>"),
        ("<ul><li>a</li>\n<li>b</li></ul>", "a\nb"),
        ("<table><tr>\n<th>a</th> <th>b<br>c</th></tr><tr><td></td><td>2</td></tr>", "a\tb c\n\t2"),
        ("<math>x^2</math>", "x^2"),
        ('<input type="checkbox" checked> sì <input type="checkbox"> no', "[x] sì [ ] no"),
        ('Nome: <input type="text" value="Ada">', "Nome: Ada"),
        ("<pre>if x:\n  y</pre>", "if x:\n  y"),
    ],
)
def test_html_becomes_text(markup, text):
    assert html_to_text(markup) == text


def test_boxes_are_upright_and_on_the_page():
    assert page_of("a").lines[0].bbox == (0, 10, 100, 90)


def test_a_loop_is_cut_and_flagged_and_what_follows_it_is_kept():
    page = page_of(output("loop").rstrip() + "<p>Segue</p>", "Fine")
    assert page.text == "TRIBUNALE DI BORGOFINTO\nai sensi di legge\nSegue\nFine"
    assert page.meta["repeat_detected"] and "repeated itself" in page.warnings[0]


def test_blocks_repeated_until_the_cap_are_cut():
    page = page_of("Titolo", *["ancora"] * 40, truncated=True)
    assert [line.text for line in page.lines] == page.text.split("\n")
    assert page.text.count("ancora") == 10 and page.meta["repeat_detected"]


def test_honest_repeats_and_finished_tables_are_kept_whole():
    table = "<table>" + "<tr><td>0,00</td><td>pagata</td></tr>" * 30 + "</table>"
    page = page_of(output("honest_repeats"), table)
    assert page.text == output("honest_repeats").strip() + "\n0,00\tpagata" * 30
    assert [each.html for each in page.tables] == [table]
    assert not page.warnings


def test_lost_accents_are_counted():
    assert page_of(output("replacement_characters")).meta["unreadable"] == 21


def test_deepseeks_grounding_becomes_boxes_and_leaves_the_text():
    reply = (
        "<|ref|>title<|/ref|><|det|>[[0, 0, 999, 111]]<|/det|>\n# Titolo\n\n"
        "<|ref|>image<|/ref|><|det|>[[0, 333, 111, 444], [222, 333, 333, 666]]<|/det|>\n\n"
        "<|ref|>text<|/ref|><|det|>[[oops]]<|/det|>\n1 < 2<｜end▁of▁sentence｜>\n"
        "<|ref|>text<|/ref|><|det|>[[1"
    )
    blocks = [(b.label, tuple(map(round, b.bbox)), b.text) for b in parse_reply(reply, 900, 900)]
    assert blocks == [
        ("title", (0, 0, 900, 100), "# Titolo"),
        ("image", (0, 300, 300, 600), ""),
        ("text", (0, 0, 900, 900), "1 < 2"),
    ]
