"""podbake cache"""

from collections.abc import Sequence
from typing import Annotated

import typer

from podbake.cli.console import (
    JSON_VERSION,
    AsJson,
    TerminalProgress,
    new_app,
    print_json,
    print_table,
)
from podbake.core.cache import Cache
from podbake.core.text import format_size
from podbake.images import housekeeping
from podbake.images.housekeeping import KINDS, Item

app = new_app()


@app.callback(no_args_is_help=True)
def command() -> None:
    """Show or prune the build cache, which lies in $PODBAKE_CACHE."""


def _totals(items: Sequence[Item]) -> dict[str, int]:
    return {
        "entries": len(items),
        "bytes": sum(item.size for item in items),
        "prunable_bytes": sum(item.size for item in items if not item.needed),
    }


@app.command()
def info(as_json: AsJson = False) -> None:
    """Show what the cache holds, and how much of it `prune` would free."""
    cache = Cache.default()
    items = housekeeping.survey(cache)
    kinds = {kind: _totals([item for item in items if item.kind == kind]) for kind in KINDS}
    total = _totals(items)
    if as_json:
        print_json({"format": JSON_VERSION, "path": str(cache.root), "kinds": kinds, **total})
        return
    print(cache.root, end="\n\n")
    rows = [
        (kind, str(row["entries"]), format_size(row["bytes"]), format_size(row["prunable_bytes"]))
        for kind, row in {**kinds, "total": total}.items()
    ]
    print_table(("kind", "entries", "size", "prunable"), rows, right=3)


@app.command()
def prune(
    everything: Annotated[
        bool, typer.Option("--all", help="Remove last builds, their wheels and the bases too.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Remove what neither a base nor the last build of a profile needs."""
    removed = housekeeping.prune(Cache.default(), TerminalProgress(), everything=everything)
    freed = sum(item.size for item in removed)
    if as_json:
        print_json({"format": JSON_VERSION, "entries": len(removed), "bytes": freed})
    else:
        print(f"Freed {format_size(freed)}.")
