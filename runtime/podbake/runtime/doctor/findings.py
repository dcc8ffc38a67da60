"""One line of the doctor's report."""

from dataclasses import dataclass
from typing import Literal

# A note is something missing that the settings do not ask for.
Level = Literal["ok", "note", "fault"]


@dataclass(frozen=True)
class Finding:
    topic: str
    level: Level
    message: str
    fix: str = ""


def lacking(needed: bool) -> Level:
    return "fault" if needed else "note"
