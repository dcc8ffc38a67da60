"""Requests and replies, beyond the document itself."""

from dataclasses import fields
from typing import Any, Literal

from fastapi import UploadFile
from pydantic import BaseModel, Field

from podbake.runtime.errors import OcrError
from podbake.runtime.outcomes import ReadOptions, checked_options
from podbake.runtime.results import Document


class OcrFields(BaseModel):
    engine: str | None = Field(None, description="An engine of GET /v1/ocr/engines")
    dpi: int | None = Field(None, description="Resolution of a PDF's pages")
    detect: str | None = Field(None, description="Stamps: off, layout, detector or both")
    lang: str | None = Field(None, description="Language, such as it; auto is the default")
    pages: str | None = Field(None, description="Such as 2-5 or 1,4,7-, counted from 1")
    text_layer: str | None = Field(
        None, description="auto takes a born-digital page's own text; off always does OCR"
    )
    markdown: bool = Field(False, description="Give the text as Markdown too")
    structured: bool = Field(False, description="Extract fields too")
    schema_: str | None = Field(
        None, alias="schema", description="The fields' schema: a name, inline JSON or auto"
    )
    max_tokens: int | None = Field(None, ge=0, le=1_000_000, description="For each page's reply")
    max_continuations: int | None = Field(
        None, ge=0, le=100, description="How often to resume a page that was cut off"
    )
    repair: bool = Field(False, description="Use the engine's plainer prompt, after garbage")

    def options(self) -> ReadOptions:
        asked = {option.name: getattr(self, option.name) for option in fields(ReadOptions)}
        asked["max_tokens"] = self.max_tokens or None
        return checked_options(**asked)


class OcrForm(OcrFields):
    file: UploadFile = Field(description="A PDF or an image")


class BatchForm(OcrFields):
    files: list[UploadFile] = Field(description="PDFs or images")


class Problem(BaseModel):
    detail: str


class Reason(BaseModel):
    message: str
    type: str
    code: str | None = None


class UnreadDocument(Document):
    """Inked pages went unread, and there is no text at all."""

    error: Reason


class FileRead(Document):
    filename: str


class FileFailed(BaseModel):
    filename: str
    error: str
    status: int


class BatchReply(BaseModel):
    num_files: int
    num_ok: int
    results: list[FileRead | FileFailed]


class JobError(BaseModel):
    status: int
    detail: str


class JobReply(BaseModel):
    id: str
    status: Literal["running", "done", "failed"]
    stage: Literal["reading", "extracting"] | None
    filename: str
    num_pages: int
    pages_done: int
    result: Document | None = Field(description="What was read, even if the job then failed")
    error: JobError | None


def why_lost(document: Document) -> str:
    return f"No page could be read: {document.unread_pages[0].why}"


def internal_error(error: Exception) -> OcrError:
    return OcrError(f"Internal error ({type(error).__name__})", "The pod's log has the details.")


def job_error(error: OcrError) -> JobError:
    return JobError(status=error.status, detail=error.detail)


_MEANINGS = {
    400: "The document or an option is wrong",
    404: "There is no such thing",
    413: "Over the limit on size, pages or pixels",
    429: "The queue is full; see Retry-After",
    502: "The engine or the model server failed",
    503: "An engine cannot load or is being built, or the pod is draining",
    504: "Past the time limit",
}


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """A route's errors, for its OpenAPI entry."""
    return {status: {"model": Problem, "description": _MEANINGS[status]} for status in statuses}
