"""The results as Markdown tables."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from podbake.core.text import format_size

Result = dict[str, Any]
BUILDERS = {"plain": "Plain Dockerfile", "tuned": "Tuned Dockerfile", "podbake": "podbake"}
EXTRAS = ("vllm-ocr", "scale", "torch")


def seconds(value: float) -> str:
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} s"


@dataclass(frozen=True)
class Row:
    title: str
    value: Callable[[Result], float]  # of one builder's results; less is better
    show: Callable[[float], str]

    def values(self, compared: Result) -> dict[str, float]:
        found = {}
        for builder in BUILDERS:
            try:
                found[builder] = self.value(compared[builder])
            except KeyError:  # not run, or not this builder's to measure
                continue
        return found


def _bump_cpu(result: Result) -> float:
    return statistics.median(bump["cpu"] for bump in result["bumps"])


CLEAN = Row("Clean build, checks and push, CPU", lambda r: r["clean"]["cpu"], seconds)
BUMP = Row("One small pin bumped, with checks and push, CPU", _bump_cpu, seconds)
DEBIAN = Row(
    "One Debian package added, without checks, CPU", lambda r: r["debian_package"]["cpu"], seconds
)
UNCHANGED = Row("Nothing changed, CPU", lambda r: r["unchanged"]["cpu"], seconds)
PUSHED = Row("Pushed after a bump, median over all pins", lambda r: r["median_pushed"], format_size)
PULLED = Row(
    "Pulled by Docker after a bump, median over all pins", lambda r: r["median_pulled"], format_size
)
ABOVE_BASE = Row("Image without the base, same files", lambda r: r["above_base"], format_size)
ROWS = (
    CLEAN,
    BUMP,
    DEBIAN,
    Row("The runtime's code changed, CPU", lambda r: r["runtime_change"]["cpu"], seconds),
    UNCHANGED,
    PUSHED,
    PULLED,
    Row(
        "Pushed after a change to the runtime's code",
        lambda r: r["runtime_change"]["pushed"],
        format_size,
    ),
    ABOVE_BASE,
)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], numbers: range) -> str:
    rule = ["--:" if column in numbers else "---" for column in range(len(header))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def _comparison(compared: Result) -> str:
    builders, lines = [name for name in BUILDERS if name in compared], []
    for row in ROWS:
        if values := row.values(compared):
            cells = [row.show(values[name]) if name in values else "" for name in builders]
            lines.append([row.title, *cells, f"{values['tuned'] / values['podbake']:.1f}×"])
    header = ["", *(BUILDERS[name] for name in builders), "Tuned ÷ podbake"]
    return _table(header, lines, range(1, len(header)))


def _apart(compared: Result) -> str:
    rows = []
    for name, title in {"clean": "A clean build", "bump": "One small pin bumped"}.items():
        bare, checked = (compared[option][name] for option in ("--no-check", "--static"))
        share = checked["build"] - bare["build"]
        times = map(seconds, (bare["build"], checked["build"], share))
        rows.append([title, *times, f"{share / bare['build']:.0%}", seconds(bare["check"])])
    header = ["CPU", "`build --no-check`", "`build --static`", "The checks", "Of the bake"]
    table = _table([*header, "`check --static` after `--no-check`"], rows, range(1, 6))
    peak = format_size(compared["podbake"]["clean"]["peak_memory"])
    return f"{table}\n\nThe largest process of the clean build with all checks took {peak}."


def _updates(results: Result) -> str:
    rows = [
        [f"`{name}`", format_size(each["size"]), format_size(each["pulled"]), ""]
        for name, each in results.get("updates", {}).items()
    ]
    compared = results.get("compare", {})
    if real := compared.get("podbake", {}).get("base_update"):
        sizes = (
            compared["base"] + compared["podbake"]["above_base"],
            real["expected"],
            real["pulled"],
        )
        rows.append(["The benchmark's image", *map(format_size, sizes)])
    header = ["After an update of the base", "Whole image", "Pulled, computed", "Pulled, measured"]
    return _table(header, rows, range(1, 4)) if rows else ""


def _bases(bases: Result) -> str:
    rows = [
        [f"`{name}`", seconds(each["cpu"]), str(each["bootstraps"])]
        + [format_size(each[key]) for key in ("made", "shared")]
        for name, each in bases["first"].items()
    ]
    header = ["Base, in this order", "CPU", "Bootstraps", "New layers", "Shared layers"]
    added = f"Adding tesseract to a profile takes {seconds(bases['tesseract'])} of CPU."
    return f"{_table(header, rows, range(1, 5))}\n\n{added}"


def _real_bumps(compared: Result) -> str:
    def moved(bump: Result) -> Iterable[str]:
        for key in ("pushed", "pulled"):
            yield format_size(bump[key]) if key in bump else ""
            yield format_size(bump["expected"][key])

    rows = [
        [bump["package"], label, seconds(bump["cpu"]), *moved(bump)]
        for builder, label in BUILDERS.items()
        for bump in compared.get(builder, {}).get("bumps", ())
    ]
    header = ["Bumped", "Builder", "CPU", "Pushed", "Computed", "Pulled", "Computed"]
    return _table(header, sorted(rows, key=lambda row: row[0]), range(2, 7))


def _extras(results: Result) -> str:
    rows = [
        [name, str(build["wheels"]), str(build["layers"])]
        + [seconds(build["cpu"])]
        + [format_size(build[key]) for key in ("peak_memory", "above_base", "installed")]
        for part in EXTRAS
        for name, build in results.get(part, {}).items()
    ]
    header = ["Clean build and push", "Wheels", "Layers", "CPU", "Peak memory"]
    return _table([*header, "Without the base", "Venvs, unpacked"], rows, range(1, 7))


def tables(results: Result) -> str:
    parts = []
    if "compare" in results:
        compared = results["compare"]
        parts += [_comparison(compared), _apart(compared), _real_bumps(compared)]
    parts.append(_updates(results))
    if "bases" in results:
        parts.append(_bases(results["bases"]))
    if results.keys() & EXTRAS:
        parts.append(_extras(results))
    return "\n\n".join(filter(None, parts)) + "\n"
