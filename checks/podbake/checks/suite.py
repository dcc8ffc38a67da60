"""Running the checks on an image."""

import importlib
from collections.abc import Collection, Sequence
from functools import partial

from podbake.checks.report import Finding, Report, Result, Status, Verdict, counted
from podbake.checks.subject import CannotRun, Subject, rules_digest
from podbake.checks.waivers import is_waived
from podbake.core.cache import Cache, key_of
from podbake.core.errors import InputError, PodbakeError
from podbake.core.progress import SILENT, Progress
from podbake.images.image import Image
from podbake.resolver.profile import Profile

# Each names a function in `rules`, which is imported only if no result is cached.
CHECKS = {
    "pins": "pins.check",
    "contents": "contents.check",
    "cpu-torch": "cpu_torch.check",
    "ownership": "ownership.check",
    "libraries": "libraries.check",
    "imports": "running.imports",
    "probes": "running.probes",
    "no-weights": "leaks.weights",
    "no-secrets": "leaks.secrets",
    "no-configs": "leaks.configs",
    "size": "size.check",
}
_ONLY_RUN_CODE = ("imports", "probes")
_ALSO_RUNS_CODE = "cpu-torch"


def chosen_checks(only: Collection[str], static: bool) -> list[str]:
    wanted = {name.strip().lower() for names in only for name in names.split(",")} or set(CHECKS)
    if unknown := sorted(wanted - set(CHECKS)):
        raise InputError(f'there is no check "{unknown[0]}"', f"Choose from {', '.join(CHECKS)}.")
    if static and wanted <= set(_ONLY_RUN_CODE):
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
    names = chosen_checks(only, static)
    left_out = [name for name in names if static and name in _ONLY_RUN_CODE]
    runs_code = not static and bool({*_ONLY_RUN_CODE, _ALSO_RUNS_CODE} & set(names))
    with Subject(profile, image, cache, progress, runs_code) as subject:
        results = tuple(_result(name, subject) for name in names if name not in left_out)
    if static and _ALSO_RUNS_CODE in names and any(v.torch == "cpu" for v in subject.baked):
        left_out.append("cpu-torch's run in the image")
    return Report(profile.name, results, image.origin, image.digest, tuple(left_out))


def check_together(images: Sequence[tuple[Profile, Image]], same: Collection[str] = ()) -> Report:
    """Whether venvs that share a lock, and those named in `same`, are identical in all images."""
    from podbake.checks.rules.pins import compare

    verdict = compare(images, same)
    return Report("all images", (_judge("pins", verdict, tuple(verdict.findings), ()),))


def _result(name: str, subject: Subject) -> Result:
    # The pins check reads locks, which are no part of the key.
    key = None if name == "pins" else _key(name, subject)
    if key and (kept := subject.cache.recall("check-results", key)):
        waived = tuple(Finding(*finding) for finding in kept["waived"])
        return Result(name, Status.PASSED, kept["summary"], waived=waived, cached=True)
    module, function = CHECKS[name].split(".")
    rule = getattr(importlib.import_module(f"podbake.checks.rules.{module}"), function)
    try:
        verdict: Verdict = rule(subject)
    except CannotRun as error:
        return Result(name, Status.NOT_RUN, error.message, hint=error.hint)
    except PodbakeError as error:
        unread = (Finding(error.message),)
        return Result(name, Status.FAILED, "the image could not be read", unread, hint=error.hint)
    excused = partial(is_waived, name, waivers=subject.profile.waivers)
    findings = tuple(finding for finding in verdict.findings if not excused(finding))
    result = _judge(name, verdict, findings, tuple(filter(excused, verdict.findings)))
    if key and result.status is Status.PASSED:
        kept = {"summary": result.summary, "waived": result.waived}
        subject.cache.remember("check-results", key, kept)
    return result


def _judge(
    name: str, verdict: Verdict, findings: tuple[Finding, ...], waived: tuple[Finding, ...]
) -> Result:
    if findings:
        summary = f"{counted(len(findings), 'finding')} ({verdict.summary})"
        return Result(name, Status.FAILED, summary, findings, waived, verdict.hint)
    summary = verdict.summary + (f"; {len(waived)} waived" if waived else "")
    return Result(name, Status.PASSED, summary, waived=waived)


def _key(name: str, subject: Subject) -> str:
    profile = subject.profile
    return key_of(
        name,
        subject.image.digest,
        rules_digest(),
        name == _ALSO_RUNS_CODE and subject.runs_code,
        profile.max_size,
        [(each.path, each.library) for each in profile.waivers if each.check == name],
        [
            (venv.name, venv.bake, venv.torch, venv.imports, dict(venv.probes), venv.max_size)
            for venv in profile.venvs.values()
        ],
    )
