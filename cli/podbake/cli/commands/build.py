"""podbake build"""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from podbake import pipeline
from podbake.cli.console import (
    Arguments,
    AsJson,
    PlatformOption,
    ProfileArgument,
    Static,
    TerminalProgress,
    new_app,
    print_json,
    print_table,
)
from podbake.core.manifest import ImageManifest
from podbake.core.text import format_size, printable
from podbake.images.launch import parse_variable
from podbake.pipeline import Build
from podbake.resolver.loader import default_profile

app = new_app()


@app.command()
def build(
    profile: ProfileArgument = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write an OCI layout here.")
    ] = None,
    load: Annotated[bool, typer.Option("--load", help="Hand the image to Docker.")] = False,
    push: Annotated[str | None, typer.Option(metavar="REF", help="Push it to a registry.")] = None,
    tag: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="In Docker and the layout; default podbake-PROFILE."),
    ] = None,
    no_check: Annotated[bool, typer.Option("--no-check", help="Skip the checks.")] = False,
    refresh_base: Annotated[
        bool, typer.Option("--refresh-base", help="Take today's Debian, or base image.")
    ] = False,
    as_json: AsJson = False,
    locked: Annotated[
        bool, typer.Option("--locked", help="Refuse to write or change a lock.")
    ] = False,
    verify: Annotated[
        bool,
        typer.Option("--verify", help="Build it again afresh, and name each file that differs."),
    ] = False,
    platform: PlatformOption = None,
    args: Arguments = None,
    static: Static = False,
) -> None:
    """Bake a profile into an image and check it. Only an image that passes is loaded or pushed."""
    progress = TerminalProgress()
    result = pipeline.build(
        default_profile() if profile is None else profile,
        out=out,
        tag=tag,
        load=load,
        push=push,
        check=not no_check,
        static=static,
        refresh_base=refresh_base,
        locked=locked,
        verify=verify,
        platform=platform,
        args=dict(parse_variable(text, "--arg") for text in args or ()),
        progress=progress,
    )
    manifest = result.manifest
    if as_json:
        print_json(_as_json(result, manifest))
    else:
        _print(result, manifest, profile)
    if result.failed:
        cause = "is not reproducible" if result.differences else "did not pass its checks"
        progress.note(f"The image {cause}, so it was neither loaded nor pushed.")
        raise typer.Exit(1)


def _as_json(result: Build, manifest: ImageManifest) -> dict[str, Any]:
    pushed = result.pushed
    return {
        "format": 1,
        "profile": manifest.profile,
        "platform": str(result.image.architecture),
        "tag": result.tag,
        "digest": result.image.digest,
        "layout": str(result.layout),
        "size": result.image.size,
        "layers": len(result.image.layers),
        "venvs": {
            name: {"baked": venv.baked, "packages": len(venv.wheels), "size": venv.size}
            for name, venv in manifest.venvs.items()
        },
        "checks": result.report and result.report.as_json(),
        "differences": result.differences,
        "others": [_as_json(other, other.manifest) for other in result.others],
        "loaded": result.loaded,
        "pushed": pushed
        and {
            "reference": pushed.reference,
            "layers": [layer.digest for layer in pushed.uploaded],
            "bytes": pushed.uploaded_bytes,
        },
    }


def _print(result: Build, manifest: ImageManifest, profile: str | None) -> None:
    if result.report:
        from podbake.cli.reports import print_report

        for each in (*result.others, result):
            print(end=f"{each.image.architecture}\n" if result.others else "")
            print_report(each.report or result.report)
            print()
    if result.differences is not None:
        verdict = (
            "A second build differs:"
            if result.differences
            else "A second build gave the same image."
        )
        print(verdict, *map(printable, result.differences), sep="\n  ", end="\n\n")
    rows = [
        (name, str(len(venv.wheels)), format_size(venv.size))
        if venv.baked
        else (name, "-", "built on the pod")
        for name, venv in manifest.venvs.items()
    ]
    base = ("(base)", str(len(manifest.base.packages)), format_size(manifest.base.size))
    print_table(("venv", "packages", "unpacked"), [*rows, base], right=2)
    image = result.image
    print(f"\nimage   {result.tag}{' (in Docker)' if result.loaded else ''}")
    print(f"size    {format_size(image.size)} compressed, in {len(image.layers)} layers")
    print(f"layout  {result.layout}")
    if pushed := result.pushed:
        sent = f"{len(pushed.uploaded)} layers, {format_size(pushed.uploaded_bytes)}"
        print(f"pushed  {pushed.reference} ({sent})")
    if not result.failed:
        print("run    ", shlex.join(filter(None, ("podbake", "run", profile))))
    for other in result.others:
        print(f"also    {other.image.digest} ({other.image.architecture})")
    print(f"digest  {image.digest}")
