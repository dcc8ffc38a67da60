"""What the driver and a worker say to each other, wherever the worker runs."""

import asyncio
import os
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from podbake.core.errors import PodbakeError
from podbake.runtime.batch.readings import Reading
from podbake.runtime.errors import OcrError
from podbake.runtime.results import Document


class Recipe(BaseModel):
    """The options that decide what a page's text is."""

    model_config = ConfigDict(frozen=True)

    engine: str | None = None
    lang: str | None = None
    dpi: int | None = None
    max_tokens: int | None = None


class Brief(BaseModel):
    """What a worker is started with. With a schema it extracts fields; without, it reads."""

    recipe: Recipe = Recipe()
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

# One life of a worker: it takes tasks and emits events until it is lost, or cancelled.
Life = Callable[[asyncio.Queue[Task], Emit], Coroutine[Any, Any, Lost]]


async def live(life: Life, tasks: asyncio.Queue[Task], emit: Emit) -> None:
    """Run a life, so that whatever ends it becomes its last event."""
    try:
        emit(await life(tasks, emit))
    except Exception as error:
        cause: Exception = error
        while isinstance(cause, ExceptionGroup):
            cause = cause.exceptions[0]
        emit(Lost.from_error(cause))


async def end_task(task: asyncio.Future[Any]) -> None:
    """Cancel a task and see its clean-up through, even if we are cancelled meanwhile."""
    task.cancel()
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        await asyncio.wait([task])
        raise
