"""`podbake batch INPUT OUTPUT` and `podbake batch status OUTPUT`."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from podbake.cli.batch_report import print_outcome, print_status, watching
from podbake.cli.console import new_app, print_json
from podbake.core.errors import InputError
from podbake.runtime.batch.plan import BatchOptions
from podbake.runtime.batch.run import run_batch
from podbake.runtime.batch.status import read_status
from podbake.runtime.batch.supervisor import RetryLimits
from podbake.runtime.outcomes import checked_options
from podbake.runtime.settings import load_settings
from podbake.runtime.settings.loading import advising, local_caveat

_run, _status = new_app(), new_app()
_Json = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]


def app(arguments: Sequence[str], prog_name: str) -> None:
    if arguments[:1] == ["status"]:
        _status(arguments[1:], prog_name=f"{prog_name} status")
    else:
        _run(_spread_pods(arguments), prog_name=prog_name)


def _spread_pods(arguments: Sequence[str]) -> list[str]:
    """Let one --pods take several addresses, which typer cannot."""
    spread: list[str] = []
    listing = False
    for argument in arguments:
        if listing and "://" in argument and not argument.startswith("-"):
            spread += [argument] if spread[-1] == "--pods" else ["--pods", argument]
        else:
            listing = argument.partition("=")[0] == "--pods"
            spread.append(argument)
    return spread


@_run.command()
def batch(
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="A folder, or one file.")],
    output: Annotated[Path, typer.Argument(metavar="OUTPUT", help="The folder for the results.")],
    engine: Annotated[str | None, typer.Option(help="By default, PODBAKE_DEFAULT_ENGINE.")] = None,
    lang: Annotated[str | None, typer.Option(help="Such as it, or ita+eng.")] = None,
    dpi: Annotated[int | None, typer.Option(help="The resolution of PDF pages.")] = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="A model's cap for a page.")] = None,
    schema: Annotated[
        str | None, typer.Option(help="Also extract fields: a name, a JSON file, JSON, or auto.")
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(
            min=1, help="By default one a GPU, or as the cores suit. Pods: pages on each."
        ),
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run the workers on this Ray cluster.")
    ] = None,
    pods: Annotated[
        list[str] | None, typer.Option(metavar="URL...", help="Send the pages to running pods.")
    ] = None,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Try again what failed before.")
    ] = False,
    attempts: Annotated[
        int, typer.Option(min=1, help="Tries of a range of pages before it fails.")
    ] = RetryLimits.attempts,
    respawns: Annotated[
        int, typer.Option(min=0, help="Restarts in a row before a worker is given up.")
    ] = RetryLimits.respawns,
    stale_after: Annotated[
        int, typer.Option(min=1, help="Seconds of silence before a worker is taken for dead.")
    ] = int(RetryLimits.stale_seconds),
    as_json: _Json = False,
    text_layer: Annotated[
        str | None, typer.Option(help="auto takes a born-digital page's own text; off does OCR.")
    ] = None,
) -> None:
    """Read every PDF and scan under INPUT into Markdown under OUTPUT.

    The same command again resumes, and reads only new or changed files.
    `podbake batch status OUTPUT` shows how far a run is.
    """
    if ray and pods:
        raise InputError("--ray and --pods cannot be combined", "Give one of them.")
    for url in pods or ():
        if not url.lower().startswith(("http://", "https://")):
            hint = "Give one such as http://127.0.0.1:8000."
            raise InputError(f'--pods: "{url}" is not a pod\'s address', hint)
    if schema is not None:
        from podbake.runtime.extraction import schema_option

        schema = schema_option(schema)
    asked = checked_options(engine=None, lang=lang, dpi=None, detect=None, text_layer=text_layer)
    given = {"lang": asked.lang, "dpi": dpi}
    settings = load_settings({key: value for key, value in given.items() if value is not None})
    options = BatchOptions(
        source=source,
        output=output,
        engine=engine,
        max_tokens=max_tokens,
        schema=schema,
        workers=workers,
        ray=ray,
        pods=tuple(pods or ()),
        retry_failed=retry_failed,
        patience=RetryLimits(attempts, respawns, stale_after),
        text_layer=asked.text_layer,
    )
    elsewhere = bool(ray or pods)  # where other saved values hold
    with nullcontext() if elsewhere else advising(settings.data), watching() as watcher:
        outcome = run_batch(options, settings, watcher)
    if as_json:
        print_json(asdict(outcome))
    else:
        print_outcome(outcome, output)
        reasons = " ".join(failure.why for failure in outcome.failures)
        if not elsewhere and (caveat := local_caveat(reasons, settings.data)):
            print(caveat.strip())
    sys.exit(1 if outcome.documents["failed"] else 0)


@_status.command()
def status(
    output: Annotated[Path, typer.Argument(metavar="OUTPUT", help="The run's output folder.")],
    as_json: _Json = False,
) -> None:
    """Show how far a run is, what its workers are doing, and what has failed."""
    report = read_status(output)
    if as_json:
        print_json(asdict(report))
    else:
        print_status(report, output)
