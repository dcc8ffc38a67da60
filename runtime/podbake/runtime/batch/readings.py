"""One reading of one page, and what becomes of a page that was read once or twice."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field

from podbake.runtime.results import Page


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
        return self.repair is not None and self.repair.outcome == "text" and not self.blanked

    @property
    def final(self) -> Reading:
        """A clean second reading replaces the first; an empty one leaves it, cut short."""
        return self.repair if self.repair and self.repaired else self.first

    @property
    def text(self) -> str:
        return "" if self.blanked else self.final.text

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
