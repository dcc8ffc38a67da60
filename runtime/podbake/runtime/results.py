"""What is read from a page and a document, in the shape that the API returns."""

from typing import Any, Literal

from pydantic import BaseModel, Field

# x0, y0, x1, y1 in pixels of the rendered, upright page.
Box = tuple[float, float, float, float]
DetectMode = Literal["off", "layout", "detector", "both"]


class Line(BaseModel):
    text: str
    bbox: Box
    conf: float | None = None  # None when the engine gave no confidence


class Region(BaseModel):
    label: str
    bbox: Box
    conf: float | None = None


class Table(BaseModel):
    bbox: Box
    html: str


class Mark(BaseModel):
    """A stamp or a signature."""

    bbox: Box
    conf: float | None = None
    label: str
    type: Literal["stamp", "signature"]
    source: Literal["layout", "detector"]
    page: int


class Page(BaseModel):
    index: int
    text: str = ""
    width: int
    height: int
    lines: list[Line] = Field(default_factory=list)
    regions: list[Region] = Field(default_factory=list)
    tables: list[Table] = Field(default_factory=list)
    meta: dict[str, Any] = Field(default_factory=dict)


class UnreadPage(BaseModel):
    page: int
    why: str


class Document(BaseModel):
    engine: str
    num_pages: int
    text: str
    pages: list[Page]
    stamps: list[Mark] = Field(default_factory=list)
    signatures: list[Mark] = Field(default_factory=list)
    structured: dict[str, Any] | None = None
    blank_pages: list[int] = Field(default_factory=list)
    unread_pages: list[UnreadPage] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
