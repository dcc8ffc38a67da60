"""What is read from a page and a document, in the shape that the API returns."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, JsonValue

# x0, y0, x1, y1 in pixels of the rendered, upright page.
Box = tuple[float, float, float, float]
DetectMode = Literal["off", "layout", "detector", "both"]
Confidence = Annotated[float, AfterValidator(lambda value: round(value, 4))]
# The codes of the notes that podbake itself acts on. Each is a flag in a page's `meta` too.
NO_TEXT, REPEATED = "engine_empty", "repeat_detected"


def _empty(value: object) -> bool:
    """Marks the fields that are left out of a reply while they have nothing to say."""
    return not value


class Line(BaseModel):
    text: str
    bbox: Box
    conf: Confidence | None = None  # None when the engine gave no confidence
    unreadable: int = Field(default=0, exclude_if=_empty)  # characters lost as U+FFFD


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

    @property
    def lost(self) -> bool:
        """Inked pages went unread, and there is no text at all."""
        return bool(self.unread_pages) and not self.text.strip()
