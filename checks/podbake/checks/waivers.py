"""Matching findings against a profile's waivers."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from podbake.checks.report import Finding
from podbake.core.text import glob_pattern
from podbake.resolver.profile import Waiver


def is_waived(check: str, finding: Finding, waivers: Iterable[Waiver]) -> bool:
    return finding.path is not None and any(
        waiver.check == check
        and glob_pattern([waiver.path]).match(finding.path)
        and (waiver.library is None or fnmatchcase(finding.library or "", waiver.library))
        for waiver in waivers
    )
