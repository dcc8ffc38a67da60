"""podbake why"""

from dataclasses import asdict
from typing import Annotated

import typer

from podbake.cli.console import (
    JSON_VERSION,
    SOURCE_HELP,
    AsJson,
    PlatformOption,
    new_app,
    print_json,
)
from podbake.core.text import format_size
from podbake.images.explain.why import Reason
from podbake.pipeline._explain import reasons_for

app = new_app()


@app.command("why")
def command(
    package: Annotated[str, typer.Argument(metavar="PACKAGE")],
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PROFILE|DIR|REF]...", help=f"{SOURCE_HELP} By default, all that are here."
        ),
    ] = None,
    as_json: AsJson = False,
    system: Annotated[
        bool, typer.Option("--system", help="It is Debian's package, or a supplied Python's.")
    ] = False,
    platform: PlatformOption = None,
) -> None:
    """Show the chains of requirements that brought a package in, and what it costs."""
    reasons = reasons_for(package, sources or (), system, platform)
    if as_json:
        print_json({"format": JSON_VERSION, "reasons": [asdict(reason) for reason in reasons]})
    else:
        print("\n\n".join(map(_describe, reasons)))


def _describe(reason: Reason) -> str:
    place = f"venv {reason.venv}" if reason.venv else f"with {reason.layer}"
    lines = [f"{reason.package} {reason.version} in {reason.source}, {place}"]
    lines += ["the profile asks for it"] if reason.requested else []
    lines += [" -> ".join(chain) for chain in reason.chains]
    if reason.size is None and reason.venv:
        lines.append("size: unknown, as no current build holds it")
    elif reason.size is not None:
        shared = f", stored once with {', '.join(reason.shared_with)}" * bool(reason.shared_with)
        lines.append(f"size: {format_size(reason.size)}{shared}")
    if reason.brings:
        total = f" ({format_size(size)} in all)" if (size := reason.size_with_brought) else ""
        lines.append(f"only it needs: {', '.join(reason.brings)}{total}")
    return "\n  ".join(lines)
