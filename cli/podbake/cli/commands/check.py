"""podbake check"""

from pathlib import Path
from typing import Annotated

import typer

from podbake import pipeline
from podbake.checks import CHECKS
from podbake.checks.report import REPORT_VERSION
from podbake.cli.console import (
    Arguments,
    AsJson,
    PlatformOption,
    Static,
    TerminalProgress,
    new_app,
    print_json,
)
from podbake.cli.reports import print_report
from podbake.core.files import write_atomic
from podbake.images.launch import parse_variable

app = new_app()


@app.command()
def check(
    profiles: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PROFILE]...", help="By default, all here and under ./profiles."),
    ] = None,
    images: Annotated[
        list[str] | None,
        typer.Option(
            "--image",
            metavar="DIR|REF",
            help="An OCI layout, an image in Docker or a registry reference. Repeatable.",
        ),
    ] = None,
    static: Static = False,
    only: Annotated[
        list[str] | None, typer.Option(metavar="CHECK", help=f"Of: {', '.join(CHECKS)}.")
    ] = None,
    same: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Venvs of this name must match, whatever their locks."),
    ] = None,
    as_json: AsJson = False,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    platform: PlatformOption = None,
    args: Arguments = None,
) -> None:
    """Check built images against their profiles. Exits with 1 unless every check passed."""
    checked = pipeline.check(
        *profiles or (),
        images=images or (),
        static=static,
        only=only or (),
        same=same or (),
        platform=platform,
        args=dict(parse_variable(text, "--arg") for text in args or ()),
        progress=TerminalProgress(),
    )
    reports, passed = checked.reports, checked.passed
    if as_json:
        documents = [report.as_json() for report in reports]
        print_json({"format": REPORT_VERSION, "passed": passed, "reports": documents})
    else:
        for number, report in enumerate(reports):
            print(end="\n" if number else "")
            print_report(report)
    if junit:
        from podbake.checks.junit import junit as as_junit

        write_atomic(junit, as_junit(reports))
    raise typer.Exit(0 if passed else 1)
