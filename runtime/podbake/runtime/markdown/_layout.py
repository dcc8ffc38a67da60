"""A page's text as blocks: the engine's own, its tables, and paragraphs found from the boxes.

The text decides what is written, and in what order. Lines, regions and tables only shape it, so
none of them can lose a word or bring back one that was cut.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from podbake.runtime.markdown._tables import Grid, parse_table
from podbake.runtime.results import Box, Page, Table

_SPACE = re.compile(r"\s*")
_ITEM = re.compile(r"(?:[-*•·▪◦●–]|\(?(?:[0-9]{1,3}|[A-Za-z])[.)])\s")
_ENDS_SENTENCE = re.compile(r"[.!?:;。][\"'”’»)]?$")
_WIDER_PITCH = 1.35  # than that of the lines around
_NEARBY = 2  # lines on each side


@dataclass(frozen=True)
class Block:
    text: str
    box: Box | None = None
    label: str = ""
    apart: bool = True  # it begins a paragraph, wherever it lies
    table: Grid | None = None


def blocks_of(page: Page) -> list[Block]:
    pieces = _pieces(page)
    for table in page.tables:
        pieces = _with_table(pieces, table)
    return _paragraphs(pieces)


def _pieces(page: Page) -> list[Block]:
    """The lines, for as long as they spell the text; then the rest of the text, with no place."""
    labels = defaultdict(list)
    for region in reversed(page.regions):
        labels[region.bbox].append(region.label)
    pieces, text, at = [], page.text, 0
    for line in page.lines:
        gap, wanted = _SPACE.match(text, at), line.text.strip()
        assert gap is not None
        found = text[gap.end() : gap.end() + len(wanted)]
        if not wanted.startswith(found):
            break
        if found:
            # A model gives a whole block as one line, in the box of its region.
            label = labels[line.bbox].pop() if labels[line.bbox] else ""
            apart, indent = bool(label) or gap[0].count("\n") > 1, gap[0].rpartition("\n")[2]
            pieces.append(Block(indent + found, line.bbox, label, apart))
        at = gap.end() + len(found)
    return [*pieces, Block(text[at:].strip())] if text[at:].strip() else pieces


def _with_table(pieces: list[Block], table: Table) -> list[Block]:
    grid = parse_table(table.html)
    wanted = "".join(grid.text.split())
    inside = [n for n, piece in enumerate(pieces) if not piece.table and _within(piece, table.bbox)]
    if not (grid.rows and wanted and inside):
        return pieces
    made = Block(grid.text, table.bbox, table=grid)
    if Counter(wanted) == Counter("".join(word for n in inside for word in pieces[n].text.split())):
        first, others = inside[0], set(inside[1:])
        return [made if n == first else piece for n, piece in enumerate(pieces) if n not in others]
    for n in inside:  # a block may hold a caption too, or several tables
        piece = pieces[n]
        places = [at for at, character in enumerate(piece.text) if not character.isspace()]
        if (start := "".join(piece.text.split()).find(wanted)) >= 0:
            head, tail = piece.text[: places[start]], piece.text[places[start + len(wanted) - 1] :]
            parts = replace(piece, text=head.strip()), made, replace(piece, text=tail[1:].strip())
            return [*pieces[:n], *(part for part in parts if part.text), *pieces[n + 1 :]]
    return pieces


def _within(piece: Block, box: Box) -> bool:
    if piece.box is None:
        return False
    x, y = (piece.box[0] + piece.box[2]) / 2, _middle(piece.box)
    return box[0] <= x <= box[2] and box[1] <= y <= box[3]


def _middle(box: Box) -> float:
    return (box[1] + box[3]) / 2


def _paragraphs(pieces: Sequence[Block]) -> list[Block]:
    pitches = [_pitch(above, below) for above, below in pairwise(pieces)]
    groups = [[piece] for piece in pieces[:1]]
    for n, piece in enumerate(pieces[1:]):
        around = [pitch for pitch in pitches[max(0, n - _NEARBY) : n + _NEARBY + 1] if pitch]
        if _continues(groups[-1][-_NEARBY:], piece, min(around, default=0)):
            groups[-1].append(piece)
        else:
            groups.append([piece])
    return [replace(group[0], text="\n".join(each.text for each in group)) for group in groups]


def _pitch(above: Block, below: Block) -> float | None:
    """How far one line lies under another; None if it does not."""
    if above.box and below.box and _middle(below.box) > above.box[3]:
        overlap = min(above.box[2], below.box[2]) > max(above.box[0], below.box[0])
        return _middle(below.box) - _middle(above.box) if overlap else None
    return None


def _continues(before: Sequence[Block], line: Block, usual_pitch: float) -> bool:
    last = before[-1]
    if line.apart or last.label or last.table or not (last.box and line.box):
        return False
    if last.box[1] <= _middle(line.box) <= last.box[3]:
        return True  # further along the same row
    height, pitch = max(last.box[3] - last.box[1], line.box[3] - line.box[1]), _pitch(last, line)
    if pitch is None or pitch > min(_WIDER_PITCH * usual_pitch, 3 * height):
        return False
    if _ITEM.match(line.text) and any(_ITEM.match(each.text) for each in before):
        return False
    if not _ENDS_SENTENCE.search(last.text[-2:]):
        return True
    # After a sentence: a list's item, an indent, or room left for the word that comes next.
    margin = max(each.box[2] for each in (*before, line) if each.box)
    word = (line.box[2] - line.box[0]) * (len(line.text.split()[0]) + 1) / len(line.text)
    indented = line.box[0] > last.box[0] + height
    return not (_ITEM.match(line.text) or indented or last.box[2] + word + 2 * height < margin)
