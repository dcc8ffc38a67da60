"""What is read from a page and a document, in the shape that the API returns."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, JsonValue

# x0, y0, x1, y1 in pixels of the page as a viewer displays it, `width` by `height`.
Box = tuple[float, float, float, float]
Point = tuple[float, float]
DetectMode = Literal["off", "layout", "detector", "both"]
Confidence = Annotated[float, AfterValidator(lambda value: round(value, 4))]
# The codes of the notes that podbake itself acts on. Each is a flag in a page's `meta` too.
NO_TEXT, REPEATED = "engine_empty", "repeat_detected"
# The page pipeline's other notes, and then its warnings.
NO_PRINT, LAYER_REJECTED = "no_print", "text_layer_rejected"
LOW_CONFIDENCE, PRINT_MISSED, XFA_FORM = "low_confidence", "print_missed", "xfa_form"
DAMAGED_PICTURE, UNSEEN_PRINT = "damaged_picture", "no_clear_print"


def _empty(value: object) -> bool:
    """Marks the fields that are left out of a reply while they have nothing to say."""
    return not value


class Line(BaseModel):
    text: str
    bbox: Box
    conf: Confidence | None = None  # None when the engine gave no confidence
    unreadable: int = Field(default=0, exclude_if=_empty)  # characters lost as U+FFFD
    # Where the page has an angle: the line's corners, clockwise from its first letter's top left.
    polygon: list[Point] = Field(default_factory=list, exclude_if=_empty)


class Region(BaseModel):
    label: str
    bbox: Box
    conf: Confidence | None = None


class Table(BaseModel):
    bbox: Box
    html: str


class Mark(BaseModel):
    """A stamp or a signature."""

    bbox: Box
    conf: Confidence | None = None
    label: str
    type: Literal["stamp", "signature"]
    source: Literal["layout", "detector"]
    page: int


class Note(BaseModel):
    """Something noticed on a page: `code` and `value` for programs, `message` for people."""

    code: str
    message: str = ""
    warning: bool = False  # the text may be wrong or incomplete
    value: JsonValue = None


class Page(BaseModel):
    index: int
    text: str = ""
    width: int
    height: int
    lines: list[Line] = Field(default_factory=list)
    regions: list[Region] = Field(default_factory=list)
    tables: list[Table] = Field(default_factory=list)
    unreadable: int = Field(default=0, exclude_if=_empty)
    meta: dict[str, Any] = Field(default_factory=dict, exclude_if=_empty)
    lang: str | None = Field(default=None, exclude_if=_empty)  # that the engine applied
    notes: list[Note] = Field(default_factory=list, exclude_if=_empty)
    source: Literal["ocr", "text_layer"] | None = Field(default=None, exclude_if=_empty)
    # Degrees by which the print is turned clockwise on the displayed page, from -180 to 180.
    angle: float = Field(default=0, exclude_if=_empty)

    def straightened(self) -> Self:
        """With its size and boxes as they would be on the upright page, for judging layout."""
        if not self.angle:
            return self
        cos, sin = math.cos(math.radians(self.angle)), math.sin(math.radians(self.angle))
        width = self.width * abs(cos) + self.height * abs(sin)
        height = self.width * abs(sin) + self.height * abs(cos)

        def upright(box: Box) -> Box:
            x, y = (box[0] + box[2] - self.width) / 2, (box[1] + box[3] - self.height) / 2
            x, y = x * cos + y * sin + width / 2, y * cos - x * sin + height / 2
            # A box is drawn around the turned one, whose sides follow from its own.
            wide, high, both = box[2] - box[0], box[3] - box[1], 2 * (cos**2 - sin**2)
            across = abs((wide * abs(cos) - high * abs(sin)) / both)
            down = abs((high * abs(cos) - wide * abs(sin)) / both)
            return x - across, y - down, x + across, y + down

        page = self.model_copy(deep=True)
        page.width, page.height, page.angle = round(width), round(height), 0
        for line in page.lines:
            line.bbox, line.polygon = upright(line.bbox), []
        for region in page.regions:
            region.bbox = upright(region.bbox)
        for table in page.tables:
            table.bbox = upright(table.bbox)
        return page

    @property
    def warnings(self) -> list[str]:
        return [note.message for note in self.notes if note.warning]

    def warn(self, code: str, message: str) -> None:
        if message not in self.warnings:
            self.notes.append(Note(code=code, message=message, warning=True))

    def noted(self, code: str) -> bool:
        return any(note.code == code for note in self.notes)

    def adopt_meta(self) -> Self:
        """Fill `lang` and `notes` from `meta`, where workers, older pods and queues put them."""
        self.lang = self.lang or self.meta.get("lang")
        for message in self.meta.pop("warnings", ()):
            self.warn("other", message)
        flags = (code for code in (NO_TEXT, REPEATED) if self.meta.get(code))
        self.notes += [Note(code=code) for code in flags if not self.noted(code)]
        return self


class UnreadPage(BaseModel):
    page: int
    why: str


class PageCount(BaseModel):
    page: int
    count: int


class Spot(BaseModel):
    page: int
    line: int
    offset: int
    conf: Confidence | None
    bbox: Box
    context: str


class Unreadable(BaseModel):
    """Where characters arrived as U+FFFD."""

    count: int
    pages: list[PageCount]
    spots: list[Spot]


class Document(BaseModel):
    engine: str
    num_pages: int
    text: str
    pages: list[Page]
    stamps: list[Mark] = Field(default_factory=list)
    signatures: list[Mark] = Field(default_factory=list)
    structured: dict[str, Any] | None = None
    lang: str | None = None
    lang_applied: bool = False
    blank_pages: list[int] = Field(default_factory=list, exclude_if=_empty)
    unread_pages: list[UnreadPage] = Field(default_factory=list, exclude_if=_empty)
    recovered_pages: list[int] = Field(default_factory=list, exclude_if=_empty)
    unreadable: Unreadable | None = Field(default=None, exclude_if=_empty)
    warnings: list[str] = Field(default_factory=list, exclude_if=_empty)
    markdown: str | None = Field(default=None, exclude_if=_empty)  # only when it was asked for

    @property
    def lost(self) -> bool:
        """Inked pages went unread, and there is no text at all."""
        return bool(self.unread_pages) and not self.text.strip()
