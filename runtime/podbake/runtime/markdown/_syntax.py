"""Text in Markdown's syntax. Only what could be taken for markup gets a backslash."""

import re
from collections.abc import Iterable, Sequence

_INLINE = re.compile(
    r"""
      (?P<harmless> (?<=[ \t]) (?:\*+|_+|~+) (?=[ \t]|$) | (?<=[^\W_]) _+ (?=[^\W_]) )
    | \*+ | _+ | ~+ | `
    | \\ (?![^\W_]|[ ])
    | < (?![ ])
    | \] (?=[(:])          # without these there is no link, image or definition
    | & (?=\#?\w+;)
    """,
    re.VERBOSE,
)
# Where the backslash goes in a line that would open a block, or underline the line above.
_OPENS_BLOCK = re.compile(
    r"(?=>|#{1,6}(?:\s|$)|[-+](?:\s|$)|[-=:|\s]+$)|[0-9]{1,9}(?=[.)](?:\s|$))"
)
_HTML_OR_LINK = re.compile(r"\\.|<(?=[A-Za-z/!?]|[^\s<>]*@)|\](?=[(:])")


def _inline(text: str) -> str:
    return _INLINE.sub(lambda found: found["harmless"] or "\\".join(("", *found[0])), text)


def _line(text: str) -> str:
    text = _inline(text)
    opening = _OPENS_BLOCK.match(text)
    return f"{opening[0]}\\{text[opening.end() :]}" if opening else text


def _one_line(text: str) -> str:
    return " ".join(text.split())


def paragraph(text: str) -> str:
    """It keeps the page's lines, and a blank one still parts it."""
    return re.sub(r"\n{3,}", "\n\n", "\n".join(_line(line.strip()) for line in text.splitlines()))


def heading(text: str, level: int) -> str:
    return "#" * level + " " + re.sub(r"(?<!\S)(?=#+$)", r"\\", _inline(_one_line(text)))


def list_item(text: str) -> str:
    """A bullet or a number that was read becomes the item's own."""
    text = _one_line(text)
    if marker := re.match(r"(?:([0-9]{1,9}[.)])|[-*•·▪◦●–]) ", text):
        return f"{marker[1] or '-'} {_line(text[marker.end() :])}"
    return f"- {_line(text)}"


def fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return "\n".join([fence + language, *text.splitlines(), fence])


def pipe_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the head, which alone must be as long as the longest."""

    def row(cells: Iterable[str]) -> str:
        escaped = (_inline(_one_line(cell)).replace("|", "\\|") for cell in cells)
        return f"| {' | '.join(escaped)} |"

    width = max(map(len, rows))
    head = [*rows[0], *[""] * (width - len(rows[0]))]
    return "\n".join([row(head), row(["---"] * width), *map(row, rows[1:])])


def without_html_or_links(markdown: str) -> str:
    """A model's own Markdown keeps its headings, emphasis and formulas, and can load nothing."""
    last_close = markdown.rfind(">")

    def escape(found: re.Match[str]) -> str:
        at = found.start()
        comparison = found[0] == "<" and at > last_close and markdown[at - 1 : at].isalnum()
        return found[0] if comparison or found[0][0] == "\\" else f"\\{found[0]}"

    return _HTML_OR_LINK.sub(escape, markdown)
