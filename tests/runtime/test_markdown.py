"""The Markdown writer, judged by markdown-it: CommonMark with GitHub's tables and strikethrough."""

import html
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from PIL import Image

from podbake.runtime.engines.blocks import Block, build_page, html_to_text
from podbake.runtime.engines.deepseek import parse_reply
from podbake.runtime.engines.doctags import parse_doctags
from podbake.runtime.markdown import SPLIT, document_markdown, page_markdown
from podbake.runtime.outcomes import PageOutcome, assemble
from podbake.runtime.results import Line, Page, Region, Table
from tests.support.batch import split_pages

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
MARKUP = [
    *string.punctuation,
    *(" ", " ", "\t", "\n", "\n", "\r", "\xa0", "    ", "a", "è", "1", "1. ", "2) ", "- ", "# "),
    *("**a**", "_a_", "a_b", "~~a~~", "```", "---", "===", "|-|", "[a](b)", "![a](b)", "[a]: b"),
    *("<b>", "<div", "<a@b.it>", "<http://a>", "&amp;", "&#65;", "\\*", "<!-- page:2 -->", SPLIT),
]
TEXT = st.lists(st.sampled_from(MARKUP), max_size=12).map("".join)
FACTS = {"model_attempts": {"truncated": False}}


def parsed(markdown):
    """The kinds of thing that a reader sees, and the words of each."""
    kinds, texts = set(), []
    for token in PARSER.parse(markdown):
        kinds |= {each.type.removesuffix("_open") for each in (token, *(token.children or ()))}
        if token.type in ("inline", "fence"):
            parts = [
                each.content or " " * (each.type == "softbreak") for each in token.children or ()
            ]
            texts.append(("".join(parts) or token.content).split())
    return {k for k in kinds if not k.endswith("_close")} - {"inline", "text", "softbreak"}, texts


def page_of(*lines, **more):
    """Each line is its text, left, top and right; it is 20 pixels high."""
    boxed = [Line(text=text, bbox=(left, top, right, top + 20)) for text, left, top, right in lines]
    text = "\n".join(line.text for line in boxed)
    return Page(index=0, text=text, width=1000, height=1000, lines=boxed, **more)


def blocks_page(*labelled):
    blocks = [
        Block(label, (0, 30 * n, 900, 30 * n + 20), html_to_text(markup), markup)
        for n, (label, markup) in enumerate(labelled)
    ]
    return build_page(blocks, Image.new("1", (1000, 1000)), 0, FACTS)


@pytest.mark.slow
@settings(max_examples=300)
@given(st.lists(TEXT, min_size=1, max_size=3))
def test_lines_that_look_like_markup_stay_text(texts):
    page = page_of(*((text, 0, 25 * n, 900) for n, text in enumerate(texts)))
    markdown = document_markdown(assemble("tesseract", [PageOutcome(page=page)]))
    kinds, found = parsed(markdown)
    assert kinds <= {"paragraph"}
    assert [word for words in found for word in words] == page.text.split()
    assert len(split_pages(markdown)) == 1


@settings(max_examples=60)
@pytest.mark.parametrize(
    ("label", "kinds"),
    [
        ("title", {"heading"}),
        ("list_item", {"bullet_list", "list_item", "paragraph"}),
        ("code", {"fence"}),
    ],
)
@given(text=TEXT.filter(str.strip))
def test_a_labelled_block_holds_its_text_and_nothing_else(label, kinds, text):
    text = f"• {text}" if label == "list_item" else text
    page = page_of((text, 0, 0, 900), regions=[Region(label=label, bbox=(0, 0, 900, 20))])
    assert parsed(page_markdown(page)) == (kinds, [text.removeprefix("• ").split()])


@settings(max_examples=80)
@given(st.lists(st.tuples(TEXT, TEXT.filter(str.strip)), min_size=1, max_size=3))
def test_each_cell_holds_its_text_and_nothing_else(rows):
    cells = ["".join(f"<td>{html.escape(cell)}</td>" for cell in row) for row in rows]
    page = blocks_page(("Table", f"<table><tr>{'</tr><tr>'.join(cells)}</tr></table>"))
    kinds, found = parsed(page_markdown(page))
    assert {"table"} <= kinds <= {"table", "thead", "tbody", "tr", "th", "td"}
    assert found == [cell.split() for row in rows for cell in row]


@settings(max_examples=200)
@given(TEXT)
def test_a_models_own_markdown_holds_no_html_or_link(text):
    page = Page(index=0, text=text, width=1, height=1, meta={"markdown": True})
    assert not parsed(page_markdown(page))[0] & {"html_block", "html_inline", "link", "image"}


def test_ordinary_text_gets_no_backslash():
    text = (
        "Art. 5 [sic] R&D: 3 * 4 < 20 > 7, file_name, C:\\temp, #12, -5 €, a | b! Firma ____\n1.500"
    )
    assert page_markdown(Page(index=0, text=text, width=1, height=1)) == text


@pytest.mark.parametrize(
    ("third", "fourth", "parted"),
    [
        (("of a sentence.", 0, 50, 890), ("The next", 0, 75, 900), False),
        (("and", 0, 50, 200), ("so on", 0, 75, 900), False),
        (("on page", 0, 50, 900), ("12. Then", 0, 75, 900), False),
        (("a gap", 0, 50, 900), ("below", 0, 90, 900), True),
        (("a column", 0, 50, 900), ("beside", 950, 0, 1800), True),
        (("ends short.", 0, 50, 300), ("The next one is long", 0, 75, 900), True),
        (("an indent.", 0, 50, 900), ("The next", 60, 75, 900), True),
        (("a list:", 0, 50, 900), ("a) first", 0, 75, 900), True),
    ],
)
def test_paragraphs_are_found_from_the_boxes(third, fourth, parted):
    page = page_of(("one", 0, 0, 900), ("two", 0, 25, 900), third, fourth)
    gap = "\n\n" if parted else "\n"
    assert page_markdown(page).replace("\\", "") == f"one\ntwo\n{third[0]}{gap}{fourth[0]}"


def test_a_models_blocks_become_headings_lists_formulas_and_tables():
    table = (
        "<p>Table 1</p><table><caption>Costs</caption>"
        '<tr><th rowspan="2">Item</th><th colspan="2">Price</th></tr><tr><th>net<th>gross</tr>'
        "<tr><td>a|b</td><td>1<br>2</td><td><input type=checkbox checked></td></tr></table>Notes"
    )
    page = blocks_page(
        ("title", "Sentenza"),
        ("SectionHeader", "<h2>In fatto</h2>"),
        ("section_header_level_2", "Primo"),
        ("Heading", "Wide text"),
        ("Picture", ""),
        ("ListGroup", "<ul><li>• uno</li><li>due</li></ul>"),
        ("list_item", "3. tre"),
        ("Equation", "<math>\\frac{a}{b_1}</math>"),
        ("Table", table),
    )
    assert page_markdown(page).split("\n\n") == [
        "# Sentenza",
        "## In fatto",
        "### Primo",
        "Wide text",
        "- uno\n- due",
        "3. tre",
        "```math\n\\frac{a}{b_1}\n```",
        "Table 1",
        "Costs",
        "| Item | Price |  |\n| --- | --- | --- |\n|  | net | gross |\n| a\\|b | 1 2 | [x] |",
        "Notes",
    ]


def test_granites_spanning_cells_keep_their_columns():
    reply = (
        "<section_header_level_1>Costs</section_header_level_1><otsl>"
        "<ched>Item<ched>Price<lcel><nl><ucel><ched>net<ched>gross<nl>"
        "<fcel>Free<lcel><fcel>0<nl><ucel><xcel><fcel>1<nl></otsl>"
    )
    page = build_page(parse_doctags(reply, 9, 9), Image.new("1", (9, 9)), 0, FACTS)
    assert page_markdown(page).splitlines() == [
        "## Costs",
        "",
        "| Item | Price |  |",
        "| --- | --- | --- |",
        "|  | net | gross |",
        "| Free |  | 0 |",
        "|  |  | 1 |",
    ]


def test_a_table_replaces_its_lines_only_if_it_says_what_they_say():
    lines = ("Above", 0, 0, 900), ("b 2", 0, 60, 900), ("a 1", 0, 85, 900), ("Below", 0, 140, 900)
    table = Table(bbox=(0, 50, 900, 120), html="<tr><td>a<td>1<tr><td>b<td>2")
    page = page_of(*lines, tables=[table])
    assert page_markdown(page) == "Above\n\n| a | 1 |\n| --- | --- |\n| b | 2 |\n\nBelow"

    cut = page.model_copy(update={"text": "Above\nb 2\na"})
    assert page_markdown(cut) == "Above\n\nb 2\na"
    table.html = "<tr><td>a<td>1<tr><td>b"
    assert page_markdown(page) == "Above\n\nb 2\na 1\n\nBelow"


def test_a_wild_span_makes_no_huge_table():
    markup = "<table>" + '<tr><td colspan="999999" rowspan="999999">a</td></tr>' * 5 + "</table>"
    markdown = page_markdown(blocks_page(("Table", markup)))
    assert len(markdown) < 2000 and markdown.count("a") == 5


def test_deepseeks_markdown_is_kept_and_its_tables_become_pipe_tables():
    reply = (
        "## Titolo\n\n\\(a<b\\) è **vero**\n<table><tr><td>x</td><td>y</td></tr></table><img src=a>"
    )
    page = build_page(parse_reply(reply, 9, 9), Image.new("1", (9, 9)), 0, FACTS, gap="\n\n")
    assert page_markdown(page, "deepseek") == (
        "## Titolo\n\n\\(a<b\\) è **vero**\n\n| x | y |\n| --- | --- |\n\n\\<img src=a>"
    )


def test_chosen_pages_keep_their_numbers():
    pages = [
        Page(index=n, text=text, width=1, height=1) for n, text in ((1, "b"), (4, ""), (6, "g"))
    ]
    assert document_markdown(assemble("any", [PageOutcome(page=page) for page in pages])) == (
        f"b\n<!-- page:5 -->\n{SPLIT}\n\n<!-- page:7 -->\n{SPLIT}\ng\n"
    )
