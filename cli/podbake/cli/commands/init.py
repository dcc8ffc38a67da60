"""podbake init"""

import shlex
import sys
import textwrap
from pathlib import Path
from typing import Annotated

import typer

from podbake.cli.console import TerminalProgress, new_app
from podbake.core.text import printable
from podbake.resolver.scaffold import Proposal, propose

app = new_app()


@app.command()
def init(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME]", help="Write under ./profiles, not ./profile.toml."),
    ] = None,
    requirements: Annotated[
        Path | None,
        typer.Option("--requirements", "-r", metavar="FILE", help="Take its requirements."),
    ] = None,
    dockerfile: Annotated[
        Path | None,
        typer.Option("--dockerfile", "-f", metavar="FILE", help="Carry this Dockerfile over."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the profile, and write nothing.")
    ] = False,
) -> None:
    """Write a profile for the project in this folder, from its lock and its Dockerfile."""
    proposal = propose(name, requirements, dockerfile, TerminalProgress())
    if dry_run:
        print(proposal.text, end="")
        print(_summary(proposal), end="", file=sys.stderr)
        return
    path, named = proposal.write(), f" {shlex.quote(name)}" if name else ""
    summary = f"\n{_summary(proposal)}\n" if proposal.found else " "
    print(f"Wrote {path}.{summary}Next: podbake build{named}")


def _summary(proposal: Proposal) -> str:
    lines = [f"  {title:9}{text}" for title, text in proposal.found.items()]
    if proposal.remaining:
        lines += ["", f"The profile has all of {proposal.dockerfile} but these, each with its key:"]
    elif proposal.dockerfile:
        lines += ["", f"Nothing of {proposal.dockerfile} remains to be carried over."]
    for each in proposal.remaining:
        lines += [f"{each.line:5}  {textwrap.shorten(each.text, 92, placeholder=' ...')}"]
        lines += [f"{'':7}-> {each.key}"]
    return printable("".join(f"{line}\n" for line in lines))
