"""What checks found."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal, NamedTuple

from podbake.core.errors import PodbakeError

REPORT_VERSION = 1
# Stands for the image's config in a waiver's path, as in /@config/Env/NAME.
CONFIG_PATH = "/@config"


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_RUN = "not run"


class CannotRun(PodbakeError):
    """A check needs something that this host lacks."""


class Finding(NamedTuple):
    message: str  # names the place, and never a secret's value
    path: str | None = None  # what a waiver's `path` is matched against
    library: str | None = None
    note: bool = False  # worth telling, but no failure: it needs no waiver


class Remedy(NamedTuple):
    """Text that settles findings once it is pasted into a profile."""

    kind: Literal["prune", "waiver"]
    file: Path
    lead: str  # a sentence on where it goes
    text: str


class Verdict(NamedTuple):
    """What a rule returns, before waivers."""

    summary: str  # what was examined
    findings: Sequence[Finding] = ()
    hint: str = ""
    unrun: bool = False  # it has a part that runs code, and --static left that out


@dataclass(frozen=True)
class Result:
    check: str
    status: Status
    summary: str
    findings: tuple[Finding, ...] = ()
    waived: tuple[Finding, ...] = ()
    hint: str = ""
    cached: bool = False
    notes: tuple[Finding, ...] = ()
    remedies: tuple[Remedy, ...] = ()
    unrun: bool = False

    def as_json(self) -> dict[str, Any]:
        return {
            "check": self.check,
            "status": self.status.value,
            "summary": self.summary,
            "findings": [finding._asdict() for finding in self.findings],
            "waived": [finding._asdict() for finding in self.waived],
            "notes": [finding._asdict() for finding in self.notes],
            "hint": self.hint,
            "remedies": [{**each._asdict(), "file": str(each.file)} for each in self.remedies],
            "cached": self.cached,
        }


@dataclass(frozen=True)
class Report:
    """The results for one image, or for what several have in common."""

    name: str
    results: tuple[Result, ...]
    image: str | None = None
    digest: str | None = None
    left_out: tuple[str, ...] = ()  # what `static` skipped

    @property
    def passed(self) -> bool:
        return bool(self.results) and all(each.status is Status.PASSED for each in self.results)

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "image": self.image,
            "digest": self.digest,
            "passed": self.passed,
            "left_out": list(self.left_out),
            "checks": [result.as_json() for result in self.results],
        }
