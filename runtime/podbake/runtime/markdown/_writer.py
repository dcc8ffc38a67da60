"""A page's blocks as Markdown, and pages joined by the markers that GlossAPI's readers split at."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from podbake.runtime.markdown import _syntax as syntax
from podbake.runtime.markdown._layout import Block, blocks_of
from podbake.runtime.markdown._tables import Grid, parse_table
from podbake.runtime.results import Document, Page

SPLIT = "<--- Page Split --->"
_LOOKS_LIKE_A_MARKER = re.compile(r"<(?=--- Page Split --->|!--\s*page:)")
_TABLE = re.compile(r"(<table\b.*?(?:</table>|\Z))", re.DOTALL | re.IGNORECASE)
# Labels, in lower case and without separators. Tesseract's "Heading" is not among them: it means
# any text that spans several columns.
_TITLES = ("title", "doctitle")
_SECTION = re.compile(r"(?:sectionheader|subtitle|paragraphtitle)(?:level([1-9]))?")
_FORMULAS = ("formula", "equation")


def document_markdown(document: Document) -> str:
    pages = document.pages
    return _joined([page_markdown(p, document.engine) for p in pages], [p.index + 1 for p in pages])


def join_pages(texts: Sequence[str], first_number: int = 1) -> str:
    """Every page keeps its slot, and no page's own text can pass for a marker."""
    return _joined(texts, count(first_number))


def _joined(texts: Sequence[str], numbers: Iterable[int]) -> str:
    parts: list[str] = []
    for text, number in zip(texts, numbers, strict=False):
        marker = f"\n<!-- page:{number} -->\n{SPLIT}\n" if parts else ""
        parts.append(marker + _LOOKS_LIKE_A_MARKER.sub(r"<\\", text.strip()))
    return "".join(parts).strip("\n") + "\n"


def page_markdown(page: Page, engine: str = "") -> str:
    """`engine` tells DeepSeek's pages where version 0.1.0, which did not mark them, read them."""
    if page.meta.get("markdown") or (engine == "deepseek" and "model_attempts" in page.meta):
        parts = _from_markdown(page.text)
    else:
        parts = (_written(block) for block in blocks_of(page.straightened()))
    return "\n\n".join(filter(None, parts))


def _from_markdown(text: str) -> Iterator[str]:
    for part in _TABLE.split(text):
        if _TABLE.match(part):
            yield _table(parse_table(part))
        else:
            yield syntax.without_html_or_links(re.sub("</?center>", "", part)).strip()


def _written(block: Block) -> str:
    label = re.sub(r"[\W_]", "", block.label.lower())
    if block.table:
        return _table(block.table)
    if label in _TITLES:
        return syntax.heading(block.text, 1)
    if section := _SECTION.fullmatch(label):
        return syntax.heading(block.text, min(6, 1 + int(section[1] or 1)))
    if label == "listitem":
        return syntax.list_item(block.text)
    if label == "listgroup":
        return "\n".join(syntax.list_item(line) for line in block.text.splitlines() if line.strip())
    if label == "code" or label in _FORMULAS:
        return syntax.fenced(block.text, "math" if label in _FORMULAS else "")
    return syntax.paragraph(block.text)


def _table(grid: Grid) -> str:
    table = syntax.pipe_table(grid.rows) if grid.rows else ""
    return f"{syntax.paragraph(grid.caption)}\n\n{table}".strip()
