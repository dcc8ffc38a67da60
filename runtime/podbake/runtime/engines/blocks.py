"""From a generative model's blocks to a page, with every fault of the reply noted."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from html.parser import HTMLParser
from typing import Any

from PIL.Image import Image

from podbake.runtime.quality import count_replacements, find_cutoff, without_garbage
from podbake.runtime.results import REPEATED, Box, Line, Page, Region, Table

_ENDS_LINE = {"br", "p", "div", "li", "tr", "table", "caption", "pre", "hr"}
_ENDS_LINE |= {f"h{level}" for level in range(1, 7)}
_TABLE = re.compile(r"<table\b.*?(?:</table>|\Z)", re.DOTALL | re.IGNORECASE)
_WARNINGS = {
    REPEATED: "The model repeated itself, so text may be missing.",
    "truncated": "The model's reply was cut off, so the end of the page is missing; "
    "raise max_tokens or max_continuations.",
    "no_confidence": "The server sent no logprobs, so there is no confidence.",
    "dropped_blocks": "Surya dropped text that the model placed where the page looks blank.",
}


@dataclass(frozen=True)
class Block:
    label: str
    bbox: Box
    text: str
    markup: str  # what the model wrote, where tables are looked for
    conf: float | None = None


class _Text(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._cells = 0
        self._in_cell = self._in_pre = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in ("td", "th"):
            self.pieces.append("\t" if self._cells else "")
            self._cells, self._in_cell = self._cells + 1, True
        elif tag == "input" and dict(attrs).get("type") in ("checkbox", "radio"):
            self.pieces.append("[x]" if "checked" in dict(attrs) else "[ ]")
        elif tag == "input":
            self.pieces.append(dict(attrs).get("value") or "")
        else:
            self._boundary(tag)
        self._in_pre |= tag == "pre"

    def handle_endtag(self, tag: str) -> None:
        self._in_pre &= tag != "pre"
        self._in_cell &= tag not in ("td", "th")
        self._boundary(tag)

    def _boundary(self, tag: str) -> None:
        if tag in ("tr", "table"):
            self._cells, self._in_cell = 0, False
        if tag in _ENDS_LINE:
            self.pieces.append(" " if self._in_cell else "\n")

    def handle_data(self, data: str) -> None:
        in_row = self._cells and not self._in_pre
        self.pieces.append(re.sub(r"[\t\r\n]+", " ", data) if in_row else data)


def html_to_text(markup: str) -> str:
    """A line for each paragraph, item or row, and a tab between cells."""
    parser = _Text()
    parser.feed(markup)
    parser.close()
    lines = (re.sub(r" *\t *", "\t", line) for line in "".join(parser.pieces).split("\n"))
    kept = (line.rstrip() if "<pre" in markup else line.strip(" ").rstrip() for line in lines)
    return "\n".join(filter(None, kept))


def build_page(
    blocks: Sequence[Block], bitmap: Image, index: int, facts: dict[str, Any], gap: str = "\n"
) -> Page:
    """`facts` holds model_attempts and whatever else is known of the reply."""
    truncated = facts["model_attempts"]["truncated"]
    page = Page(index=index, width=bitmap.width, height=bitmap.height)
    looped = facts.get(REPEATED, False)
    for block in blocks:
        bbox, text = _within(block.bbox, bitmap), block.text
        tables = _TABLE.findall(block.markup)
        # A table that the model finished may repeat itself honestly.
        if (truncated or not tables) and (cutoff := find_cutoff(text)):
            text = (text[: cutoff.at] if truncated else without_garbage(text)).rstrip()
            tables, looped = [], True
        page.regions.append(Region(label=block.label, bbox=bbox, conf=block.conf))
        page.tables += [Table(bbox=bbox, html=table) for table in tables]
        if text:
            page.lines.append(Line(text=text, bbox=bbox, conf=block.conf))
    page.text = gap.join(line.text for line in page.lines)
    if (truncated or not page.tables) and (cutoff := find_cutoff(page.text)):
        looped = True
        if truncated:  # it repeated whole blocks until it was stopped
            page.text = page.text[: cutoff.at].rstrip()
            page.lines = _lines_of(page.text, page.lines, gap)
    meta = facts | {
        REPEATED: looped,
        "truncated": truncated and not looped,
        "unreadable": count_replacements(page.text),
        "raw_chars": looped and len(gap.join(block.text for block in blocks)),
    }
    page.meta = {key: value for key, value in meta.items() if value}
    for code, sentence in _WARNINGS.items():
        if code in page.meta:
            page.warn(code, sentence)
    return page


def _lines_of(text: str, lines: Sequence[Line], gap: str) -> list[Line]:
    kept, start = [], 0
    for line in lines:
        if start < len(text):
            kept.append(line.model_copy(update={"text": text[start : start + len(line.text)]}))
        start += len(line.text) + len(gap)
    return kept


def _within(box: Box, bitmap: Image) -> Box:
    x0, x1 = sorted(round(min(max(0, x), bitmap.width), 1) for x in (box[0], box[2]))
    y0, y1 = sorted(round(min(max(0, y), bitmap.height), 1) for y in (box[1], box[3]))
    return x0, y0, x1, y1
