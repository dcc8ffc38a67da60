"""DocTags, the markup that Granite-Docling writes, read into blocks.

An element is a tag, four <loc_N> on a grid of 500, and its text. A table is in OTSL: a tag before
each slot of its grid, and <nl> after each row. Nothing is escaped, so only DocTags' own tags count
as markup. An element that was never closed keeps its text.
"""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from podbake.runtime.engines.blocks import Block, html_to_text
from podbake.runtime.results import Box

_GRID = 500
_TABLES = ("otsl", "document_index")
_FIGURES = ("picture", "chart")
_GROUPS = "doctag|page_break|ordered_list|unordered_list|inline|key_value_region|form|group"
_ELEMENTS = (
    r"title|section_header_level_\d|text|paragraph|list_item|caption|footnote|page_header"
    r"|page_footer|formula|code|references?|smiles|checkbox_(?:un)?selected|(?:key|value)_\d{1,4}|"
) + "|".join((*_TABLES, *_FIGURES))
_TAG = re.compile(
    rf"<loc_(?P<location>\d{{1,4}})>|<(?P<element>{_ELEMENTS})>|</(?P<end>{_ELEMENTS})>"
    r"|<(?P<slot>[felux]cel|[cr]hed|srow|nl)>"
    rf"|(?P<group></?(?:{_GROUPS})>)|<link_\d+>|<\|end_of_text\|>|<end_of_utterance>"
)
_CUT_TAG = re.compile(r"</?[a-z_0-9]*\Z")
_CODE_LANGUAGE = re.compile(r"\A\s*<_[^<>]*_>")
_FIGURE_CLASS = re.compile(r"<(\w+)>")
_MARKS = ("stamp", "signature")  # the classes of picture that detection looks for
_LABELS = {"section_header_level_1": "section_header", "otsl": "table"}
_TICKS = {"checkbox_selected": "[x] ", "checkbox_unselected": "[ ] "}
# The slots that a cell to their left, or above them, reaches into.
_FROM_LEFT, _FROM_ABOVE = ("lcel", "xcel"), ("ucel", "xcel")
_HEADERS = ("ched", "rhed")


@dataclass
class _Slot:
    tag: str
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces).strip()


@dataclass
class _Element:
    tag: str
    outer: list[int]  # the locations of the group that it stands in
    locations: list[int] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)
    slots: list[_Slot] = field(default_factory=list)

    def wraps(self, tag: str) -> bool:
        """Whether that tag, opened here, holds this element's own content."""
        if tag == "otsl":
            return self.tag == "chart"
        return tag == "text" and self.tag == "list_item" and not "".join(self.pieces).strip()


def has_elements(reply: str) -> bool:
    return any(tag["element"] for tag in _TAG.finditer(reply))


def parse_doctags(reply: str, width: int, height: int) -> list[Block]:
    """The blocks in the order written. A caption or a note follows what it belongs to."""
    blocks = (_block(element, width, height) for element in _elements(reply))
    return [block for block in blocks if block]


def _elements(reply: str) -> list[_Element]:
    elements: list[_Element] = []
    current: _Element | None = None
    outer: list[int] = []  # the locations of a group, for those of its parts that have none

    def begin(tag: str) -> _Element:
        elements.append(_Element(tag, outer[-4:]))
        return elements[-1]

    for piece in _pieces(_CUT_TAG.sub("", reply)):
        if isinstance(piece, str):
            if current or piece.strip():
                current = current or begin("text")
                (current.slots[-1] if current.slots else current).pieces.append(piece)
        elif piece["group"]:
            current, outer = None, []
        elif piece["end"]:
            current = None
        elif piece["element"]:
            if not (current and current.wraps(piece["element"])):
                current = begin(piece["element"])
        elif piece["location"]:
            (current.locations if current else outer).append(int(piece["location"]))
        elif piece["slot"]:
            current = current or begin("otsl")
            current.slots.append(_Slot(piece["slot"]))
    return elements


def _pieces(reply: str) -> Iterator[str | re.Match[str]]:
    """Text and tags, in turn."""
    position = 0
    for tag in _TAG.finditer(reply):
        yield from (reply[position : tag.start()], tag)
        position = tag.end()
    yield reply[position:]


def _block(element: _Element, width: int, height: int) -> Block | None:
    label = _LABELS.get(element.tag) or re.sub(r"^(key|value)_\d+", r"\1", element.tag)
    text = "".join(element.pieces)
    if label in _FIGURES:
        label = next((name for name in _FIGURE_CLASS.findall(text) if name in _MARKS), label)
        text = _FIGURE_CLASS.sub("", text)
    elif label == "code":
        text = _CODE_LANGUAGE.sub("", text)
    table = _table_html(element.slots)
    text = "\n".join(filter(None, [text.strip(), html_to_text(table)]))
    text = (_TICKS.get(label, "") + text).rstrip()
    if not text and len(element.locations) < 4:
        return None
    return Block(label, _box(element, width, height), text, table)


def _box(element: _Element, width: int, height: int) -> Box:
    for locations in (element.locations, element.outer):
        if len(locations) >= 4:
            x0, y0, x1, y1 = (location / _GRID for location in locations[:4])
            return x0 * width, y0 * height, x1 * width, y1 * height
    return 0, 0, width, height


def _table_html(slots: list[_Slot]) -> str:
    rows: list[list[_Slot]] = [[]]
    for slot in slots:
        if slot.tag == "nl":
            rows.append([])
        # No text belongs after <nl>, but where the model wrote some, it begins the next row.
        if slot.tag != "nl" or slot.text:
            rows[-1].append(slot)
    rows = [row for row in rows if row]
    covered: set[tuple[int, int]] = set()
    lines = []
    for y, row in enumerate(rows):
        cells = []
        for x, slot in enumerate(row):
            if (x, y) not in covered:
                across, down = _span(rows, x, y, covered)
                covered.update((x + i, y + j) for i in range(across) for j in range(down))
                cells.append(_cell_html(slot, across, down))
        lines.append(f"<tr>{''.join(cells)}</tr>")
    return f"<table>{''.join(lines)}</table>" if lines else ""


def _span(
    rows: list[list[_Slot]], x: int, y: int, covered: set[tuple[int, int]]
) -> tuple[int, int]:
    """A cell's columns and rows. It covers no text and no other cell, however ragged the grid."""

    def continues(x: int, y: int, tags: tuple[str, ...]) -> bool:
        inside = y < len(rows) and x < len(rows[y]) and (x, y) not in covered
        return inside and rows[y][x].tag in tags and not rows[y][x].text

    across = down = 1
    while continues(x + across, y, _FROM_LEFT):
        across += 1
    while continues(x, y + down, _FROM_ABOVE) and all(
        continues(x + i, y + down, _FROM_LEFT + _FROM_ABOVE) for i in range(1, across)
    ):
        down += 1
    return across, down


def _cell_html(slot: _Slot, across: int, down: int) -> str:
    name = "th" if slot.tag in _HEADERS else "td"
    spans = (("colspan", across), ("rowspan", down))
    attributes = "".join(f' {key}="{count}"' for key, count in spans if count > 1)
    return f"<{name}{attributes}>{html.escape(slot.text, quote=False)}</{name}>"
