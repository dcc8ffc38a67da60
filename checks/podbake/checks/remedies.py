"""The prune or the waiver that would settle a failed check, as text to paste into a profile."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache

import tomli_w

from podbake.checks.report import Finding, Remedy
from podbake.checks.subject import Subject
from podbake.core.checks import Check
from podbake.core.text import glob_pattern
from podbake.resolver.loader import BUILT_IN
from podbake.resolver.profile import Venv, Waiver

_REASON = "TODO: say why this may ship"


@cache
def _pattern(glob: str) -> re.Pattern[str]:
    return glob_pattern([glob])


def covers(waiver: Waiver, finding: Finding) -> bool:
    return (
        finding.path is not None
        and _pattern(waiver.path).match(finding.path) is not None
        and (waiver.library is None or fnmatchcase(finding.library or "", waiver.library))
    )


def remedies(check: Check, findings: Sequence[Finding], subject: Subject) -> tuple[Remedy, ...]:
    placed = [finding for finding in findings if finding.path]
    prunes = tuple(_prunes(placed, subject)) if check.prunable else ()
    if not (check.waivable and placed):
        return prunes
    tables = dict.fromkeys(_waiver(check.name, finding) for finding in placed)
    lead = f"{'Or, t' if prunes else 'T'}o waive it, add to the end of {subject.profile.path}"
    return (*prunes, Remedy("waiver", subject.profile.path, lead, "\n".join(tables)))


def _glob(text: str) -> str:
    """`?` stands for what a profile cannot spell, or would read as more than itself."""
    spelt = "".join(c if c.isprintable() and c not in "*[" else "?" for c in text)
    return spelt.replace("${", "?{")


def _waiver(check: str, finding: Finding) -> str:
    keys = {"check": check, "path": _glob(finding.path or "")}
    keys |= {"library": _glob(finding.library)} if finding.library else {}
    return "[[waiver]]\n" + tomli_w.dumps({**keys, "reason": _REASON})


def _prunes(findings: Sequence[Finding], subject: Subject) -> Iterator[Remedy]:
    paths: dict[str, list[str]] = defaultdict(list)
    for venv in subject.baked:
        for finding in findings:
            if _can_prune(str(finding.path), venv, subject):
                paths[venv.name].append(str(finding.path).removeprefix(f"{venv.site_packages}/"))
    for name, found in paths.items():
        venv = subject.profile.venvs[name]
        globs = dict.fromkeys([*venv.prune, *map(_glob, found)])
        lead = f"If nothing needs these files, set in [venv.{name}] of {venv.profile_path}"
        yield Remedy("prune", venv.profile_path, lead, tomli_w.dumps({"prune": list(globs)}))


def _can_prune(path: str, venv: Venv, subject: Subject) -> bool:
    """Only what a wheel put in site-packages, in a venv that the user declares."""
    if not path.startswith(f"{venv.site_packages}/") or venv.profile_path.is_relative_to(BUILT_IN):
        return False
    node = subject.files.tree.nodes.get(path)
    if not node or path.rpartition("/")[0].endswith(".dist-info"):
        return False
    return subject.origins[node.layer] == "wheels"


def is_waived(check: str, finding: Finding, waivers: Iterable[Waiver]) -> bool:
    return any(waiver.check == check and covers(waiver, finding) for waiver in waivers)
