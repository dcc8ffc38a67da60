"""What is asked of a reading, what comes of each page, and how pages make a document."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, Self, cast, get_args

from pydantic import BaseModel, Field

from podbake.core.text import counted
from podbake.runtime.errors import BadRequest
from podbake.runtime.results import (
    DetectMode,
    Document,
    Mark,
    Page,
    PageCount,
    Spot,
    Unreadable,
    UnreadPage,
)

MIN_DPI, MAX_DPI = 36, 1200
LANG_PATTERN = r"^[A-Za-z][A-Za-z0-9_+, -]{0,63}$"
REPLACEMENT = "\ufffd"
_MAX_SPOTS = 100
_CONTEXT = 20
TextLayer = Literal["auto", "off"]


def unless_auto(lang: str | None) -> str | None:
    """coderai's clients send "auto" for no language in particular."""
    return None if lang and lang.strip().lower() == "auto" else lang


@dataclass(frozen=True)
class ReadOptions:
    """None takes the setting of the same name."""

    engine: str | None = None
    dpi: int | None = None
    detect: DetectMode | None = None
    lang: str | None = None
    max_tokens: int | None = None
    max_continuations: int | None = None
    repair: bool = False
    text_layer: TextLayer | None = None  # whether a PDF's own text may stand in for OCR
    pages: str | None = None  # such as "2-5" or "1,3,7-", counted from 1; None is all

    def __post_init__(self) -> None:
        object.__setattr__(self, "lang", unless_auto(self.lang))


def _page_ranges(selection: str) -> list[tuple[int, int | None]]:
    ranges = []
    for part in selection.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*(-\s*([0-9]{1,9})?\s*)?", part)
        last = match and (match[3] if match[2] else match[1])
        if not match or int(match[1]) < 1 or (last and int(last) < int(match[1])):
            raise BadRequest(
                f'"{selection[:60]}" is no selection of pages',
                "Count from 1, as in 3, 2-5 or 1,4,7- (7 to the end).",
            )
        ranges.append((int(match[1]), int(last) if last else None))
    return ranges


def selected_pages(selection: str | None, count: int) -> list[int]:
    """The indices that a selection names among `count` pages, in order. It may run past the end."""
    indices: list[int] = []
    for first, last in sorted(_page_ranges(selection or "1-"), key=lambda span: span[0]):
        start = max(first - 1, indices[-1] + 1 if indices else 0)
        indices += range(start, min(last or count, count))
    if selection and not indices:
        raise BadRequest(
            f"Pages {selection[:60]} were asked for, but the document ends at page {count}",
            "Select pages that it has.",
        )
    return indices


def checked_options(
    *,
    engine: str | None,
    lang: str | None,
    dpi: int | None,
    detect: str | None,
    text_layer: str | None = None,
    pages: str | None = None,
    **others: Any,
) -> ReadOptions:
    """Options as a user gives them: in any letter case, and with "" or 0 for unset."""
    engine, lang, detect = ((text or "").strip() or None for text in (engine, lang, detect))
    layer, pages = (text_layer or "").strip().lower() or None, (pages or "").strip() or None
    if layer and layer not in get_args(TextLayer):
        raise BadRequest(f'"{text_layer}" is no text_layer mode', "Use auto or off.")
    if pages:
        _page_ranges(pages)
    if detect and detect.lower() not in get_args(DetectMode):
        raise BadRequest(f'"{detect}" is no detect mode', "Use off, layout, detector or both.")
    if lang and not re.fullmatch(LANG_PATTERN, lang):
        raise BadRequest(f'"{lang}" is no language code', "Use one such as it, or it+en.")
    if dpi and not MIN_DPI <= dpi <= MAX_DPI:
        raise BadRequest(f"dpi is {dpi}", f"Use {MIN_DPI} to {MAX_DPI}; 200 suits most pages.")
    mode = cast(DetectMode, detect.lower()) if detect else None
    others |= {"text_layer": layer, "pages": pages}
    return ReadOptions(engine=engine, dpi=dpi or None, detect=mode, lang=lang, **others)


class PageOutcome(BaseModel):
    page: Page
    marks: list[Mark] = Field(default_factory=list)
    blank: bool = False
    unread: str | None = None  # why
    recovered: bool = False  # by a fallback engine
    warnings: list[str] = Field(default_factory=list)  # the sentences of the page's notes
    render_s: float = 0
    read_s: float = 0
    dpi: int | None = None  # that it was rendered at
    measures: dict[str, float] = Field(default_factory=dict)  # of its bitmap, if any were asked for

    @classmethod
    def failed(cls, index: int, why: str, width: int = 0, height: int = 0) -> Self:
        return cls(page=Page(index=index, width=width, height=height), unread=why)

    def completed(self) -> Self:
        """Gather all that was said of the page in its notes, which then travel with it."""
        self.page.adopt_meta()
        for message in self.warnings:
            self.page.warn("other", message)
        self.warnings = self.page.warnings
        return self


def lost_letters(count: int) -> str:
    """For a person, what a reply says in `unreadable`."""
    return f"U+FFFD stands for {counted(count, 'character')} that could not be read."


def _counted(page: Page) -> Page:
    if REPLACEMENT not in page.text:
        return page
    lines = [
        line.model_copy(update={"unreadable": line.text.count(REPLACEMENT)}) for line in page.lines
    ]
    return page.model_copy(update={"lines": lines, "unreadable": page.text.count(REPLACEMENT)})


def _unreadable(pages: list[Page]) -> Unreadable | None:
    counts = [PageCount(page=p.index, count=p.unreadable) for p in pages if p.unreadable]
    if not counts:
        return None
    spots = (
        Spot(
            page=page.index,
            line=number,
            offset=offset,
            conf=line.conf,
            bbox=line.bbox,
            context=line.text[max(0, offset - _CONTEXT) : offset + _CONTEXT + 1],
        )
        for page in pages
        for number, line in enumerate(page.lines)
        if line.unreadable
        for offset, character in enumerate(line.text)
        if character == REPLACEMENT
    )
    return Unreadable(
        count=sum(each.count for each in counts),
        pages=counts,
        spots=[spot for _, spot in zip(range(_MAX_SPOTS), spots, strict=False)],
    )


def assemble(engine: str, outcomes: Iterable[PageOutcome], lang: str | None = None) -> Document:
    ordered = sorted((each.completed() for each in outcomes), key=lambda each: each.page.index)
    pages = [_counted(outcome.page) for outcome in ordered]
    marks = [mark for outcome in ordered for mark in outcome.marks]
    used = next((page.lang for page in pages if page.lang), None)
    return Document(
        engine=engine,
        num_pages=len(pages),
        text="\n\n".join(page.text for page in pages),
        pages=pages,
        stamps=[mark for mark in marks if mark.type == "stamp"],
        signatures=[mark for mark in marks if mark.type == "signature"],
        lang=lang or used,
        lang_applied=used is not None,
        blank_pages=[o.page.index for o in ordered if o.blank],
        unread_pages=[UnreadPage(page=o.page.index, why=o.unread) for o in ordered if o.unread],
        recovered_pages=[o.page.index for o in ordered if o.recovered],
        unreadable=_unreadable(pages),
        warnings=[_prefix(o.page.index) + warning for o in ordered for warning in o.warnings],
    )


def _prefix(index: int) -> str:
    return f"Page {index + 1}: "


def outcomes_of(document: Document, first_index: int = 0) -> list[PageOutcome]:
    """The inverse of `assemble`, for a part of a document that was read elsewhere."""
    unread = {each.page: each.why for each in document.unread_pages}
    # A pod that is older than pages' notes gives only the document's sentences.
    sentences = [] if any(page.warnings for page in document.pages) else document.warnings
    return [
        PageOutcome(
            page=page.model_copy(update={"index": index, "notes": [*page.notes]}),
            marks=[
                mark.model_copy(update={"page": index})
                for mark in (*document.stamps, *document.signatures)
                if mark.page == page.index
            ],
            blank=page.index in document.blank_pages,
            unread=unread.get(page.index),
            recovered=page.index in document.recovered_pages,
            warnings=[
                warning.removeprefix(_prefix(page.index))
                for warning in sentences
                if warning.startswith(_prefix(page.index))
            ],
        ).completed()
        for index, page in enumerate(document.pages, first_index)
    ]
