"""podbake why"""

from dataclasses import asdict
from difflib import get_close_matches
from typing import Annotated

import typer

from podbake.cli.console import new_app, print_json
from podbake.cli.holdings import JSON_VERSION, SOURCE_HELP, AsJson, holdings_of
from podbake.core.cache import Cache
from podbake.core.errors import InputError, PodbakeError
from podbake.core.text import format_size
from podbake.images.explain.holdings import Holdings
from podbake.images.explain.why import Reason, why
from podbake.resolver.loader import local_profiles

app = new_app()


@app.command("why")
def command(
    package: Annotated[str, typer.Argument(metavar="PACKAGE")],
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PROFILE|DIR|REF]...", help=f"{SOURCE_HELP} By default, all under ./profiles."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show the chains of requirements that brought a package in, and what it costs."""
    if not (sources := sources or local_profiles()):
        raise InputError("there is no profile under ./profiles", "Name a profile or an image.")
    cache = Cache.default()
    with cache.lock("use", shared=True):
        searched = [holdings_of(source, cache) for source in sources]
    reasons = [reason for holdings in searched for reason in why(package, holdings)]
    if not reasons:
        where = ", ".join(sources)
        raise PodbakeError(f"no venv of {where} holds {package}", _suggestion(package, searched))
    if as_json:
        print_json({"format": JSON_VERSION, "reasons": [asdict(reason) for reason in reasons]})
    else:
        print("\n\n".join(map(_describe, reasons)))


def _suggestion(package: str, searched: list[Holdings]) -> str:
    if any(each.manifest and package in each.manifest.base.packages for each in searched):
        return "It is one of Debian's packages, in the base."
    names = {name for each in searched for packages in each.venvs.values() for name in packages}
    close = get_close_matches(package.lower(), sorted(names))
    return f"Did you mean {' or '.join(close)}?" if close else "`podbake inspect` lists packages."


def _describe(reason: Reason) -> str:
    lines = [f"{reason.package} {reason.version} in {reason.source}, venv {reason.venv}"]
    lines += ["the profile asks for it"] if reason.requested else []
    lines += [" -> ".join(chain) for chain in reason.chains]
    if reason.size is None:
        lines.append("size: unknown, as no current build holds it")
    else:
        shared = f", stored once with {', '.join(reason.shared_with)}" * bool(reason.shared_with)
        lines.append(f"size: {format_size(reason.size)}{shared}")
    if reason.brings:
        total = f" ({format_size(size)} in all)" if (size := reason.size_with_brought) else ""
        lines.append(f"only it needs: {', '.join(reason.brings)}{total}")
    return "\n  ".join(lines)
