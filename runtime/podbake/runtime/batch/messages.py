"""What the driver and a worker say to each other: tasks, events and the readings of pages."""

import asyncio
import os
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from podbake.core.errors import PodbakeError
from podbake.runtime.channel import frame_head, read_frame
from podbake.runtime.errors import OcrError
from podbake.runtime.outcomes import PageOutcome, TextLayer, lost_letters
from podbake.runtime.quality import count_replacements, find_cutoff
from podbake.runtime.results import NO_TEXT, REPEATED, Document, Page
from podbake.runtime.tasks import see_through


class Reading(BaseModel):
    index: int
    engine: str
    # "empty": the page has ink, yet the engine found no text. "failed": it gave no answer.
    outcome: Literal["text", "blank", "empty", "failed"]
    page: Page
    why: str | None = None
    cutoff: int | None = None  # where the text turns to garbage
    dpi: int | None = None
    render_sec: float = 0
    infer_sec: float = 0
    dark_ratios: dict[str, float] = Field(default_factory=dict)

    @property
    def lost(self) -> bool:
        return self.outcome in ("empty", "failed") and self.cutoff is None

    @property
    def text(self) -> str:
        return self.page.text[: self.cutoff].strip()


@dataclass(frozen=True)
class Verdict:
    first: Reading
    repair: Reading | None = None

    @property
    def blanked(self) -> bool:
        return self.repair is not None and self.repair.cutoff is not None

    @property
    def repaired(self) -> bool:
        clean = self.repair and self.repair.outcome == "text" and self.repair.text
        return bool(clean) and not self.blanked

    @property
    def final(self) -> Reading:
        """A clean second reading replaces the first; an empty one leaves it, cut short."""
        return self.repair if self.repair and self.repaired else self.first

    @property
    def text(self) -> str:
        return "" if self.blanked else self.final.text

    @property
    def page(self) -> Page:
        """Its lines may run on past its text."""
        return self.final.page.model_copy(update={"text": self.text})

    @property
    def warnings(self) -> list[str]:
        page = self.final.page.adopt_meta()
        cut = self.final.cutoff is not None and not self.blanked and not page.noted(REPEATED)
        said = page.warnings + ["The text turned to garbage, and was cut there."] * cut
        return [*said, lost_letters(lost)] if (lost := count_replacements(self.text)) else said

    @property
    def problem(self) -> str | None:
        if self.first.lost:
            return self.first.why
        if self.repair and self.repair.outcome == "failed":
            return f"cut short at garbage, and not read again: {self.repair.why}"
        return None


def failed_reading(index: int, why: str, engine: str = "") -> Reading:
    page = Page(index=index, width=0, height=0)
    return Reading(index=index, engine=engine, outcome="failed", page=page, why=why)


class ReadSettings(BaseModel):
    """The options that decide what a page's text is."""

    model_config = ConfigDict(frozen=True)

    engine: str | None = None
    lang: str | None = None
    dpi: int | None = None
    max_tokens: int | None = None
    text_layer: TextLayer | None = None


class WorkerConfig(BaseModel):
    """What a worker is started with. With a schema it extracts fields; without, it reads."""

    recipe: ReadSettings = ReadSettings()
    schema_field: str | None = None
    beat_seconds: float = 10


class Task(BaseModel):
    item: int
    path_hex: str = ""  # a file's name need not be UTF-8
    sha256: str = ""
    pages: list[int] = Field(default_factory=list)
    repair: bool = False
    document: Document | None = None  # to extract from

    @property
    def path(self) -> Path:
        return Path(os.fsdecode(bytes.fromhex(self.path_hex)))

    def at(self, path: Path) -> "Task":
        return self.model_copy(update={"path_hex": os.fsencode(path).hex()})


class Ready(BaseModel):
    kind: Literal["ready"] = "ready"
    slots: int
    facts: dict[str, Any]


class Beat(BaseModel):
    kind: Literal["beat"] = "beat"


class Logged(BaseModel):
    kind: Literal["logged"] = "logged"
    line: str


class PageRead(BaseModel):
    kind: Literal["page"] = "page"
    item: int
    reading: Reading


class Finished(BaseModel):
    kind: Literal["finished"] = "finished"
    item: int
    error: str | None = None
    final: bool = False  # the document is at fault, so another attempt cannot help
    structured: dict[str, Any] | None = None


class Lost(BaseModel):
    """The worker is gone, or cannot go on."""

    kind: Literal["lost"] = "lost"
    reason: str
    hint: str = ""
    lasting: bool = False  # it refused to work, and gave no hope that waiting would help

    @classmethod
    def from_error(cls, error: Exception) -> "Lost":
        if isinstance(error, PodbakeError):
            passing = isinstance(error, OcrError) and error.retry_after is not None
            return cls(reason=error.message, hint=error.hint, lasting=not passing)
        return cls(reason=f"{type(error).__name__}: {error}")


Event = Ready | Beat | Logged | PageRead | Finished | Lost
EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="kind")])
Emit = Callable[[Event], None]

# Runs one worker, here or elsewhere: it takes tasks and emits events until it is lost or cancelled.
Transport = Callable[[asyncio.Queue[Task], Emit], Coroutine[Any, Any, Lost]]


def send(writer: asyncio.StreamWriter, message: BaseModel) -> None:
    """As a frame's raw bytes, so that pydantic alone writes and reads the JSON."""
    if not writer.is_closing():
        content = message.model_dump_json().encode()
        writer.write(frame_head({}, len(content)) + content)


async def receive(reader: asyncio.StreamReader) -> bytes:
    return (await read_frame(reader.readexactly))[1]


async def run_transport(transport: Transport, tasks: asyncio.Queue[Task], emit: Emit) -> None:
    """Run a worker, so that whatever ends it becomes its last event."""
    try:
        emit(await transport(tasks, emit))
    except Exception as error:
        emit(Lost.from_error(first_cause(error)))


def first_cause(error: Exception) -> Exception:
    return first_cause(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error


async def end_task(task: asyncio.Future[Any]) -> None:
    """Cancel a task and see its clean-up through, even if we are cancelled meanwhile."""
    task.cancel()
    await see_through(task)


def to_reading(outcome: PageOutcome, engine: str) -> Reading:
    page = outcome.completed().page
    reading = Reading(
        index=page.index,
        engine=engine,
        outcome="blank" if outcome.blank else "text",
        page=page,
        why=outcome.unread,
        render_sec=outcome.render_s,
        infer_sec=outcome.read_s,
        dpi=outcome.dpi,
        dark_ratios=outcome.measures,
    )
    if outcome.unread:
        reading.outcome = "empty" if page.noted(NO_TEXT) else "failed"
    # A file's own text is exact, and a whole table may repeat itself honestly.
    trusted = page.source == "text_layer" or page.tables
    if not trusted and (cutoff := find_cutoff(page.text)):
        reading.cutoff = cutoff.at
    elif page.noted(REPEATED):  # the engine has cut it already
        reading.cutoff = len(page.text)
    return reading
