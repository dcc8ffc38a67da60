"""Matching findings against a profile's waivers."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache

from podbake.checks.report import Finding
from podbake.resolver.profile import Waiver

_WILDCARDS = {"/**/": "/(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


@cache
def _pattern(glob: str) -> re.Pattern[str]:
    parts = re.split(r"(/\*\*/|\*\*|\*|\?)", glob)
    return re.compile("".join(_WILDCARDS.get(part) or re.escape(part) for part in parts), re.DOTALL)


def is_waived(check: str, finding: Finding, waivers: Iterable[Waiver]) -> bool:
    return finding.path is not None and any(
        waiver.check == check
        and _pattern(waiver.path).fullmatch(finding.path)
        and (waiver.library is None or fnmatchcase(finding.library or "", waiver.library))
        for waiver in waivers
    )
