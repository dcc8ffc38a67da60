"""python -m benchmarks.build [PART...]; docs/benchmarks.md gives the method."""

import argparse
import json
import os
import tempfile
from pathlib import Path

from benchmarks.build import bases, extras, report
from benchmarks.build.chart import chart
from benchmarks.build.compare import compare
from benchmarks.build.measure import say
from podbake.core.errors import PodbakeError
from podbake.core.files import write_atomic
from podbake.resolver.loader import load_profile

FORMAT = 3
PARTS = ("compare", "bases", "updates", *report.EXTRAS)
# Two venvs on one torch, and a small one: `ocr` without paddle.
_DEFAULT_VENVS = ["main", "surya", "doctr"]


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.build", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; default: all"
    )
    parser.add_argument("--profile", help="compare on all venvs of this profile instead")
    parser.add_argument("--no-plain", action="store_true", help="leave out the plain Dockerfile")
    parser.add_argument("--no-debian", action="store_true", help="leave the base as it is")
    parser.add_argument("--together", action="store_true", help="run the builders at one time")
    parser.add_argument("--wheels", type=int, default=100, help="the smaller profile of `scale`")
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="for the results")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    if "compare" in (arguments.parts or PARTS) and os.geteuid():
        parser.error("`compare` starts Docker engines of its own, which only root can do")
    return arguments


def _run(part: str, folder: Path, arguments: argparse.Namespace) -> report.Result:
    if part == "compare":
        profile = load_profile(arguments.profile or "ocr")
        baked = [name for name, venv in profile.venvs.items() if venv.bake]
        styles = ["tuned"] if arguments.no_plain else ["tuned", "plain"]
        names = baked if arguments.profile else _DEFAULT_VENVS
        return compare(folder, profile, names, styles, not arguments.no_debian, arguments.together)
    if part == "scale":
        return extras.scale(folder, arguments.wheels)
    others = {"bases": bases.bases, "updates": bases.updates, "torch": extras.torch}
    return others.get(part, extras.largest)(folder)


def main() -> None:
    arguments = _arguments()
    stored = arguments.out / "results.json"
    # Parts that are not run again keep their last results.
    results = json.loads(stored.read_bytes()) if stored.exists() else {"format": FORMAT}
    if results.get("format") != FORMAT:
        raise SystemExit(f"{stored} is of another format: remove it, or choose another --out.")
    for part in arguments.parts or PARTS:
        say(f"== {part}")
        # Not under /tmp, which may be too small or lie in memory.
        with tempfile.TemporaryDirectory(prefix="podbake-bench-", dir="/var/tmp") as folder:
            results[part] = _run(part, Path(folder), arguments)
        write_atomic(stored, json.dumps(results, indent=1))
    write_atomic(arguments.out / "results.md", report.tables(results))
    if "compare" in results:
        write_atomic(arguments.out / "chart.svg", chart(results["compare"]))
    print(report.tables(results), end="")
    say(f"The results are in {arguments.out}.")


if __name__ == "__main__":
    try:
        main()
    except PodbakeError as error:
        raise SystemExit(f"error: {error.message}\nhint: {error.hint}") from None
