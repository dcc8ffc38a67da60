"""An engine's HTML table as rows of cells."""

import re
from dataclasses import dataclass

from podbake.runtime.engines.blocks import html_to_text

_ROW = re.compile(r"<tr\b[^<>]*>", re.IGNORECASE)
_CELL = re.compile(r"<t[dh]\b([^<>]*)>", re.IGNORECASE)
_WIDEST = 64  # columns that spans may fill, so that a wild one costs nothing


@dataclass(frozen=True)
class Grid:
    caption: str
    rows: list[list[str]]

    @property
    def text(self) -> str:
        return " ".join([self.caption, *(cell for row in self.rows for cell in row)])


def parse_table(html: str) -> Grid:
    """A spanning cell's text stands in its first slot, and the others that it covers are empty."""
    before, *rows = _ROW.split(html)
    captions, grid = [before], []
    covered_until: dict[int, int] = {}  # for each column, the first row that is free again
    for number, markup in enumerate(rows):
        stray, *cells = _CELL.split(markup)
        captions.append(stray)
        row: list[str] = []
        for attributes, content in zip(cells[::2], cells[1::2], strict=True):
            while covered_until.get(len(row), 0) > number:
                row.append("")
            columns = range(len(row), min(len(row) + _span(attributes, "colspan"), _WIDEST))
            covered_until |= dict.fromkeys(columns, number + _span(attributes, "rowspan"))
            row += [html_to_text(content), *[""] * (len(columns) - 1)]
        if row:
            grid.append(row)
    return Grid(html_to_text(" ".join(captions)), grid)


def _span(attributes: str, name: str) -> int:
    found = re.search(rf"""\b{name}\s*=\s*["']?([0-9]{{1,6}})""", attributes, re.IGNORECASE)
    return max(1, int(found[1])) if found else 1
