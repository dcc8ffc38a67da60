"""Check reports for people."""

from podbake.checks.report import Report, Status
from podbake.cli.console import print_table
from podbake.core.text import counted, printable

_FINDINGS_SHOWN = 20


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
    unpassed = [result for result in report.results if result.status is not Status.PASSED]
    for result in unpassed:
        print(f"\n{result.check} {result.status}:")
        for finding in result.findings[:_FINDINGS_SHOWN]:
            print("  " + printable(finding.message).replace("\n", "\n  "))
        if (more := len(result.findings) - _FINDINGS_SHOWN) > 0:
            print(f"  ... and {more:,} more; --json lists them all")
        if result.hint:
            print(f"  hint: {printable(result.hint)}")
    total = counted(len(report.results), "check")
    print(f"\n{len(unpassed)} of {total} did not pass." if unpassed else f"{total} passed.")
    if report.left_out:
        print(f"Nothing was run in the image. --static left out: {', '.join(report.left_out)}.")
