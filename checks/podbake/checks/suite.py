"""Running the checks on an image."""

import importlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from itertools import filterfalse

from podbake.checks.remedies import is_waived, remedies
from podbake.checks.report import CannotRun, Finding, Report, Result, Status, Verdict
from podbake.checks.scan import rules_digest
from podbake.checks.subject import Subject
from podbake.core.cache import Cache, key_of
from podbake.core.checks import ALL_CHECKS, Check
from podbake.core.errors import InputError, PodbakeError
from podbake.core.progress import SILENT, Progress
from podbake.core.text import counted
from podbake.images.image import Image
from podbake.resolver.profile import Profile, Waiver

CHECKS = {check.name: check.rule for check in ALL_CHECKS}


def _record(name: str) -> Check:
    """A program may have added a rule to CHECKS, or replaced one."""
    known = next((check for check in ALL_CHECKS if check.name == name), Check(name, ""))
    return replace(known, rule=CHECKS[name])


def chosen_checks(only: Collection[str], static: bool) -> list[str]:
    wanted = {name.strip().lower() for names in only for name in names.split(",")} or set(CHECKS)
    if unknown := sorted(wanted - set(CHECKS)):
        raise InputError(f'there is no check "{unknown[0]}"', f"Choose from {', '.join(CHECKS)}.")
    if static and all(_record(name).runs_code == "only" for name in wanted):
        raise InputError("--static leaves out every check that --only names", "Drop one of them.")
    return [name for name in CHECKS if name in wanted]


def run_checks(
    profile: Profile,
    image: Image,
    cache: Cache,
    *,
    static: bool = False,
    only: Collection[str] = (),
    progress: Progress = SILENT,
) -> Report:
    """Check an image against its profile as that lies on disk now."""
    checks = [_record(name) for name in chosen_checks(only, static)]
    left_out = [check.name for check in checks if static and check.runs_code == "only"]
    runs_code = not static and any(check.runs_code != "never" for check in checks)
    # A program's own rule may go through every file.
    folding = all(check in ALL_CHECKS for check in checks)
    with cache.in_use(), Subject(profile, image, cache, progress, runs_code, folding) as subject:
        results = tuple(_result(check, subject) for check in checks if check.name not in left_out)
    left_out += [f"{result.check}'s run in the image" for result in results if result.unrun]
    return Report(profile.name, results, image.origin, image.digest, tuple(left_out))


def check_together(images: Sequence[tuple[Profile, Image]], same: Collection[str] = ()) -> Report:
    """Whether venvs that share a lock, and those named in `same`, are identical in all images."""
    from podbake.checks.rules.pins import compare

    return Report("all images", (_judge("pins", compare(images, same)),))


def _result(check: Check, subject: Subject) -> Result:
    name, key = check.name, check.cached and _key(check, subject)
    if key and (kept := subject.cache.recall("check-results", key)):
        waived, notes = (tuple(map(Finding._make, kept[part])) for part in ("waived", "notes"))
        passed = Result(name, Status.PASSED, kept["summary"], waived=waived, cached=True)
        return replace(passed, notes=notes, unrun=kept["unrun"])
    module, function = check.rule.split(".")
    rule = getattr(importlib.import_module(f"podbake.checks.rules.{module}"), function)
    try:
        verdict = subject.unfolding(rule)
    except CannotRun as error:
        return Result(name, Status.NOT_RUN, error.message, hint=error.hint)
    except PodbakeError as error:
        unread = (Finding(error.message),)
        return Result(name, Status.FAILED, "the image could not be read", unread, hint=error.hint)
    result = replace(_judge(name, verdict, subject.profile.waivers), unrun=verdict.unrun)
    if result.status is Status.FAILED:
        return replace(result, remedies=remedies(check, result.findings, subject))
    if key:
        kept = {part: getattr(result, part) for part in ("summary", "waived", "notes", "unrun")}
        subject.cache.remember("check-results", key, kept)
    return result


def _judge(name: str, verdict: Verdict, waivers: Sequence[Waiver] = ()) -> Result:
    excused = partial(is_waived, name, waivers=waivers)
    waived, rest = (
        tuple(filter(excused, verdict.findings)),
        [*filterfalse(excused, verdict.findings)],
    )
    notes = tuple(finding for finding in rest if finding.note)
    if findings := tuple(finding for finding in rest if not finding.note):
        summary = f"{counted(len(findings), 'finding')} ({verdict.summary})"
        return Result(name, Status.FAILED, summary, findings, waived, verdict.hint, notes=notes)
    summary = verdict.summary + (f"; {len(waived)} waived" if waived else "")
    summary += f"; {counted(len(notes), 'note')}" if notes else ""
    return Result(name, Status.PASSED, summary, waived=waived, notes=notes)


def _key(check: Check, subject: Subject) -> str:
    """Of the whole profile but other checks' waivers, so that no new key meets a stale pass."""
    profile = subject.profile
    waivers = tuple(
        replace(each, reason="") for each in profile.waivers if each.check == check.name
    )
    venvs = {name: replace(venv, waivers=()) for name, venv in profile.venvs.items()}
    asked = repr(replace(profile, parent=None, waivers=waivers, venvs=venvs))
    ran = check.runs_code != "never" and subject.runs_code and [subject.runner.real_owners]
    return key_of(repr(check), subject.image.digest, rules_digest(), ran, asked)
