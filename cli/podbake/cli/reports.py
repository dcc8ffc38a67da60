"""Check reports for people."""

from collections.abc import Sequence

from podbake.checks.report import Finding, Remedy, Report, Status
from podbake.cli.console import print_table
from podbake.core.text import counted, printable

_FINDINGS_SHOWN = 20
_NOTES_SHOWN = 3
_REMEDY_LINES = 120


def _print_findings(findings: Sequence[Finding], most: int) -> None:
    for finding in findings[:most]:
        print("  " + printable(finding.message).replace("\n", "\n  "))
    if (more := len(findings) - most) > 0:
        print(f"  ... and {more:,} more; --json lists them all")


def _print_remedy(remedy: Remedy) -> None:
    if remedy.text.count("\n") > _REMEDY_LINES:
        print(f"  --json has a {remedy.kind} for each of them.")
    else:
        print(printable(f"  {remedy.lead}:\n\n{remedy.text}"))


def print_report(report: Report) -> None:
    digest = f" ({report.digest[:19]})" if report.digest else ""
    print(printable(f"{report.name}: {report.image}{digest}" if report.image else report.name))
    rows = [
        (
            each.check,
            "passed" if each.status is Status.PASSED else each.status.upper(),
            each.summary,
        )
        for each in report.results
    ]
    print_table(("check", "result", "detail"), [[*map(printable, row)] for row in rows])
    for result in (each for each in report.results if each.notes):
        print(f"\n{result.check} notes, which fail nothing:")
        _print_findings(result.notes, _NOTES_SHOWN)
    unpassed = [result for result in report.results if result.status is not Status.PASSED]
    for result in unpassed:
        print(f"\n{result.check} {result.status}:")
        _print_findings(result.findings, _FINDINGS_SHOWN)
        if result.hint:
            print(f"  hint: {printable(result.hint)}")
        for remedy in result.remedies:
            _print_remedy(remedy)
    total = counted(len(report.results), "check")
    print(f"\n{len(unpassed)} of {total} did not pass." if unpassed else f"{total} passed.")
    if report.left_out:
        print(f"Nothing was run in the image. --static left out: {', '.join(report.left_out)}.")
